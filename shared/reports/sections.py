"""The parts of a report that a simulation, a coordinator and a member have in common."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from shared.detectors.interface import Detector
from shared.model import Model
from shared.reports import charts
from shared.reports.page import Section
from shared.reports.wording import MODELS, shown
from shared.study.contract import UNIT_SECONDS
from shared.sums.scores import RiskHistogram
from shared.tables.times import spell

_STRETCHES = 120


def alerts_section(tests: dict[str, RiskHistogram], model: Model) -> Section:
    curves = {MODELS[name]: test.precision_recall_curve() for name, test in tests.items()}
    return Section(
        "How good are the alerts?",
        f"A row is an alert from a score of {model.threshold:.3g}.",
        [
            charts.lines(
                "Catching more fraud costs more false alerts. Higher is better.",
                curves,
                x="Recall: share of frauds caught",
                y="Precision: share of alerts that are fraud",
                unit_square=True,
            ),
            charts.reliability(
                "On the dotted line, a score of 10% means that one such row in ten is fraud.",
                model.calibration.reliability(tests["federated"]),
            ),
        ],
    )


def training_section(run: dict[str, Any], more: Sequence[charts.Chart] = ()) -> Section:
    text = f"The model of round {run['kept_round']} of {run['rounds']} was kept."
    text += f" Messages carried {run['bytes_sent'] / 1e6:,.1f} MB in all."
    if run.get("faulty_banks"):
        text += f" These banks were made faulty: {', '.join(run['faulty_banks'])}."
    if run["absences"]:
        text += f" {sum(run['absences'].values()):,} answers were missing, from {len(run['absences'])} of the banks."
    rounds = [point["round"] for point in run["curve"]]
    for key, name in (
        ("validation_average_precision", "Average precision on validation rows"),
        ("loss", "Training loss"),
    ):
        values = [point[key] for point in run["curve"]]
        if sum(value is not None for value in values) >= min(2, len(values)):
            caption = "The shared model after each round."
            more = [charts.lines(caption, {name: (rounds, values)}, x="Round", y=name, whole_x=True), *more]
            break
    return Section("How did training go?", text, list(more))


def breakdown_sections(detector: Detector, figures: dict[str, Any]) -> list[Section]:
    """A private run asks for no breakdown, so a real consortium's figures may lack it."""
    return [
        Section(
            title,
            table=[[shown(cell) if isinstance(cell, float | None) else str(cell) for cell in row] for row in table],
        )
        for survey in detector.reporting
        for title, table in survey.tables(figures).items()
    ]


def rivals_section(rivals: dict[str, dict[str, Any]]) -> Section:
    keys = ("average_precision", "roc_auc", "f1")
    rows = [[name, *(shown(figures[key]) for key in keys)] for name, figures in rivals.items()]
    return Section("Other models, on pooled rows", table=[["Model", "Average precision", "AUROC", "F1"], *rows])


def over_time_section(times: np.ndarray, risks: np.ndarray, model: Model) -> Section:
    contract, stretch = model.study.data, np.floor(_STRETCHES * (times - times.min()) / (np.ptp(times) or 1))
    rows = pd.DataFrame({"time": times, "score": model.calibration.probabilities(risks)}).groupby(stretch)
    unit = "day" if contract.time_kind == "date" else contract.time_unit
    steps = ((rows["time"].min() - times.min()) / UNIT_SECONDS[unit]).tolist()
    series = {
        "Highest": rows["score"].max(),
        "Median": rows["score"].median(),
        "Threshold": [model.threshold] * len(steps),
    }
    x = f"{unit.capitalize()}s since {spell(times.min(), contract)}"
    lines = charts.lines(
        "The held-out rows' scores.", {name: (steps, list(own)) for name, own in series.items()}, x=x, y="Score"
    )
    return Section("Scores over time", charts=[lines])
