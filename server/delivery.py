"""The last step of a real run: every member gets the model."""

import json
from collections.abc import Mapping
from dataclasses import asdict

from flwr.app import Message
from flwr.serverapp import Grid

from server.exchange import reason_for, replies_to, too_late
from server.outcome import Outcome
from shared.detectors.weights import get_weights
from shared.plan import PUBLISH
from shared.protocol import Request, pack_facts


def deliver(grid: Grid, names: Mapping[int, str], outcome: Outcome) -> dict[str, str]:
    """Returns the members that did not take it, each with the reason."""
    model, deadline = outcome.model, outcome.model.study.strategy.deadline
    options = asdict(model.calibration) | {"figures": json.dumps(outcome.figures)}
    request = Request(
        PUBLISH, model.study.for_members(), pack_facts(model.facts), weights=get_weights(model.network), options=options
    )
    missed = dict.fromkeys(names.values(), too_late(deadline))
    for node, reply in replies_to(
        grid, [Message(request.content(), to, request.message_type) for to in names], deadline
    ):
        if reply.has_error():
            missed[names[node]] = reason_for(reply)
        else:
            del missed[names[node]]
    return missed
