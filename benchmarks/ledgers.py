"""MF-GAN with no labels to learn from: `python -m benchmarks.ledgers DATA_FOLDER`."""

import time
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from benchmarks.parts import run_parts
from benchmarks.protocols import staged
from client.split import Part
from shared.detectors.interface import as_batch
from shared.detectors.mf_gan.detector import Detector
from shared.detectors.mf_gan.network import MFGan
from shared.progress import Progress
from shared.study.files import load_study
from shared.sums.scores import RiskHistogram
from simulations.baselines import Pool
from simulations.consortium import build_consortium
from simulations.trial import Trial, federate

_FIGURES = ("average_precision", "roc_auc", "f1", "false_positive_rate")
_RIVALS = "pca,neighbours,isolation-forest,lstm-autoencoder"


def _runs(title: str, settings: dict[str, Any], seeds: int, budgets: tuple[float, ...] = ()) -> Trial:
    """The rivals run on the first seed."""
    found = []
    for seed in range(seeds):
        study = load_study(None, settings | {"seed": seed, "baselines": "none", "rivals": _RIVALS * (not seed)})
        trial = federate(build_consortium(study, Progress()), Progress())
        trial.compare(Progress())
        for name, figures in (
            {f"mf-gan, seed {seed}": trial.metrics["federated"]} | trial.metrics.get("rivals", {})
        ).items():
            found.append({"model": name} | {key: figures[key] for key in _FIGURES})
        found[-1 - len(trial.metrics.get("rivals", {}))] |= {
            "generated spread": _generated_spread(trial)
        } | _at_budgets(trial, budgets)
    table = pd.DataFrame(found).set_index("model").sort_index()
    table.loc["mf-gan, mean"] = table.filter(like="seed", axis=0).mean()
    print(f"{title}\n{table.round(3).to_string()}", flush=True)
    return trial


def _at_budgets(trial: Trial, budgets: tuple[float, ...]) -> dict[str, Any]:
    """Each threshold comes from the validation rows, as it would with that alert budget."""
    samples, found = Pool(trial.consortium.banks, trial.plan).samples(trial.plan)[Part.VALIDATION], dict[str, Any]()
    for budget in budgets:
        figures = trial.outcome.test.at(
            RiskHistogram.of(trial.outcome.model.risks(samples), samples["label"]).budget_cut(budget)
        )
        found |= {f"f1 at {budget:.0%}": figures["f1"], f"false at {budget:.0%}": figures["false_positive_rate"]}
    return found


@torch.no_grad()
def _generated_spread(trial: Trial) -> float:
    """Of generated windows, as a share of real ones'. A collapsed generator has none."""
    model, samples = trial.outcome.model, trial.consortium.banks[0].samples(trial.plan)[Part.VALIDATION]
    assert isinstance(model.detector, Detector) and isinstance(model.network, MFGan)
    real = model.detector.views(as_batch(model.detector.encode(samples, model.facts)))["sequence"]
    fake = model.network.generated(torch.randn(1_000, model.detector.settings.latent_size))["sequence"]
    return (fake.var(dim=0).sum() / real.var(dim=0).sum()).sqrt().item()


def skab(folder: Path, scratch: Path) -> None:
    _runs("SKAB", staged("skab", folder, scratch), 5, (0.05, 0.1, 0.2))


def payments(folder: Path, scratch: Path) -> None:
    settings = staged("payments", folder, scratch)
    model, table = _runs("Real payments, planted schemes", settings, 3).outcome.model, pd.read_parquet(settings["data"])
    started = time.perf_counter()
    model.score(table)
    print(f"From a frame to scores: {len(table) / (time.perf_counter() - started):,.0f} entries a second")


def generated(folder: Path, scratch: Path) -> None:
    _runs("Generated ledger", {"detector": "mf-gan", "use-labels": False, "banks": 4}, 1)
    _runs("Generated ledger, learning from labels", {"detector": "mf-gan", "banks": 4}, 1)


def msl(folder: Path, scratch: Path) -> None:
    _runs("NASA MSL", staged("msl", folder, scratch), 1)


if __name__ == "__main__":
    run_parts(__doc__, skab, payments, generated, msl)
