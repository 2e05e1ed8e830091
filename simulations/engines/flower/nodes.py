"""Putting staged banks on Flower's simulated nodes."""

import json
import time
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid

if TYPE_CHECKING:
    from client.institution import Institution

_SEATS = "seats.json"


class StagedClientApp(ClientApp):
    """The institutions' ClientApp, over the banks that are staged in a folder.

    Flower pickles the app into every message to an actor, so this one holds only the folder's name.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder

    def __call__(self, message: Message, context: Context) -> Message:
        return _client_app(self._folder)(message, context)


@cache
def _client_app(folder: Path) -> ClientApp:
    from client.app import client_app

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


class _SeatedGrid(Grid):
    def __init__(self, grid: Grid, nodes: list[int]) -> None:
        self._grid = grid
        self._nodes = nodes

    def get_node_ids(self) -> Iterable[int]:
        return list(self._nodes)

    @property
    def run(self) -> Any:
        return self._grid.run

    def set_run(self, run: Any) -> None:
        self._grid.set_run(run)

    def create_message(self, *args: Any, **kwargs: Any) -> Message:
        return self._grid.create_message(*args, **kwargs)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        return self._grid.push_messages(messages)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return self._grid.pull_messages(message_ids)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        return self._grid.send_and_receive(messages, timeout=timeout)
