"""One consortium trained and measured: what a single run and each run of a sweep have in common."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from client.balancing import balancer_for
from client.institution import Institution
from client.signals import held_table
from client.split import Part
from server.outcome import Outcome
from shared.model import Model
from shared.plan import Plan, plan_for
from shared.progress import Progress
from shared.reports.wording import METRICS_FORMAT
from shared.study.settings import Study
from shared.sums.scores import RiskHistogram
from simulations import inspection
from simulations.baselines import mean_figures, train_baselines
from simulations.consortium import Consortium
from simulations.faults import as_simulated, faulty_names
from simulations.personal import fine_tune_banks
from simulations.rivals import measure_rivals
from simulations.sites import fresh_sites, privacy_record

Engine = Callable[[Study, Sequence[Institution], Progress], Outcome]


@dataclass
class Trial:
    consortium: Consortium
    outcome: Outcome
    metrics: dict[str, Any]
    """As in `metrics.json`."""
    tests: dict[str, RiskHistogram] = field(default_factory=dict)
    """Each single model's risks on the test rows, for its precision-recall curve."""

    without_signals: list[Institution] = field(default_factory=list)
    """The same banks with no table, for the baselines."""
    personal: dict[str, Model] = field(default_factory=dict)
    """The fine-tuned model of each bank that has one."""

    @property
    def plan(self) -> Plan:
        return plan_for(self.consortium.study.for_members())

    @cached_property
    def risks(self) -> list[np.ndarray]:
        """The federated model's, for each bank's test rows."""
        return [inspection.own_test_risks(bank, self.plan, self.outcome.model) for bank in self.consortium.banks]

    def compare(self, progress: Progress) -> None:
        """Add what the study asks the federated model to be compared with."""
        study, banks, plan = self.consortium.study, self.consortium.banks, self.plan
        if study.training.fine_tune_epochs:
            self.personal = fine_tune_banks(study, banks, self.outcome.model, self.metrics, progress)
        if not study.data.label:
            return
        if rivals := measure_rivals(study, banks, self.outcome.model, progress):
            self.metrics["rivals"] = rivals
        if study.simulation.baselines == "none":
            return
        (alone, pooled), risks = train_baselines(study, self.without_signals or banks, progress), self.risks
        for entry, bank, federated, own in zip(self.metrics["banks"], banks, risks, alone, strict=True):
            entry |= inspection.gain_by_joining(bank, plan, federated, own)
        gap = inspection.gap_to_pooled(banks, plan, risks, pooled)
        self.metrics |= {
            "alone": mean_figures(alone),
            "pooled": pooled.figures,
            "federated_against_pooled": gap,
        }
        assert pooled.test is not None
        self.tests["pooled"] = pooled.test


def prepare(consortium: Consortium, progress: Progress) -> None:
    """Compute every bank's features now, so that all workers forked later share them."""
    plan = plan_for(consortium.study.for_members())
    for done, bank in enumerate(consortium.banks, start=1):
        bank.samples(plan)
        progress.step("Features", done, len(consortium.banks))


def federate(
    consortium: Consortium, progress: Progress, engine: Engine | None = None, records: Path | None = None
) -> Trial:
    """With `records`, each bank's release log and ledger are kept in a folder under it."""
    study, banks, started = consortium.study, consortium.banks, time.monotonic()
    plan, names = plan_for(study.for_members()), [bank.name for bank in banks]
    prepare(consortium, progress)
    engine = engine or import_module(f"simulations.engines.{study.simulation.engine}").run
    with fresh_sites(study, banks, records):
        _ = plan.budget  # calibrated once, before the workers fork
        outcome = engine(study, [as_simulated(bank, study, names) for bank in banks], progress)
        for bank in banks:
            bank.signals = None
        signals = held_table(banks[0].site, study) if study.data.shared_entity else None
        privacy, silent = privacy_record(plan, banks), [bank.name for bank in banks if bank.withheld(plan)]
    without_signals = banks if signals else []
    if signals:
        banks = [Institution(bank.name, bank.table) for bank in banks]
        for bank in banks:
            bank.signals = signals
        consortium = Consortium(study, banks)
    if study.training.synthesises and study.supervised:
        counts = {bank.name: int(np.nansum(bank.samples(plan)[Part.TRAIN]["label"])) for bank in banks}
        if few := [name for name, frauds in counts.items() if balancer_for(study, frauds) != study.training.balance]:
            progress.note(
                f"Too few frauds for {study.training.balance}, so a simpler balancer was used: {', '.join(few)}."
            )
    if silent:
        progress.note(
            f"{len(silent)} of the banks sent nothing about a period with under {study.policy.min_rows} rows."
        )
    # A simulation holds the rows, so it can measure what noise or silence hides from the coordinator.
    figures, test = (
        inspection.exact_figures(banks, plan, outcome)
        if study.data.label and (plan.budget or silent)
        else (outcome.figures, outcome.test)
    )
    metrics = {
        "format": METRICS_FORMAT,
        "federated": figures,
        **({"privacy": privacy | {"released": outcome.figures}} if privacy else {}),
        **({"without_signals": plain} if (plain := outcome.run.pop("without_signals", None)) else {}),
        "threshold": outcome.model.threshold,
        "banks": [inspection.holdings(bank, plan) for bank in banks],
        "run": outcome.run | {"faulty_banks": faulty_names(study, names), "seconds": time.monotonic() - started},
    }
    return Trial(consortium, outcome, metrics, {"federated": test}, without_signals)
