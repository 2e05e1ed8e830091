"""The rounds of training, and the choice of which one to keep."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from server.checkpoints import Sum
from server.grid import SummingGrid
from server.strategies import build_strategy, run_round
from shared.plan import TRAIN, VALIDATE
from shared.progress import Progress
from shared.protocol import Request, pack_facts, unpack_facts
from shared.study.settings import Study, Training
from shared.sums.scores import COARSE_BINS, RiskHistogram

# With few frauds, the best of twenty noisy figures is mostly luck, and the last round is better trained.
_STANDARD_ERRORS_TO_WIN = 2.0
_PLATEAU_ROUNDS, _LEAST_RATE_SHARE = 3, 1e-3
_MEMBERS_AT_FULL_FLOOR = 20
_FEWEST_ASSUMED_FRAUDS = 100.0


@dataclass(frozen=True)
class Trained:
    model: Request
    """A request that carries the kept weights and their facts."""
    round: int
    validation: RiskHistogram
    curve: list[dict[str, Any]]


@dataclass(frozen=True)
class _Candidate:
    model: Request
    round: int
    precision: float


def epoch_steps(settings: Training, *, rows: float, frauds: float, members: int) -> int:
    """Each member's steps in an epoch, from the consortium's rows and frauds. Zero leaves it to each member.

    Equal steps keep a large bank from counting twice, once by its weight and once by its steps. More
    steps than frauds only teach a bank its own few frauds by heart.
    """
    if settings.epoch == "own":
        return 0
    steps = math.ceil(min(rows / settings.batch_size, frauds) / members)
    # The floor is for small tables. Many small banks make up for their few steps by their number.
    fewest = math.ceil(settings.min_epoch_steps * min(1, _MEMBERS_AT_FULL_FLOOR / members))
    return min(max(steps, fewest), settings.max_epoch_steps)


def pace(study: Study, *, normal: float, frauds: float, members: int) -> dict[str, float]:
    """What members are told about a round's size, from the consortium's training rows."""
    if study.privacy.epsilon is None:
        steps = epoch_steps(
            study.training,
            rows=normal + frauds,
            frauds=frauds if study.detector.needs_labels else math.inf,
            members=members,
        )
        return {"steps": steps, "rows": normal + frauds}
    # Clipping would undo class weights, so classes are balanced by sampling. The counts are noisy, and so public.
    rate, frauds = study.privacy.sampling_rate, max(frauds, _FEWEST_ASSUMED_FRAUDS)
    return {
        "normal-rate": rate * min(1, study.privacy.normals_per_fraud * frauds / max(normal, 1)),
        "rows": rate * frauds,
    }


def train(grid: SummingGrid, start: Request, pace: dict[str, float], progress: Progress) -> Trained:
    """Run every stage in turn. The kept round is one of the last stage's."""
    stages = start.plan.detector.stages()
    for stage in range(len(stages)):
        options, task = {"stage": stage, **pace}, "Training" + f" the {stages[stage].name}" * (len(stages) > 1)
        trained = _train_stage(grid, replace(start, question=TRAIN, options=options), task, progress)
        start = trained.model
    return trained


def _train_stage(grid: SummingGrid, model: Request, task: str, progress: Progress) -> Trained:
    settings = model.plan.study.training
    strategy, model = build_strategy(model.plan.study.strategy, len(grid.roster)), _fitted(grid, model)
    curve: list[dict[str, Any]] = []
    best: _Candidate | None = None
    late: Any = 0.0
    progress.step(task, 0, settings.rounds)
    for number in range(1, settings.rounds + 1):
        aggregate = run_round(strategy, grid, model, number)
        total = aggregate.total.arrays
        if (
            "validation" in total and curve
        ):  # members validate the weights that they were sent, which are the round before's
            precision = curve[-1]["validation_average_precision"] = RiskHistogram(
                total["validation"]
            ).average_precision()
            # Figures from different members are about different rows, and cannot be compared.
            comparable = precision is not None and len(aggregate.total.members) == len(grid.roster)
            if comparable and precision and (best is None or precision >= best.precision):
                best = _Candidate(model, number - 1, precision)
        loss = float(total["loss"] / total["rows"]) if "loss" in total and total["rows"] else None
        curve.append(
            {
                "round": number,
                "members": len(aggregate.total.members),
                "loss": loss,
                "validation_average_precision": None,
            }
        )
        model = _fitted(grid, replace(model, weights=aggregate.weights))
        if model.plan.budget and number > settings.rounds // 2:
            late = late + aggregate.weights
        stalled = number - 1 - best.round if best else 0
        if settings.patience and stalled >= settings.patience:
            progress.step(task, settings.rounds, settings.rounds)
            break
        if settings.schedule == "plateau" and stalled and not stalled % _PLATEAU_ROUNDS:
            share = max(model.options.get("rate-share", 1.0) / 2, _LEAST_RATE_SHARE)
            model = replace(model, options=model.options | {"rate-share": share})
        progress.step(task, number, settings.rounds)
    if model.plan.budget:  # the mean of the later rounds has less noise than any one, and costs nothing
        model = replace(model, weights=np.asarray(late / (settings.rounds - settings.rounds // 2), np.float32))

    answer = _validate(grid, model)
    validation = model.plan.histogram(answer.arrays)
    coarse = RiskHistogram(validation.counts.reshape(2, COARSE_BINS, -1).sum(axis=2))
    last = curve[-1]["validation_average_precision"] = coarse.average_precision()
    comparable = settings.keep == "best" and len(answer.members) == len(grid.roster)
    to_beat = (last or 0) + (not settings.patience) * _STANDARD_ERRORS_TO_WIN * coarse.average_precision_error()
    if comparable and best and best.precision > to_beat:
        validation = model.plan.histogram(_validate(grid, best.model).arrays)
        return Trained(best.model, best.round, validation, curve)
    return Trained(model, len(curve), validation, curve)


def _validate(grid: SummingGrid, model: Request) -> Sum:
    return grid.ask(replace(model, question=VALIDATE))


def _fitted(grid: SummingGrid, model: Request) -> Request:
    if (survey := model.plan.detector.fitting) is None:
        return model
    total = grid.ask(replace(model, question=survey.release.name)).arrays
    return replace(model, fitted=pack_facts(survey.conclude(total, unpack_facts(model.facts))))
