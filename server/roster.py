"""The first step of a run: who is here, and do they all run the same thing?"""

import time
from typing import Any

from flwr.app import Message
from flwr.serverapp import Grid

from server.exchange import reason_for, replies_to
from shared.errors import RunError
from shared.protocol import AGREE, VERSION, Plan, Request

_MAX_NAME = 200


def agree(grid: Grid, plan: Plan, members: int) -> dict[int, str]:
    """Each node's member name, in name order. Everyone must answer, with our version and every column."""
    deadline, columns = plan.study.strategy.deadline, list(plan.study.data.columns)
    nodes = _wait_for_nodes(grid, members, deadline)
    request = Request(AGREE, plan.text, options={"columns": columns})
    messages = [Message(request.content(), node, request.message_type) for node in nodes]

    roster: dict[int, str] = {}
    for node, reply in replies_to(grid, messages, deadline):
        if reply.has_error():
            raise RunError(f"Node {node} cannot take part: {reason_for(reply)}.")
        said: Any = reply.content.config_records.get(AGREE, {})
        name, has = str(said.get("member", f"node {node}"))[:_MAX_NAME], said.get("has")
        if said.get("version") != VERSION:
            theirs = str(said.get("version"))[:_MAX_NAME]
            raise RunError(f"{name} runs fedfraud {theirs} and the coordinator {VERSION}. Install the same version.")
        if not isinstance(has, list) or len(has) != len(columns):
            raise RunError(f"{name} did not say which columns it has.")
        if missing := [column for column, present in zip(columns, has, strict=True) if not present]:
            raise RunError(f"{name} has no column {', '.join(map(repr, missing))}, which the study needs.")
        if name in roster.values():
            raise RunError(f"Two members are both called {name!r}. Give each its own name.")
        roster[node] = name
    if len(roster) < len(nodes):
        raise RunError(f"Only {len(roster)} of {len(nodes)} members answered within {deadline:g} seconds.")
    return dict(sorted(roster.items(), key=lambda entry: entry[1]))


def _wait_for_nodes(grid: Grid, members: int, deadline: float) -> list[int]:
    end = time.monotonic() + deadline
    while len(nodes := list(grid.get_node_ids())) < members:
        if time.monotonic() >= end:
            raise RunError(f"Only {len(nodes)} of {members} members connected within {deadline:g} seconds.")
        time.sleep(0.02)
    return nodes
