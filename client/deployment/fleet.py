"""A node's connection to the SuperLink's fleet API. It outlasts any outage, and reports a refusal as a failure."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any

import httpx
from flwr.app import Message
from flwr.app.message import remove_content_from_message
from flwr.common.serde import message_from_proto, message_to_proto, run_from_proto
from flwr.proto import fleet_pb2, heartbeat_pb2, message_pb2, run_pb2
from flwr.proto.node_pb2 import Node
from flwr.supercore.inflatable import inflatable_protobuf_utils as objects
from flwr.supercore.inflatable.inflatable_utils import ObjectUnavailableError
from flwr.supercore.run import Run, RunNotRunningException
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from client.deployment.member import Member
from client.identity import node_key
from shared.deployment import link
from shared.errors import RunError
from shared.storage import write_atomically

log = logging.getLogger("fedfraud.client")

_INTERVAL = link.SILENCE_SECONDS // 2
_CLOCK_SECONDS = 5  # the SuperLink refuses a signature from further in the future


class Fleet:
    def __init__(self, member: Member) -> None:
        charter, key = member.charter, node_key(member.secret)
        signing = [NodeAuthHttpInterceptor(key, key.public_key())]
        self._client = link.connect(
            FleetHttpClient, charter.address, charter.authority, signing, proxy=member.settings.proxy
        )
        self._member, self._node, self._run = member, Node(), Run.create_empty(0)
        self.members, self._away = len(charter.members), False
        self._doubted_at: float | None = time.monotonic()  # the last process may have died with a message

    @property
    def node_id(self) -> int:
        return self._node.node_id

    def identify(self) -> None:
        """Find our node's number, without showing as online. Raises `httpx.HTTPError` in an outage."""
        known = self._member.folder / "node-id"
        with self._explained():
            with suppress(FileNotFoundError, ValueError):
                self._node = Node(node_id=int(known.read_text(encoding="utf-8")))
            # A node that was killed still shows as online, and the SuperLink would refuse to activate it.
            if not (self.node_id and self._is_admitted()):
                self._node = Node(node_id=self._activate())
                write_atomically(known, str(self.node_id))
                self._deactivate()

    @contextmanager
    def online(self) -> Iterator[None]:
        link.patiently(self.identify, waiting=self._note_outage)
        self._call(self._client.SendNodeHeartbeat, self._beat)
        try:
            with link.heartbeats(lambda: self._client.SendNodeHeartbeat(self._beat)):
                yield
        finally:
            self._deactivate()

    def receive(self) -> tuple[Message, Any] | None:
        response = self._call(self._client.PullMessages, fleet_pb2.PullMessagesRequest(node=self._node))
        if response.messages_list:
            self._doubted_at = None
            return message_from_proto(response.messages_list[0]), response.message_object_trees[0]
        if self._doubted_at and time.monotonic() > self._doubted_at + link.DOUBT_SECONDS:
            # The SuperLink hands a message out once. Coming online afresh tells the coordinator not to wait for it.
            self._doubted_at = None
            self._deactivate()
            self._call(self._client.SendNodeHeartbeat, self._beat)
        return None

    def doubt(self) -> None:
        """A message may have gone unanswered."""
        self._doubted_at = time.monotonic()

    def get_run(self, run_id: int) -> Run:
        """Without its run config, so that no setting of Flower's reaches the app."""
        if self._run.run_id != run_id:
            response = self._call(self._client.GetRun, run_pb2.GetRunRequest(node=self._node, run_id=run_id))
            self._run = replace(run_from_proto(response.run), override_config={})
        return self._run

    def pull_object(self, run_id: int, object_id: str) -> bytes:
        pull = objects.make_pull_object_fn_protobuf(partial(self._call, self._client.PullObject), self._node, run_id)
        # A message shows before its parts are uploaded, and Flower would wait a whole second for each.
        for attempt in range(1, 8):
            with suppress(ObjectUnavailableError):
                return pull(object_id)
            time.sleep(0.06 * attempt)
        return pull(object_id)

    def confirm(self, run_id: int, message_id: str) -> None:
        request = message_pb2.ConfirmMessageReceivedRequest(
            node=self._node, run_id=run_id, message_object_id=message_id
        )
        self._call(self._client.ConfirmMessageReceived, request)

    def send(self, message: Message, tree: Any, _seconds: float) -> tuple[set[str], str]:
        """How long the answer took stays here, since it says how many rows there are."""
        bare = remove_content_from_message(message) if message.has_content() else message
        request = fleet_pb2.PushMessagesRequest(
            node=self._node, messages_list=[message_to_proto(bare)], message_object_trees=[tree]
        )
        response = self._call(self._client.PushMessages, request)
        return set(response.objects_to_push), response.session_id

    def push_object(self, run_id: int, session: str, object_id: str, content: bytes) -> None:
        request = message_pb2.PushObjectRequest(
            node=self._node, run_id=run_id, session_id=session, object_id=object_id, object_content=content
        )
        # One that is not stored has usually arrived already, in a call that had to be repeated.
        self._call(self._client.PushObject, request)

    @property
    def _beat(self) -> heartbeat_pb2.SendNodeHeartbeatRequest:
        return heartbeat_pb2.SendNodeHeartbeatRequest(node=self._node, heartbeat_interval=_INTERVAL)

    def _is_admitted(self) -> bool:
        """There is no run 0, but only a registered node is told so."""
        try:
            self._client.GetRun(run_pb2.GetRunRequest(node=self._node, run_id=0))
        except httpx.HTTPStatusError as error:
            if error.response.status_code in (502, 503, 504):
                raise
            return error.response.status_code != httpx.codes.UNAUTHORIZED
        return True

    def _activate(self) -> int:
        key = self._member.card.node_key.encode()
        return self._client.ActivateNode(
            fleet_pb2.ActivateNodeRequest(public_key=key, heartbeat_interval=_INTERVAL)
        ).node_id

    def _deactivate(self) -> None:
        with suppress(httpx.HTTPError):
            self._client.DeactivateNode(fleet_pb2.DeactivateNodeRequest(node_id=self.node_id))

    def _call(self, method: Callable[[Any], Any], request: Any) -> Any:
        with self._explained():
            try:
                response = link.patiently(lambda: method(request), waiting=self._note_outage)
            except httpx.HTTPStatusError as error:
                self.doubt()
                if error.response.status_code == httpx.codes.FORBIDDEN:
                    raise RunNotRunningException from None
                raise
        if self._away:
            log.info("The coordinator answers again.")
            self._away = False
            self.doubt()
        return response

    def _note_outage(self, error: httpx.HTTPError) -> None:
        if not self._away:
            log.warning("%s Trying until it does.", unreachable(self._member, error))
        self._away = True

    @contextmanager
    def _explained(self) -> Iterator[None]:
        address = self._member.charter.address
        try:
            yield
        except httpx.HTTPError as error:
            if link.is_untrusted(error):
                raise NotAdmittedError(
                    f"The certificate at {address} is not one that the pinned charter vouches for ({error}).\n"
                    "Ask the coordinator whether it was renewed, and if so pin the new charter."
                ) from None
            if not isinstance(error, httpx.HTTPStatusError) or link.is_outage(error):
                raise
            if error.response.status_code != httpx.codes.UNAUTHORIZED and "activate" not in error.request.url.path:
                raise
            stated = error.response.headers.get("date")
            ahead = time.time() - parsedate_to_datetime(stated).timestamp() if stated else 0
            cause = (
                f"Our clock differs from its by {abs(ahead):.0f} seconds. Set it right."
                if abs(ahead) > _CLOCK_SECONDS
                else "Our card was never added, or has been removed."
            )
            raise NotAdmittedError(f"The coordinator at {address} does not admit our key. {cause}") from None


class NotAdmittedError(RunError):
    """One end does not trust the other, which waiting will not change."""


def unreachable(member: Member, error: httpx.HTTPError) -> str:
    why = f"status {status}" if (status := link.status_of(error)) else str(error) or type(error).__name__
    return f"The coordinator at {member.charter.address} does not answer ({why})."
