"""The last step of a real run: every member gets the model."""

import json
from collections.abc import Mapping
from dataclasses import asdict

from flwr.app import Message
from flwr.serverapp import Grid

from server.exchange import reason_for, replies_to, too_late
from server.outcome import Outcome
from shared.detectors.weights import get_weights
from shared.model import Model
from shared.plan import PUBLISH
from shared.protocol import Request, pack_facts
from shared.sums.figures import Figures


def deliver(grid: Grid, names: Mapping[int, str], outcome: Outcome) -> dict[str, str]:
    """Returns the members that did not take it, each with the reason."""
    fallback = outcome.model.fallback
    # The fallback goes first, so that a member which has the model has both.
    missed = _send(grid, names, fallback, outcome.run["without_signals"], fallback=True) if fallback else {}
    rest = {node: name for node, name in names.items() if name not in missed}
    return missed | (_send(grid, rest, outcome.model, outcome.figures, fallback=False) if rest else {})


def _send(grid: Grid, names: Mapping[int, str], model: Model, figures: Figures, *, fallback: bool) -> dict[str, str]:
    options = asdict(model.calibration) | {"figures": json.dumps(figures), "fallback": fallback}
    weights, deadline = get_weights(model.network), model.study.strategy.deadline
    request = Request(PUBLISH, model.study.for_members(), pack_facts(model.facts), weights=weights, options=options)
    missed = dict.fromkeys(names.values(), too_late(deadline))
    for node, reply in replies_to(
        grid, [Message(request.content(), to, request.message_type) for to in names], deadline
    ):
        if reply.has_error():
            missed[names[node]] = reason_for(reply)
        else:
            del missed[names[node]]
    return missed
