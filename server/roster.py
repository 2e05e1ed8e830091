"""The first step of a run: who is here, and do they all run the same thing?"""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from flwr.app import Message
from flwr.serverapp import Grid

from server.exchange import reason_for, replies_to
from shared.errors import InterruptedRunError, RunError
from shared.plan import AGREE, Plan
from shared.protocol import VERSION, Refusal, Request

_MAX_NAME = 200


@dataclass(frozen=True)
class Roster:
    names: dict[int, str]
    """Each node's member, in name order."""
    nonces: list[bytes]
    """In the same order. Together they name a masked session."""


@dataclass(frozen=True)
class Enrolment:
    """What a real coordinator knows of its members before it asks them."""

    names: Mapping[int, str]
    digest: bytes
    """Of the roster that each should have pinned."""


def agree(grid: Grid, plan: Plan, members: int, enrolment: Enrolment | None = None) -> Roster:
    """Everyone must answer, with our version and every column, and with no objection."""
    deadline, columns = plan.study.strategy.deadline, list(plan.study.data.columns)
    nodes = list(enrolment.names) if enrolment else _wait_for_nodes(grid, members, deadline)
    known = {node: enrolment.names[node] if enrolment else f"Node {node}" for node in nodes}
    options = {"columns": columns, "version": VERSION} | ({"roster": enrolment.digest} if enrolment else {})
    request = Request(AGREE, plan.text, options=options)
    messages = [Message(request.content(), node, request.message_type) for node in nodes]

    roster: dict[int, str] = {}
    nonces: dict[int, bytes] = {}
    for node, reply in replies_to(grid, messages, deadline):
        if reply.has_error():
            kind = InterruptedRunError if reason_for(reply) == Refusal.UNAVAILABLE else RunError
            raise kind(f"{known[node]} cannot take part: {reason_for(reply)}.")
        said: Any = reply.content.config_records.get(AGREE, {})
        name, has = known[node] if enrolment else str(said.get("member", known[node]))[:_MAX_NAME], said.get("has")
        if said.get("version") != VERSION:
            theirs = "".join(filter(str.isprintable, str(said.get("version"))[:_MAX_NAME]))
            raise RunError(f"{name} runs fedfraud {theirs} and the coordinator {VERSION}. Install the same version.")
        if "refusal" in said:
            why = said["refusal"] if said["refusal"] in tuple(Refusal) else Refusal.UNAVAILABLE
            raise RunError(f"{name} will not take part: {why}.")
        if not isinstance(has, list) or len(has) != len(columns):
            raise RunError(f"{name} did not say which columns it has.")
        if missing := [column for column, present in zip(columns, has, strict=True) if not present]:
            raise RunError(f"{name} has no column {', '.join(map(repr, missing))}, which the study needs.")
        if name in roster.values():
            raise RunError(f"Two members are both called {name!r}. Give each its own name.")
        roster[node], nonces[node] = name, nonce if isinstance(nonce := said.get("nonce"), bytes) else b""
    if silent := sorted(known[node] for node in nodes if node not in roster):
        raise RunError(f"{', '.join(silent)} did not answer within {deadline:g} seconds, and a run needs all to start.")
    names = dict(sorted(roster.items(), key=lambda entry: entry[1]))
    return Roster(names, [nonces[node] for node in names])


def _wait_for_nodes(grid: Grid, members: int, deadline: float) -> list[int]:
    end = time.monotonic() + deadline
    while len(nodes := list(grid.get_node_ids())) < members:
        if time.monotonic() >= end:
            raise RunError(f"Only {len(nodes)} of {members} members connected within {deadline:g} seconds.")
        time.sleep(0.02)
    return nodes
