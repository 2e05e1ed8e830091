"""Flower's strategies, driven one round at a time through the summing grid."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from flwr.app import Message, MetricRecord, RecordDict
from flwr.serverapp import strategy as flower

from server.checkpoints import Sum
from server.grid import SummingGrid
from shared.errors import RunError
from shared.protocol import Request, from_record, to_record
from shared.seeds import stream
from shared.study.settings import Strategy
from shared.sums.release import Arrays


@dataclass(frozen=True)
class Aggregate:
    weights: np.ndarray
    total: Sum


def build_strategy(settings: Strategy, members: int) -> flower.FedAvg:
    # Flower narrates every round, and we report progress ourselves.
    logging.getLogger("flwr").addFilter(_not_from_a_strategy)
    # The grid chooses who is asked and enforces the quorum, so the strategy takes whom it is given.
    common: dict[str, Any] = {"min_train_nodes": 1, "min_available_nodes": 1, "min_evaluate_nodes": 1}
    # Momentum makes up for updates that partly cancel. A lone member's do not, and it trains plainly.
    rate, momentum = settings.server_learning_rate, settings.server_momentum * (members > 1)
    # Flower's own step of 0.1 is as large as the weights themselves, and its momentum of 0.9 needs many rounds.
    adaptive: dict[str, Any] = {"eta": rate or 0.03, "beta_1": momentum, "beta_2": 0.99, "tau": 1e-3}
    kinds: dict[str, tuple[type[flower.FedAvg], dict[str, Any]]] = {
        "fedavg": (flower.FedAvg, {}),
        "fedprox": (flower.FedProx, {"proximal_mu": settings.proximal_mu}),
        "fedavgm": (flower.FedAvgM, {"server_learning_rate": rate or 1.0, "server_momentum": momentum}),
        "fedadam": (flower.FedAdam, adaptive),
        "fedyogi": (flower.FedYogi, adaptive),
        "median": (flower.FedMedian, {}),
        "trimmed-mean": (flower.FedTrimmedAvg, {"beta": settings.trim}),
    }
    kind, options = kinds[settings.name]
    return kind(**common, **options)


def run_round(strategy: flower.FedAvg, grid: SummingGrid, request: Request, number: int) -> Aggregate:
    """Unless it is a robust one, the strategy sees one reply: the row-weighted mean, which follows from the sum."""
    assert request.weights is not None
    study = request.plan.study
    grid.draw_cohort(stream(study.seed, "cohort", request.options["stage"], number))
    messages = list(strategy.configure_train(number, to_record({"weights": request.weights}), request.config(), grid))
    total = grid.sum(messages, request.release)
    # Row counts stay hidden in a private round, and in a masked one that someone missed. An estimate stands in.
    total.arrays.setdefault("rows", np.array(request.options["rows"] * len(total.members) / len(grid.roster)))
    updates = [update for update in total.singles or [total.arrays] if update["rows"]]
    if not updates:
        return Aggregate(request.weights, total)
    replies = [_as_reply(update, request.weights, messages[0]) for update in updates]
    arrays, _ = strategy.aggregate_train(number, replies)
    assert arrays is not None
    with np.errstate(over="ignore"):
        weights = from_record(arrays)["weights"].astype(np.float32)
    if not np.isfinite(weights).all():
        raise RunError(f"The model stopped being finite in round {number}. Lower the learning rate.")
    return Aggregate(weights, total)


def _as_reply(update: Arrays, weights: np.ndarray, asked: Message) -> Message:
    arrays = to_record({"weights": weights + update["change"] / update["rows"]})
    metrics = MetricRecord({"num-examples": float(update["rows"])})
    return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=asked)


def _not_from_a_strategy(record: logging.LogRecord) -> bool:
    return "strategy" not in record.pathname
