"""The coordinator's figures and report. They hold only what follows from consortium-wide sums."""

import json

from server.deployment.runs import RunFolder
from server.outcome import Outcome
from shared.reports.card import REPEAT, write_card
from shared.reports.page import Section, write_page
from shared.reports.sections import alerts_section, breakdown_sections, training_section
from shared.reports.wording import METRICS_FORMAT, comparison_table, privacy_statement, shown, stated_privacy
from shared.storage import write_atomically
from shared.study.files import study_text
from shared.sums.intervals import intervals_of_histogram


def write_results(run: RunFolder) -> None:
    outcome = Outcome.load(run.folder)
    study, figures, cut = outcome.model.study, outcome.figures, outcome.model.calibration.cut
    metrics = {
        "format": METRICS_FORMAT,
        "federated": figures,
        "intervals": {} if study.privacy.epsilon else intervals_of_histogram(outcome.test, cut, study.seed),
        "privacy": stated_privacy(study),
        **({"without_signals": plain} if (plain := outcome.run.pop("without_signals", None)) else {}),
        "threshold": outcome.model.threshold,
        "run": outcome.run,
    }
    rough = " With noise, and few bins, these figures are rough." * bool(study.privacy.epsilon)
    write_page(
        run.folder / "report.html",
        title=f"Run {run.number}",
        subtitle=f"Members: {', '.join(run.record['members'])}.",
        findings=[
            f"On all members' test rows, average precision is {shown(figures.get('average_precision'))}.{rough}",
            "Each member's own report says what it gains over training alone.",
        ],
        sections=[
            Section("The figures", table=comparison_table(metrics, study)),
            *([alerts_section({"federated": outcome.test}, outcome.model)] if outcome.test.frauds else []),
            *breakdown_sections(outcome.model.detector, figures),
            training_section(outcome.run),
            Section("What was protected?", " ".join(privacy_statement(metrics))),
            Section("Settings", listing=study_text(study, exclude={"policy", "simulation"})),
        ],
    )
    write_card(run.folder, outcome.model, metrics, outcome.test, data=[], command=REPEAT)
    write_atomically(run.folder / "metrics.json", json.dumps(metrics, indent=2, allow_nan=False))
