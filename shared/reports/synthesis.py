"""An institution's account of its synthetic frauds, for its own report."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shared.reports import charts
from shared.reports.page import Section
from shared.reports.wording import shown
from shared.tables.writer import write_table

_NAMES = {
    "fraudgan": "SMOTE-FraudGAN",
    "gan": "a basic GAN",
    "smote": "SMOTE",
    "repetition": "repetition",
    "noise": "resampling with noise",
}


def synthesis_sentence(record: dict[str, Any]) -> str:
    if not record["synthetic"]:
        return f"With {record['frauds']:,} training frauds, none was synthesised."
    made = f"{record['synthetic']:,} frauds were made from {record['frauds']:,} real ones by {_NAMES[record['used']]}"
    return made + (
        "." if record["used"] == record["asked"] else f", since those are too few for {_NAMES[record['asked']]}."
    )


def write_synthetic_entries(record: dict[str, Any], folder: Path) -> None:
    if "entries" in record:
        write_table([pd.DataFrame(record["entries"])], folder / "synthetic.csv")


def synthesis_section(record: dict[str, Any]) -> Section:
    title = "How good are the synthetic frauds?"
    if not record["synthetic"]:
        return Section(title, synthesis_sentence(record))
    synthetic, real = record["projection"]
    labels = np.repeat([0, 1], [len(synthetic), len(real)])
    caption = "Real and synthetic frauds, on the real ones' two principal components."
    drawn = [charts.scatter(caption, np.array(synthetic + real), labels, names=("Synthetic", "Real"))]
    if losses := record.get("losses"):
        curves = {name: (range(1, len(values) + 1), values) for name, values in losses.items()}
        drawn.append(charts.lines("Each side's loss. Neither should run away.", curves, x="Epoch", y="Loss"))
    table = [
        ["Figure", "Value"],
        ["Cross-modal correlation error, against our training frauds", shown(record["correlation_error"])],
        ["Distance to the nearest real fraud, median", shown(record["median_distance"])],
        ["Distance to the nearest real fraud, least", shown(record["least_distance"])],
        ["Copies of a real fraud", str(record["copies"])],
        ["Spread, as a share of the real frauds'", shown(record["spread"])],
        ["Real frauds that are nearest to some synthetic one", shown(record["coverage"], ".0%")],
    ]
    footnote = "A distance of 1 is as far as real frauds usually are from each other. Up to 2,000 samples are examined."
    return Section(title, synthesis_sentence(record), drawn, table, footnote)
