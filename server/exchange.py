"""Sending one message to each member, and waiting no longer than the deadline."""

import time
from collections.abc import Iterator, Sequence

from flwr.app import Message
from flwr.serverapp import Grid

from shared.protocol import Refusal

_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.02


def replies_to(grid: Grid, messages: Sequence[Message], deadline: float) -> Iterator[tuple[int, Message]]:
    """Each node with its reply, as they arrive. Flower's own wait polls only every few seconds."""
    # Replies are matched by message, since Flower's report of a dead node comes from another sender.
    ids = list(grid.push_messages(messages))
    waiting = {id_: message.metadata.dst_node_id for id_, message in zip(ids, messages, strict=True) if id_}
    end, pause = time.monotonic() + deadline, _FIRST_PAUSE
    while waiting:
        for reply in grid.pull_messages(list(waiting)):
            if (node := waiting.pop(reply.metadata.reply_to_message_id, None)) is not None:
                pause = _FIRST_PAUSE
                yield node, reply
        if not waiting or time.monotonic() >= end:
            return
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)


def too_late(deadline: float) -> str:
    return f"it did not answer within {deadline:g} seconds"


def reason_for(error_reply: Message) -> str:
    """A member's refusal in its fixed words. Any other error text is not repeated."""
    reason = error_reply.error.reason
    return reason if reason in tuple(Refusal) else Refusal.UNAVAILABLE.value
