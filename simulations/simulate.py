"""One simulated run, from a study to a folder of results."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from client.institution import Institution
from server.outcome import Outcome
from shared.detectors.weights import pick_device
from shared.progress import Progress
from shared.protocol import plan_for
from shared.study.files import write_study
from shared.study.settings import Study
from simulations.baselines import mean_figures, train_baselines
from simulations.consortium import build_consortium
from simulations.results import check_unused, fresh_folder, make_folder

METRICS_FORMAT = 1

Engine = Callable[[Study, Sequence[Institution], Progress], Outcome]


@dataclass(frozen=True)
class Simulation:
    out: Path
    study: Study
    metrics: dict[str, Any]
    """As in `metrics.json`."""


def simulate(
    study: Study, out: Path | None, *, progress: Progress, engine: Engine | None = None
) -> Simulation:
    started = time.monotonic()
    if out:
        check_unused(out)
    pick_device(study.training.device)
    consortium = build_consortium(study, progress)
    study, banks = consortium.study, consortium.banks
    out = (out or fresh_folder(Path("runs"))).absolute()
    make_folder(out)

    plan = plan_for(study.for_members())
    for done, bank in enumerate(banks, start=1):
        bank.samples(plan)
        progress.step("Features", done, len(banks))
    engine = engine or import_module(f"simulations.engines.{study.simulation.engine}").run
    outcome = engine(study, banks, progress)
    # The model is stored before the baselines start, so that nothing after this can lose it.
    check_unused(out)
    outcome.model.save(out / "model")
    write_study(study, out / "study.toml")

    metrics = {"format": METRICS_FORMAT, "federated": outcome.figures}
    if study.simulation.baselines == "all":
        alone, pooled = train_baselines(study, banks, progress)
        metrics |= {"alone": mean_figures(alone), "pooled": pooled.figures}
    metrics |= {
        "threshold": outcome.model.threshold,
        "run": outcome.run | {"seconds": time.monotonic() - started},
    }
    (out / "metrics.json").write_text(json.dumps(metrics, indent=2, allow_nan=False), encoding="utf-8")
    return Simulation(out, study, metrics)
