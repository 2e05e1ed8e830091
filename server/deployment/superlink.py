"""Flower's SuperLink program, with one check added.

As it comes, it stores whatever an admitted node pushes, so one member could send another a request in the
coordinator's name.
"""

from typing import Any

from flwr.supercore.error import ApiErrorCode, FlowerError
from flwr.superlink.cli import flower_superlink
from flwr.superlink.servicer.fleet import fleet_handlers

_push_messages = fleet_handlers.push_messages


def push_own_replies(request: Any, state: Any) -> Any:
    for message in request.messages_list:
        if not message.metadata.reply_to_message_id or message.metadata.src_node_id != request.node.node_id:
            raise FlowerError(ApiErrorCode.FLEET_RUN_STATUS_NOT_ALLOWED, "A node may push only its own replies.")
    return _push_messages(request=request, state=state)


if __name__ == "__main__":
    fleet_handlers.push_messages = push_own_replies
    flower_superlink()
