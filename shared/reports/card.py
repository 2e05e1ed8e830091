"""The model card: what a model-risk team signs off. It is written as a page, and as JSON."""

import hashlib
import json
import platform
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from shared.model import Model
from shared.reports.page import Section, write_page
from shared.reports.sections import alerts_section
from shared.reports.wording import privacy_statement, shown
from shared.storage import write_atomically
from shared.study.files import study_text
from shared.sums.scores import RiskHistogram

CARD_FORMAT = 1
REPEAT = "fedfraud consortium run HUB --new, at the coordinator, with the settings below and the same exports"
_PACKAGES = ("fedfraud", "flwr", "torch", "numpy", "pandas", "pyarrow", "opacus")
_FIGURES = {
    "average_precision": "Average precision",
    "roc_auc": "AUROC",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
}
_SHOWN_SEGMENTS = 50


def fingerprint(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return {
            "file": path.name,
            "bytes": path.stat().st_size,
            "sha256": hashlib.file_digest(file, "sha256").hexdigest(),
        }


def write_card(
    folder: Path,
    model: Model,
    metrics: dict[str, Any],
    test: RiskHistogram,
    *,
    data: Sequence[dict[str, Any]],
    command: str,
) -> None:
    """`folder` has the model's bundle. `data` has fingerprints, of which a coordinator has none."""
    study, figures = model.study, metrics["federated"]
    card = {
        "format": CARD_FORMAT,
        "detector": study.detector.model_dump(mode="json"),
        "model_sha256": json.loads((folder / "model" / "model.json").read_bytes())["sha256"],
        "data": list(data),
        "columns": study.data.model_dump(mode="json", exclude_defaults=True),
        "split": study.split.model_dump(mode="json", exclude_none=True),
        "rows": metrics.get("run", {}).get("rows", {}),
        "metrics": figures,
        "intervals": metrics.get("intervals", {}),
        "calibration": model.calibration.reliability(test) if test.frauds else [],
        "threshold": model.threshold,
        "segments": metrics.get("segments", {}),
        "privacy": privacy_statement(metrics),
        "versions": {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES},
        "command": command,
    }
    write_atomically(folder / "model-card.json", json.dumps(card, indent=2, allow_nan=False))
    by = (
        "for the best F1"
        if study.evaluation.threshold == "f1" and test.frauds
        else f"to flag {study.evaluation.alert_budget:.2%}"
    )
    noise = " Noise is never seeded, so a private run does not repeat exactly." * bool(study.privacy.epsilon)
    write_page(
        folder / "model-card.html",
        title=f"Model card: {study.detector.name}",
        subtitle=f"Bundle checksum {card['model_sha256']}",
        findings=[
            "The model ranks rows for review by a person. An alert is no proof of fraud.",
            f"A row is an alert from a score of {model.threshold:.4g}, chosen on validation rows {by}.",
        ],
        sections=[
            _data(card),
            _split(card),
            *([_quality(card), alerts_section({"federated": test}, model)] if test.frauds else []),
            *([_segments(study.data.segment or "institution", card["segments"])] if card["segments"] else []),
            Section("Privacy", " ".join(card["privacy"])),
            Section("Versions", table=[["Package", "Version"], *map(list, card["versions"].items())]),
            Section(
                "To reproduce it", f"{command}{noise}", listing=study_text(study, exclude={"policy", "simulation"})
            ),
        ],
    )


def _data(card: dict[str, Any]) -> Section:
    if not card["data"]:
        return Section(
            "Data", "No file was read here. Generated data follow from the seed, and a member's card has its own file."
        )
    return Section(
        "Data",
        table=[
            ["File", "Bytes", "SHA-256"],
            *([each["file"], f"{each['bytes']:,}", each["sha256"]] for each in card["data"]),
        ],
    )


def _split(card: dict[str, Any]) -> Section:
    times = [f"{key} {value}" for key, value in card["split"].items() if isinstance(value, str)]
    text = (
        f"By time: {', '.join(times)}."
        if times
        else f"{card['split']['test-share']:.0%} of rows were held out at random."
    )
    rows = [[part.capitalize(), f"{own['rows']:,}", f"{own['frauds']:,}"] for part, own in card["rows"].items()]
    return Section("Split", text, table=[["Part", "Rows", "Frauds"], *rows] if rows else [])


def _quality(card: dict[str, Any]) -> Section:
    rows = [
        [
            title,
            shown(card["metrics"][key]),
            "{:.3f} to {:.3f}".format(*card["intervals"][key]) if key in card["intervals"] else "none",
        ]
        for key, title in _FIGURES.items()
    ]
    footnote = (
        "Intervals come from a bootstrap of the test rows. There is none with under five cases, or from noisy counts."
    )
    return Section("Quality on the test rows", table=[["Figure", "Value", "95% interval"], *rows], footnote=footnote)


def _segments(by: str, segments: dict[str, dict[str, Any]]) -> Section:
    keys = _FIGURES | {"false_positive_rate": "False-positive rate"}
    rows = [
        [name, *(f"{own[key]:,}" for key in ("rows", "frauds", "alerts")), *(shown(own[key]) for key in keys)]
        for name, own in list(segments.items())[:_SHOWN_SEGMENTS]
    ]
    return Section(
        f"By {by}", "The largest come first.", table=[[by, "Rows", "Frauds", "Alerts", *keys.values()], *rows]
    )
