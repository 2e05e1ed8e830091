"""The coordinator's figures and report. They hold only what follows from consortium-wide sums."""

import json
from typing import Any

from server.deployment.runs import RunFolder
from server.outcome import Outcome
from shared.reports.page import Section, write_page
from shared.reports.sections import alerts_section, training_section
from shared.reports.wording import METRICS_FORMAT, comparison_table, privacy_statement, shown
from shared.storage import write_atomically
from shared.study.files import study_text
from shared.study.privacy import ROW


def write_results(run: RunFolder) -> None:
    outcome = Outcome.load(run.folder)
    study, figures = outcome.model.study, outcome.figures
    privacy: dict[str, Any] = {"secure_aggregation": study.privacy.secure_aggregation}
    if study.privacy.epsilon:
        privacy |= study.privacy.model_dump(include={"epsilon", "delta", "colluders"})
        privacy["unit"] = study.data.entities[0] if study.data.entities else ROW
    metrics = {
        "format": METRICS_FORMAT,
        "federated": figures,
        "privacy": privacy,
        "threshold": outcome.model.threshold,
        "run": outcome.run,
    }
    rough = " With noise, and few bins, these figures are rough." * bool(study.privacy.epsilon)
    write_page(
        run.folder / "report.html",
        title=f"Run {run.number}",
        subtitle=f"Members: {', '.join(run.record['members'])}.",
        findings=[
            f"On all members' test rows, average precision is {shown(figures['average_precision'])}.{rough}",
            "Each member's own report says what it gains over training alone.",
        ],
        sections=[
            Section("The figures", table=comparison_table(metrics, study)),
            *([alerts_section({"federated": outcome.test}, outcome.model)] if outcome.test.frauds else []),
            training_section(outcome.run),
            Section("What was protected?", " ".join(privacy_statement(metrics))),
            Section("Settings", listing=study_text(study, exclude={"policy", "simulation"})),
        ],
    )
    write_atomically(run.folder / "metrics.json", json.dumps(metrics, indent=2, allow_nan=False))
