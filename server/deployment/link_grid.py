"""A Flower run on the real SuperLink, carried out in this process, and its grid.

Flower would run the ServerApp in a process of the SuperLink's, and report success whatever became of it. Taking the
task here means that the command which starts a run also sees how it ends.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any

import httpx
from flwr.app import Error, Message
from flwr.app.message import remove_content_from_message
from flwr.common.serde import message_to_proto
from flwr.proto import message_pb2, runtime_pb2
from flwr.proto.node_pb2 import Node
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_tree,
    iterate_object_tree,
    no_object_id_recompute,
)
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor, SuperExecAuthHttpInterceptor
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supercore.task_identity import TaskIdentity

from server.deployment.control import Control
from server.deployment.hub import Hub
from shared.deployment import link
from shared.errors import InterruptedRunError
from shared.grids import BareGrid
from shared.plan import Plan
from shared.protocol import Refusal

_SUPERLINK = Node(node_id=1)
_SLACK_BYTES = 2**20  # for keys, shares and framing
_POLL_SECONDS, _ROLL_CALL_SECONDS = 0.08, 2.0


@dataclass
class _Asked:
    message: Message
    at: float
    reply: Any = None
    """The reply's tree of parts, once it shows. The member may still be uploading them."""
    parts: dict[str, bytes] = field(default_factory=dict)


class LinkGrid(BareGrid):
    """It never waits on one member, and outlasts an outage of the SuperLink up to the step's deadline."""

    def __init__(self, client: RuntimeHttpClient, control: Control, plan: Plan, group: str) -> None:
        self._client, self._control, self._group, self._deadline = client, control, group, plan.study.strategy.deadline
        cells = max(
            sum(math.prod(each.shape) for each in release.arrays.values()) for release in plan.releases.values()
        )
        self._most_bytes = 8 * cells + _SLACK_BYTES
        self._most_parts = (
            3 * max(len(release.arrays) for release in plan.releases.values()) + 16 + self._most_bytes // 2**22
        )
        self._asked: dict[str, _Asked] = {}
        self._roll_called = self.asked_at = time.monotonic()

    def get_node_ids(self) -> Iterable[int]:
        return list(self._call(lambda _: self._control.online_since(), None))

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        self.asked_at, sent = time.monotonic(), list(map(self._addressed, messages))
        with no_object_id_recompute():
            for message in sent:
                message.metadata.__dict__["_message_id"] = message.object_id
            parts = {key: part for message in sent for key, part in get_all_nested_objects(message).items()}
            request = runtime_pb2.PushAppMessagesRequest(
                messages_list=[message_to_proto(remove_content_from_message(message)) for message in sent],
                message_object_trees=map(get_object_tree, sent),
            )
        pushed = self._call(self._client.PushMessages, request)
        upload = partial(message_pb2.PushObjectRequest, node=_SUPERLINK, run_id=TaskIdentity.run_id)
        for key in pushed.objects_to_push:
            content = parts[key].deflate()
            self._call(
                self._client.PushObject, upload(session_id=pushed.session_id, object_id=key, object_content=content)
            )
        # One that was not taken, as for a member since removed, comes back as unavailable.
        self._asked = {message.metadata.message_id: _Asked(message, time.time()) for message in sent}
        return list(self._asked)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        time.sleep(_POLL_SECONDS)
        waiting = {key: self._asked[key] for key in message_ids}
        # Taken first, so that a reply which was complete before its sender went is not given up.
        lost = self._lost(waiting)
        if silent := [key for key, asked in waiting.items() if asked.reply is None]:
            pulled = self._call(self._client.PullMessages, runtime_pb2.PullAppMessagesRequest(message_ids=silent))
            for reply, tree in zip(pulled.messages_list, pulled.message_object_trees, strict=True):
                if asked := waiting.get(reply.metadata.reply_to_message_id):
                    asked.reply = tree
        for key, asked in waiting.items():
            if reply := (self._fetch(asked) if asked.reply else None) or (_unavailable(asked) if key in lost else None):
                yield reply

    def _addressed(self, message: Message) -> Message:
        """It expires at the deadline, so a slow member does not work through a backlog that nobody waits for."""
        to, kind = message.metadata.dst_node_id, message.metadata.message_type
        return Message(
            link.pack(message.content), to, kind, ttl=self._deadline + link.DOUBT_SECONDS, group_id=self._group
        )

    def _lost(self, waiting: dict[str, _Asked]) -> set[str]:
        """Messages whose node has gone, or has come online afresh to say that it will not answer."""
        if time.monotonic() < max(self._roll_called, self.asked_at) + _ROLL_CALL_SECONDS:
            return set()
        since = self._call(lambda _: self._control.online_since(), None)
        self._roll_called = time.monotonic()
        return {
            key
            for key, asked in waiting.items()
            if (online := since.get(asked.message.metadata.dst_node_id)) is None
            or datetime.fromisoformat(online).timestamp() > asked.at + link.DOUBT_SECONDS - 1
        }

    def _fetch(self, asked: _Asked) -> Message | None:
        about: dict[str, Any] = {"node": _SUPERLINK, "run_id": TaskIdentity.run_id}
        unreadable = Message(Error(0, Refusal.UNREADABLE.value), reply_to=asked.message)
        keys = [part.object_id for part in iterate_object_tree(asked.reply)]
        for key in (key for key in keys if key not in asked.parts):
            if len(keys) > self._most_parts or sum(map(len, asked.parts.values())) > self._most_bytes:
                return unreadable
            part = self._call(self._client.PullObject, message_pb2.PullObjectRequest(object_id=key, **about))
            if not part.object_available:
                return None if part.object_found else _unavailable(asked)
            asked.parts[key] = part.object_content
        done = message_pb2.ConfirmMessageReceivedRequest(message_object_id=asked.reply.object_id, **about)
        self._call(self._client.ConfirmMessageReceived, done)
        try:
            reply: Any = inflate_object_from_contents(asked.reply.object_id, asked.parts)
            # Addressed here, since what a member writes inside its reply could name another's message.
            said = reply.error if reply.has_error() else link.unpack(reply.content)
            return Message(said, reply_to=asked.message)
        except Exception:  # one member's bytes must not end the run
            return unreadable

    def _call(self, method: Callable[[Any], Any], request: Any) -> Any:
        try:
            return link.patiently(lambda: method(request), until=self.asked_at + self._deadline)
        except httpx.HTTPError as error:
            raise InterruptedRunError(superlink_fault(error)) from None


def _unavailable(asked: _Asked) -> Message:
    return Message(Error(0, Refusal.UNAVAILABLE.value), reply_to=asked.message)


def superlink_fault(error: httpx.HTTPError) -> str:
    if status := link.status_of(error):
        return f"The SuperLink refused a call with status {status}."
    return "The SuperLink does not answer. Is `fedfraud consortium serve` running?"


@contextmanager
def flower_run(hub: Hub, control: Control, plan: Plan, *, group: str, app: bytes = link.APP) -> Iterator[LinkGrid]:
    """Start a run and take its task. Each message names the `group`, which outlasts this run if it is resumed."""
    runtime = partial(link.connect, RuntimeHttpClient, control.address, hub.charter.authority)
    secret, acquire = hub.executor_secret.read_bytes(), "/flwr.proto.Runtime/AcquireTask"
    run_id = control.start_run(app)
    with runtime([SuperExecAuthHttpInterceptor(master_secret=secret, protected_methods=[acquire])]) as executor:
        task = executor.AcquireTask(runtime_pb2.AcquireTaskRequest(supported_task_types=["flwr-serverapp"]))
    if task.task.run_id != run_id:
        raise InterruptedRunError("Another program on this machine has started a run on the SuperLink.")
    with runtime([RuntimeTokenHttpInterceptor(token=task.token)]) as client:
        client.PullTaskInput(runtime_pb2.PullTaskInputRequest())
        TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = task.task.task_id, run_id, _SUPERLINK.node_id
        ending = "failed"
        try:
            with link.heartbeats(lambda: client.SendTaskHeartbeat(runtime_pb2.SendTaskHeartbeatRequest())):
                yield LinkGrid(client, control, plan, group)
            ending = "completed"
        finally:
            with suppress(httpx.HTTPError):
                client.PushTaskOutput(runtime_pb2.PushTaskOutputRequest(sub_status=ending))
