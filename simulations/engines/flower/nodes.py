"""Putting staged banks on Flower's simulated nodes."""

import json
import logging
import time
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid

from shared.grids import BareGrid

if TYPE_CHECKING:
    from client.institution import Institution

_SEATS = "seats.json"


class StagedClientApp(ClientApp):
    """The institutions' ClientApp, over the banks that are staged in a folder.

    Flower pickles the app into every message to an actor, so this one holds only paths.
    """

    def __init__(self, folder: Path, log: Path | None = None) -> None:
        """`log` collects the banks' own account of their failures, which the gate keeps out of replies."""
        super().__init__()
        self._folder, self._log = folder, log

    def __call__(self, message: Message, context: Context) -> Message:
        return _client_app(self._folder, self._log)(message, context)


@cache
def _client_app(folder: Path, log: Path | None) -> ClientApp:
    from client.app import client_app

    if log:
        logging.getLogger("fedfraud.client").addHandler(logging.FileHandler(log, encoding="utf-8", delay=True))
    return client_app(lambda context: _institution(folder, context.node_id))


@cache
def _institution(folder: Path, node_id: int) -> "Institution":
    """Kept for the actor's life, because an institution keeps the rows that it has prepared."""
    from simulations.staging import staged_bank

    seats = json.loads((folder / _SEATS).read_text(encoding="utf-8"))
    return staged_bank(folder, seats.index(node_id))


def simulated_nodes(grid: Grid, expected: int | None = None) -> list[int]:
    """All the nodes. Flower starts the ServerApp first, and registers them in one burst just after."""
    before: list[int] = []
    while True:
        nodes = sorted(grid.get_node_ids())
        if len(nodes) == expected or (expected is None and nodes and nodes == before):
            return nodes
        before = nodes
        time.sleep(0.01 if expected else 0.2)


def seat_banks(grid: Grid, folder: Path, nodes: list[int]) -> Grid:
    """Put bank i of `folder` on `nodes[i]`, and return a grid that shows no other node."""
    (folder / _SEATS).write_text(json.dumps(nodes), encoding="utf-8")
    return _SeatedGrid(grid, nodes)


class _SeatedGrid(BareGrid):
    def __init__(self, grid: Grid, nodes: list[int]) -> None:
        self._grid = grid
        self._nodes = nodes

    def get_node_ids(self) -> Iterable[int]:
        return list(self._nodes)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        return self._grid.push_messages(messages)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return self._grid.pull_messages(message_ids)
