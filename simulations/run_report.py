"""The report of one simulated run."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from client.fine_tuning import MIN_FRAUDS
from client.site import SYNTHESIS
from client.split import Part
from shared.reports import charts
from shared.reports.explained import explained_sections
from shared.reports.page import Section, write_page
from shared.reports.sections import (
    alerts_section,
    breakdown_sections,
    over_time_section,
    rivals_section,
    training_section,
)
from shared.reports.synthesis import synthesis_section, synthesis_sentence, write_synthetic_entries
from shared.reports.wording import comparison_table, data_sentence, privacy_statement, shown
from shared.study.settings import Study
from simulations.gains import MIN_FRAUD_GROUPS
from simulations.inspection import embedding_map, riskiest
from simulations.results import bank_folder
from simulations.trial import Trial

Metrics = dict[str, Any]

_CHARTED_BANKS = 20


def write_run_report(out: Path, trial: Trial) -> None:
    study, metrics, tests, model = trial.consortium.study, trial.metrics, trial.tests, trial.outcome.model
    sections = [
        _comparison(study, metrics),
        *([_joining(study, metrics)] if "alone" in metrics else []),
        *([_fine_tuning(metrics)] if "fine_tuned" in metrics else []),
        *([alerts_section(tests, model)] if tests["federated"].frauds else []),
        *([rivals_section(metrics["rivals"])] if "rivals" in metrics else []),
        *breakdown_sections(model.detector, metrics["federated"]),
        *_over_time(trial),
        *explained_sections(model, *riskiest(trial.consortium.banks, trial.plan, trial.risks)),
        training_section(metrics["run"], _embedding(metrics, embedding_map(trial.consortium.banks, trial.plan, model))),
        *_synthesis(out, metrics),
        _holdings(study, metrics),
        Section("What was protected?", " ".join(privacy_statement(metrics))),
        Section(
            "Settings",
            "The resolved study repeats this run.",
            listing=(out / "study.toml").read_text(encoding="utf-8"),
        ),
    ]
    write_page(
        out / "report.html",
        title="Would a consortium catch more fraud?",
        subtitle=data_sentence(metrics, study),
        findings=findings(study, metrics),
        sections=sections,
    )


def findings(study: Study, metrics: Metrics) -> list[str]:
    federated = metrics["federated"]
    if not study.data.label:
        return ["With no labels, quality cannot be measured. To rank every entry, with reasons, use score --explain."]
    if federated["average_precision"] is None:
        return ["The test rows hold no frauds, so the model's quality could not be measured."]
    money = (
        f" and {federated['budget_money_share']:.0%} of the money"
        if federated["budget_money_share"] is not None
        else ""
    )
    caught = (
        f"Reviewing the riskiest {100 * study.evaluation.alert_budget:g}% of rows, the federated model catches "
        f"{federated['budget_frauds_caught']:,} of {federated['test_frauds']:,} frauds{money}. "
        f"Its average precision is {federated['average_precision']:.3f}."
    )
    if "alone" not in metrics:
        return [
            caught,
            "No baselines were trained, so this run does not say whether a bank would do as well alone.",
        ]
    return [_who_gains(metrics["banks"]), caught, _against_pooled(metrics)]


def _who_gains(banks: list[Metrics]) -> str:
    verdicts = Counter(bank["verdict"] for bank in banks)
    gains, loses, unclear = verdicts["gains"], verdicts["loses"], verdicts["within noise"]
    unknown = len(banks) - gains - loses - unclear
    if len(banks) == 1:
        return "With one bank there is no consortium to gain from."
    lead = (
        f"{gains} of {len(banks)} banks clearly gain{'s' * (gains == 1)} by joining."
        if gains
        else "No bank clearly gains by joining."
    )
    rest = [
        f" {loses} clearly {'does' if loses == 1 else 'do'} better alone." * bool(loses),
        f" For {unclear} bank{'s' * (unclear != 1)} the difference is within noise." * bool(unclear),
        f" {unknown} {'bank has' if unknown == 1 else 'banks have'} too few fraud cases to tell." * bool(unknown),
    ]
    return lead + "".join(rest)


def _against_pooled(metrics: Metrics) -> str:
    gap = metrics["federated_against_pooled"]
    verdict = {
        "gains": "which is clearly worse than federated",
        "loses": "which is clearly better than federated",
        "within noise": "and its difference from federated is within noise",
    }.get(gap["verdict"], "but there are too few fraud cases to compare it with federated")
    return (
        f"A model on everyone's pooled rows reaches {shown(metrics['pooled']['average_precision'])}, {verdict}. "
        f"One bank's own model averages {shown(metrics['alone']['average_precision'])} on the same rows."
    )


def _comparison(study: Study, metrics: Metrics) -> Section:
    footnote = (
        "Average precision is the mean precision at which frauds are found: 1 is perfect, and guessing gets the fraud "
        "rate. Precision, recall, F1 and the false-positive rate are at a threshold chosen on validation rows. "
        "Brackets hold 95% intervals, from a bootstrap of the test rows."
    )
    if "alone" in metrics:
        footnote += (
            " Alone and pooled each take the better of XGBoost and our network on validation rows. Alone is the mean "
            "over banks of one bank's model on every bank's test rows. Pooled uses the same features as federated, so "
            "its history is still each bank's own."
        )
    return Section("The figures", table=comparison_table(metrics, study), footnote=footnote)


def _largest(banks: list[Metrics]) -> list[Metrics]:
    """The banks that fit in a chart, in their own order."""
    kept = sorted(range(len(banks)), key=lambda index: -banks[index]["rows"])[:_CHARTED_BANKS]
    return [banks[index] for index in sorted(kept)]


def _joining(study: Study, metrics: Metrics) -> Section:
    banks = metrics["banks"]
    estimates = {bank["name"]: (bank["gain"], *bank["interval"]) for bank in _largest(banks) if bank.get("interval")}
    table = [["Bank", "Test frauds", "Alone", "Federated", "Gain", "95% interval", "Verdict"]]
    for bank in banks:
        figures = [shown(bank[key]) if bank["test_frauds"] else "" for key in ("alone", "federated")]
        table.append([bank["name"], f"{bank['test_frauds']:,}", *figures, *_gain_cells(bank)])
    caption = "A bar that crosses the dotted line is within noise."
    resampled = f"each {study.data.entities[0]}'s rows together" if study.data.entities else "rows"
    return Section(
        "Should my bank join?",
        "Average precision on each bank's own test rows: the federated model against the one it would train alone.",
        [charts.intervals(caption, estimates, x="Gain in average precision by joining", zero=True)]
        if estimates
        else [],
        table,
        f"Intervals come from a paired bootstrap that resamples {resampled}. They cover the luck of the test rows, "
        "not that of the partition or of training: repeat with other seeds for those. "
        f"With fewer than {MIN_FRAUD_GROUPS} separate cases of fraud there is no interval.",
    )


def _fine_tuning(metrics: Metrics) -> Section:
    tuned = {bank["name"]: bank["fine_tuned"] for bank in metrics["banks"] if bank["fine_tuned"]}
    table = [["Bank", "Shared", "Fine-tuned", "Gain", "95% interval", "Verdict", "Model"]]
    for name, own in tuned.items():
        figures = [shown(own.get(key)) for key in ("shared", "average_precision")]
        table.append([name, *figures, *_gain_cells(own), own["model"]])
    return Section(
        "Does fine-tuning help?",
        f"{len(tuned)} of {len(metrics['banks'])} banks kept a fine-tuned model. "
        "With those, average precision over all "
        f"test rows is {shown(metrics['fine_tuned']['average_precision'])}, against "
        f"{shown(metrics['federated']['average_precision'])} with the shared model alone.",
        table=table if tuned else [],
        footnote=f"A bank keeps its model only if it beats the shared one on {MIN_FRAUDS} or more validation frauds.",
    )


def _gain_cells(compared: Metrics) -> list[str]:
    interval = "{:+.3f} to {:+.3f}".format(*compared["interval"]) if compared.get("interval") else ""
    gain = f"{compared['gain']:+.3f}" if "gain" in compared else ""
    return [gain, interval, compared.get("verdict", "no test frauds")]


def _embedding(metrics: Metrics, embedding: tuple[np.ndarray, np.ndarray] | None) -> list[charts.Chart]:
    if not embedding:
        return []
    caption = "Test rows as the network sees them, with frauds over-represented. Only a simulation can draw this."
    if (alignment := metrics["federated"].get("embedding_alignment")) is not None:
        caption += f" Embedding alignment is {alignment:.2f}; at 1, all banks see fraud in the same direction."
    return [charts.scatter(caption, *embedding)]


def _over_time(trial: Trial) -> list[Section]:
    contract, model, banks = trial.consortium.study.data, trial.outcome.model, trial.consortium.banks
    if not contract.time or not sum(map(len, trial.risks)):
        return []
    times = np.concatenate(
        [bank.table[contract.time].to_numpy()[bank.samples(trial.plan)[Part.TEST]["row"]] for bank in banks]
    )
    return [over_time_section(times, np.concatenate(trial.risks), model)]


def _synthesis(out: Path, metrics: Metrics) -> list[Section]:
    """Each bank's own page is written too, in its folder."""
    table = [["Bank", "What it did", "Its report"]]
    for number, bank in enumerate(metrics["banks"], start=1):
        if (path := out / "banks" / bank_folder(number, bank["name"]) / SYNTHESIS).exists():
            record, page = json.loads(path.read_bytes()), path.with_name("report.html")
            write_synthetic_entries(record, path.parent)
            subtitle = "In a real consortium this page stays at the institution."
            write_page(
                page,
                title=bank["name"],
                subtitle=subtitle,
                findings=[synthesis_sentence(record)],
                sections=[synthesis_section(record)],
            )
            table.append([bank["name"], synthesis_sentence(record), str(page.relative_to(out))])
    return [Section("Synthetic frauds", table=table)] if table[1:] else []


def _holdings(study: Study, metrics: Metrics) -> Section:
    banks = _largest(metrics["banks"])
    text = f"Rows were dealt by the partition {study.simulation.partition}. These are the rows before testing."
    return Section(
        "Who holds which data?",
        text + f" The {len(banks)} largest banks are shown." * (len(banks) < len(metrics["banks"])),
        [
            charts.bars("Labelled rows at each bank.", {bank["name"]: bank["rows"] for bank in banks}, x="Rows"),
            charts.bars(
                "Frauds among them.",
                {bank["name"]: bank["frauds"] for bank in banks},
                x="Frauds",
                colour=charts.ORANGE,
            ),
        ],
    )
