"""The statement detectors on public data: `python -m benchmarks.statements DATA_FOLDER`."""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.parts import run_parts
from benchmarks.processes import flags, measure
from benchmarks.protocols import read, staged
from client.balancing import balanced
from client.balancing.quality import correlation_error, quality
from client.split import Part
from shared.detectors import build_detector
from shared.detectors.interface import as_batch
from shared.detectors.weights import one_thread
from shared.features.statements.layout import energy, grid_distances, swap_search
from shared.model import Model
from shared.progress import Progress
from shared.study.files import load_study, override
from shared.sums.survey import labelled
from shared.sums.yearly import Yearly
from simulations.consortium import build_consortium
from simulations.simulate import simulate
from simulations.trial import federate

_KINDS = ("yearly_roc_auc", "yearly_ndcg", "single_year_roc_auc", "multi_year_roc_auc", "first_offenders_roc_auc")


def _quality(folder: Path, scratch: Path, detector: str) -> None:
    settings = staged("ashare", folder, scratch) | {"detector": detector}
    runs = []
    for seed in range(3):
        compared = {"rivals": "xgboost,logistic"} if seed == 0 else {"baselines": "none"}
        runs.append(
            simulate(
                load_study(None, settings | compared | {"seed": seed}), scratch / str(seed), progress=Progress()
            ).metrics
        )
        low, high = runs[-1]["intervals"]["roc_auc"]
        print(
            f"{detector}, seed {seed}: AUROC {runs[-1]['federated']['roc_auc']:.3f} ({low:.3f} to {high:.3f})",
            flush=True,
        )
    print({key: round(float(np.mean([run["federated"][key] for run in runs])), 3) for key in ("roc_auc", *_KINDS)})
    others = runs[0]["rivals"] | {name: runs[0][name] for name in ("alone", "pooled")}
    print("Seed 0:", {name: round(figures["roc_auc"], 3) for name, figures in others.items()})
    private = load_study(None, settings | {"epsilon": 3, "secure-aggregation": True, "baselines": "none"})
    figures = simulate(private, scratch / "private", progress=Progress()).metrics["federated"]
    print(f"At epsilon 3: {figures['roc_auc']:.3f}")


def df_fraudnet(folder: Path, scratch: Path) -> None:
    _quality(folder, scratch, "df-fraudnet")


def sfg_2dcnn(folder: Path, scratch: Path) -> None:
    _quality(folder, scratch, "sfg-2dcnn")


def synthesis(folder: Path, scratch: Path) -> None:
    """Each balancer on all training frauds at one institution, against the frauds of the test years."""
    sources = {"A-share": staged("ashare", folder, scratch), "generated": {"rows": 30_000}}
    for source, settings in sources.items():
        settings |= {"detector": "sfg-2dcnn", "banks": 1, "rounds": 1, "min-epoch-steps": 1, "max-epoch-steps": 1}
        trial = federate(build_consortium(load_study(None, settings), Progress()), Progress())
        model, samples = trial.outcome.model, trial.consortium.banks[0].samples(trial.plan)
        training, test = labelled(samples[Part.TRAIN]), samples[Part.TEST]
        inputs = as_batch(model.detector.encode(training, model.facts, training=True) | {"label": training["label"]})
        real, domains = inputs["pixels"][training["label"] == 1].numpy(), model.detector.domains(model.facts)["pixels"]
        held_out = model.detector.encode(test, model.facts)["pixels"][test["label"] == 1]
        print(f"{source}: the {len(real)} training frauds have {correlation_error(held_out, real, domains):.3f}")
        for balance in ("smote", "gan", "fraudgan"):
            detector, found = build_detector(override(model.study, {"balance": balance, "synthetic-ratio": 1})), []
            for seed in range(3):
                with one_thread():
                    made = balanced(inputs, detector, model.facts, np.random.default_rng(seed))["pixels"][
                        len(training["label"]) :
                    ].numpy()
                found.append(
                    quality(real, made, domains) | {"held_out_error": correlation_error(held_out, made, domains)}
                )
            print(f"  {balance}:", pd.DataFrame(found).drop(columns="projection").mean().round(3).to_dict(), flush=True)


def bao(folder: Path, scratch: Path) -> None:
    """Our yearly figures from their published scores."""
    table, survey = read(folder, "bao2020_test_scores_2003_2008.parquet"), Yearly(2003)
    rows = {"label": table["misstate"], "year": table["fyear"], "risk": table["rusboost_score"]}
    samples = {name: column.to_numpy() for name, column in rows.items()} | {
        "fraud_history": np.zeros((len(table), 2), bool)
    }
    figures = survey.conclude(survey.answer(samples, {}), {})
    print({name: round(float(value), 4) for name, value in figures.items() if name.startswith("yearly")})


def teddy(folder: Path, scratch: Path) -> None:
    """A wide and mostly empty table, through the paper's 576 ratios and its network."""
    table = read(folder, "cn_teddy2021_sample.parquet")
    table.drop(columns=["TICKER_SYMBOL", "industry"]).to_parquet(scratch / "teddy.parquet")
    settings = {"data": scratch / "teddy.parquet", "label": "FLAG", "detector": "df-fraudnet", "preset": "paper"}
    settings |= {"rounds": 3, "baselines": "none", "banks": 3}
    run = measure([sys.executable, "-m", "fedfraud", "simulate", "--out", scratch / "out", *flags(settings)])
    kept, curve = (
        (Model.load(scratch / "out").facts["ratios"] >= 0).sum(),
        pd.read_json(scratch / "out" / "metrics.json", typ="series")["run"]["curve"],
    )
    print(
        f"{kept} ratios, {run.seconds:.0f} s, {run.megabytes:.0f} MB. Loss:", [round(each["loss"], 3) for each in curve]
    )


def layout(folder: Path, scratch: Path) -> None:
    rng, distances = np.random.default_rng(0), grid_distances(24)
    weights = np.abs(np.corrcoef(rng.normal(size=(576, 20)) @ rng.normal(size=(20, 400)) + rng.normal(size=(576, 400))))
    started = time.perf_counter()
    found, tried = swap_search(weights, rng)
    ours, started = time.perf_counter() - started, time.perf_counter()
    for _ in range(500):
        energy(weights, found, distances)
    whole = (time.perf_counter() - started) / 500
    print(f"{tried:,} swaps in {ours:.1f} s. Recomputing the energy takes {whole * tried / ours:.0f} times as long.")


if __name__ == "__main__":
    run_parts(__doc__, df_fraudnet, sfg_2dcnn, synthesis, bao, teddy, layout)
