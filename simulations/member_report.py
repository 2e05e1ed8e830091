"""A real member's own report: the shared model against the one that it would train alone. Nothing here leaves."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from client.delivery import CONSORTIUM_FIGURES
from client.deployment.export import read_export
from client.deployment.member import Member
from client.fine_tuning import fine_tune
from client.institution import Institution
from client.site import SYNTHESIS
from client.split import Part
from shared.detectors import reader_of
from shared.errors import InputError
from shared.model import Model
from shared.plan import plan_for
from shared.reports.card import REPEAT, fingerprint, write_card
from shared.reports.explained import explained_sections
from shared.reports.page import Section, write_page
from shared.reports.sections import alerts_section, breakdown_sections
from shared.reports.synthesis import synthesis_section, write_synthetic_entries
from shared.reports.wording import METRICS_FORMAT, comparison_table, shown, stated_privacy
from shared.storage import write_atomically
from shared.sums.scores import RiskHistogram
from simulations.baselines import measured, train_alone
from simulations.inspection import for_sign_off, gain_by_joining, holdings, own_test_risks, riskiest


def write_member_report(member: Member, folder: Path) -> str:
    """For the run in `folder`. Returns the headline."""
    model = Model.load(folder)
    if model.study.data != member.contract:
        raise InputError(f"The model in {folder} was trained under another data contract than the pinned one.")
    bank, study = read_export(member), model.study
    plan, bank.signals = plan_for(study.for_members()), model.signal_table()
    risks, labels = own_test_risks(bank, plan, model), bank.samples(plan)[Part.TEST]["label"]
    alone, test = train_alone(study, Institution(bank.name, bank.table)), RiskHistogram.of(risks, labels)
    metrics: dict[str, Any] = {
        "format": METRICS_FORMAT,
        "federated": measured(plan, bank, risks, model.calibration),
        **for_sign_off([bank], plan, [risks], model.calibration.cut),
        "privacy": stated_privacy(study),
        "alone": alone.figures,
        "member": holdings(bank, plan) | gain_by_joining(bank, plan, risks, alone),
        "consortium": json.loads((folder / CONSORTIUM_FIGURES).read_bytes()),
    }
    findings = [_gain(metrics["member"]), _consortium(metrics["consortium"])]
    if study.training.fine_tune_epochs and (tuned := fine_tune(model, bank.samples(plan), bank.name)):
        replace(tuned, mapping=model.mapping).save(folder / "fine-tuned")
        findings.append("A copy that was fine-tuned on our rows did better on validation rows. It is in fine-tuned/.")
    made = [json.loads(path.read_bytes()) for path in folder.glob(SYNTHESIS)]
    for record in made:
        write_synthetic_entries(record, folder)
    curves = {"federated": test, "alone": RiskHistogram.of(alone.own_risks, labels)}
    write_card(
        folder,
        model,
        metrics,
        test,
        data=list(map(fingerprint, reader_of(study).read_files(member.data))),
        command=REPEAT,
    )
    write_atomically(folder / "metrics.json", json.dumps(metrics, indent=2))
    write_page(
        folder / "report.html",
        title=f"What {bank.name} gains from run {folder.name}",
        subtitle=f"On our own {len(labels):,} test rows, with {labels.sum():,.0f} frauds. This page stays here.",
        findings=findings,
        sections=[
            Section(
                "The figures",
                table=comparison_table(metrics, study),
                footnote="Alone takes the better of XGBoost and the network on our validation rows, with no noise. "
                "The interval comes from a paired bootstrap of the test rows.",
            ),
            *([alerts_section(curves, model)] if test.frauds else []),
            *breakdown_sections(model.detector, metrics["federated"]),
            *explained_sections(model, *riskiest([bank], plan, [risks])),
            *map(synthesis_section, made),
        ],
    )
    return findings[0]


def _gain(own: dict[str, Any]) -> str:
    if own["federated"] is None:
        return "Our test rows hold no frauds, so our gain cannot be measured."
    interval = " (95% interval {:+.3f} to {:+.3f})".format(*own["interval"]) if own["interval"] else ""
    verdict = {"gains": "We clearly gain", "loses": "We do better alone"}.get(
        own["verdict"], own["verdict"].capitalize()
    )
    return (
        f"{verdict}: average precision is {own['federated']:.3f} with the shared model and {own['alone']:.3f} alone, "
        f"a gain of {own['gain']:+.3f}{interval}."
    )


def _consortium(figures: dict[str, Any]) -> str:
    return f"On all members' test rows, the coordinator reports {shown(figures.get('average_precision'))}."
