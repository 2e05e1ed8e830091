"""A run's steps: agree, profile, train and evaluate."""

from dataclasses import astuple, replace

import numpy as np
from flwr.serverapp import Grid

from server.checkpoints import Checkpoints
from server.grid import SummingGrid
from server.masking import MaskedGrid
from server.outcome import Outcome
from server.roster import Roster, agree
from server.rounds import Trained, pace, train
from server.signals import check_periods, share_signals
from shared.detectors.interface import CALIBRATION, FRAUD_ODDS, FRAUDS
from shared.detectors.weights import get_weights, initial_network, one_thread, set_weights
from shared.errors import InputError
from shared.model import Model
from shared.plan import CENSUS, TEST, TRAIN, Plan, plan_for
from shared.privacy.rules import consortium_objection
from shared.progress import Progress, Renamed
from shared.protocol import Request, pack_facts, unpack_facts
from shared.signals.periods import SIGNALS
from shared.study.settings import Study
from shared.sums.calibration import Calibration
from shared.sums.figures import Figures, as_figures, figures_of
from shared.sums.money import MONEY, from_halves
from shared.sums.release import Arrays
from shared.sums.scores import RiskHistogram


def plan_of(study: Study, members: int) -> Plan:
    if reason := consortium_objection(study, members):
        raise InputError(reason)
    check_periods(plan := plan_for(study.for_members()))
    return plan


def coordinate(grid: Grid, study: Study, members: int, progress: Progress) -> Outcome:
    """The whole of the coordinator's work, on any engine's grid."""
    plan = plan_of(study, members)
    return carry_out(grid, plan, agree(grid, plan, members), progress, Checkpoints())


@one_thread()
def carry_out(grid: Grid, plan: Plan, roster: Roster, progress: Progress, checkpoints: Checkpoints) -> Outcome:
    """All that follows agreement. Steps that `checkpoints` already has are not asked again."""
    study = plan.study
    summing = MaskedGrid if study.privacy.secure_aggregation else SummingGrid
    consortium = summing(grid, roster, plan, progress, checkpoints)

    for remark in study.detector.remarks(study):
        progress.note(remark)
    census = _census(consortium, plan, progress)
    facts: Arrays = {FRAUD_ODDS: np.maximum(census[0, 1:], 1) / np.maximum(census[0, :1], 1), FRAUDS: census[0, 1:]}
    if not study.data.shared_entity:
        return _fit(consortium, plan, facts, census, progress)
    # A member that has no table needs a model that expects none. A private run has no budget for a second one.
    plain = None if plan.budget else _fit(consortium, plan, facts, census, Renamed(progress, "{} without signals"))
    share_signals(consortium, plan, progress)
    outcome = _fit(consortium, plan, facts | {SIGNALS: np.ones(1)}, census, progress)
    if plain is None:
        return outcome
    return replace(
        outcome,
        model=replace(outcome.model, fallback=plain.model),
        run=outcome.run | {"without_signals": plain.figures},
    )


def _fit(consortium: SummingGrid, plan: Plan, facts: Arrays, census: np.ndarray, progress: Progress) -> Outcome:
    """Profile, train and evaluate."""
    study, members, checkpoints = plan.study, len(consortium.roster), consortium.checkpoints
    steps = len(plan.detector.surveys)
    for done, survey in enumerate(plan.detector.surveys):
        progress.step("Profiling", done, steps)
        total = consortium.ask(Request(survey.release.name, plan.text, pack_facts(facts))).arrays
        facts = facts | survey.conclude(total, facts)
        for remark in survey.remarks(total):
            progress.note(remark)
    progress.step("Profiling", steps, steps)

    network = initial_network(plan.detector)
    start = Request(TRAIN, plan.text, pack_facts(facts), weights=get_weights(network))
    normal, frauds = census[0].tolist()
    trained = train(consortium, start, pace(study, normal=normal, frauds=frauds, members=members), progress)
    assert trained.model.weights is not None
    calibration = Calibration.fit(trained.validation, study.evaluation)
    if not (study.detector.needs_labels or trained.validation.frauds):
        calibration = calibration.centred()
    model = Model(
        plan.detector,
        set_weights(network, trained.model.weights),
        facts | unpack_facts(trained.model.fitted),
        calibration,
    )

    test = plan.histogram(consortium.ask(replace(trained.model, question=TEST)).arrays)
    figures = _evaluate(consortium, trained, test, calibration)
    record = {
        "members": members,
        "rounds": len(trained.curve),
        "kept_round": trained.round,
        "bytes_sent": checkpoints.tally.bytes_sent + checkpoints.tally.bytes_received,
        "bytes_from_members": checkpoints.tally.bytes_received,
        "absences": checkpoints.tally.absences,
        "rows": {
            part: {"rows": round(counts.sum()), "frauds": round(counts[1])}
            for part, counts in zip(("train", "validation", "test"), census, strict=False)
        },
        "curve": trained.curve,
    }
    return Outcome(model, figures, record, test)


def _census(consortium: SummingGrid, plan: Plan, progress: Progress) -> np.ndarray:
    """Normal rows and frauds in each part, of shape (3, 2). A private run counts only its training rows."""
    census = consortium.ask(Request(CENSUS, plan.text)).arrays["rows"]
    if plan.budget:
        return census
    (normal, frauds), validation, test = census
    if not plan.study.detector.needs_labels and normal:
        return census
    if not (normal and frauds):
        raise InputError(
            f"The training rows hold no {'normal rows' if frauds else 'frauds'}, so there is nothing to learn from. "
            f"Check the label column {plan.study.data.label!r} and the split."
        )
    if not validation.any():
        progress.note("There are no validation rows: scores are not calibrated, and alerts start at a score of 0.5.")
    elif not validation[1]:
        progress.note(
            "The validation rows hold no frauds: the last round is kept, and the alert budget sets the threshold."
        )
    if not test[1]:
        progress.note("The test rows hold no frauds, so most quality figures are undefined.")
    return census


def _evaluate(consortium: SummingGrid, trained: Trained, test: RiskHistogram, calibration: Calibration) -> Figures:
    plan = trained.model.plan

    def money_at(cuts: list[int]) -> np.ndarray:
        return from_halves(consortium.ask(replace(trained.model, question=MONEY.name, options={"cuts": cuts})).arrays)

    figures = figures_of(test, calibration, plan.study, None if plan.budget else money_at)
    figures["validation_average_precision"] = trained.validation.average_precision()
    for survey in plan.detector.reporting:
        if survey.release.name in plan.releases:
            total = consortium.ask(replace(trained.model, question=survey.release.name)).arrays
            figures |= as_figures(
                survey.conclude(
                    total, unpack_facts(trained.model.facts) | {CALIBRATION: np.array(astuple(calibration))}
                )
            )
    return figures if plan.study.data.label else {key: figures[key] for key in ("test_rows", "alerts")}
