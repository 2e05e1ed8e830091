"""The parts of Flower's `Grid` interface that none of our grids uses."""

from typing import Any, NoReturn

from flwr.serverapp import Grid


class BareGrid(Grid):
    """A subclass defines the calls that it supports: node ids, and pushing and pulling or sending."""

    def _unsupported(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"{type(self).__name__} does not support this call.")

    set_run: Any = _unsupported
    create_message: Any = _unsupported
    push_messages: Any = _unsupported
    pull_messages: Any = _unsupported
    send_and_receive: Any = _unsupported
    run: Any = property(_unsupported)
