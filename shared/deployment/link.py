"""What both ends do to talk to a SuperLink: the one app, the HTTPS client, patience and heartbeats."""

import hashlib
import io
import math
import socket
import ssl
import struct
import threading
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import httpx
from flwr.app import ConfigRecord, RecordDict
from flwr.common.serde import recorddict_from_proto, recorddict_to_proto
from flwr.proto.recorddict_pb2 import RecordDict as ProtoRecordDict
from flwr.supercore.protobuf.client import ProtobufClient

from shared.protocol import payload_bytes

Client = TypeVar("Client", bound=ProtobufClient)
Result = TypeVar("Result")

# The same in every release, so that a member on another version can still say so.
_MANIFEST = """\
[project]
name = "fedfraud-consortium"
version = "1.0.0"

[tool.flwr.app]
publisher = "fedfraud"

[tool.flwr.app.components]
serverapp = "server.app:app"
clientapp = "client.app:client_app"
"""
_BEAT_SECONDS = 5
_PACKED, _MOST_PACKED_BYTES = "packed", 1_000_000

SILENCE_SECONDS = 60
"""The SuperLink takes a node or a run for dead after this long without a heartbeat."""
DOUBT_SECONDS = 3.0
"""A node that may have lost a message says so after this long with nothing to do."""


def _bundle() -> bytes:
    """Uncompressed and undated, so that every machine makes the same bytes."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as bundle:
        bundle.writestr(zipfile.ZipInfo("pyproject.toml"), _MANIFEST)
    return file.getvalue()


APP = _bundle()
"""Flower's app bundle. It holds no code: each end runs its own installed packages."""
APP_HASH = hashlib.sha256(APP).hexdigest()


def connect(
    kind: type[Client], address: str, authority: str, interceptors: Sequence[Any] = (), *, proxy: str | None = None
) -> Client:
    """One of Flower's API clients, which trusts only `authority` and reaches only `address`."""
    trust = ssl.create_default_context(cadata=authority)
    client = kind(f"https://{address}", interceptors=interceptors, verify=trust)
    # A request that timed out is reset. Delivered after a partition, it would fetch a message that nobody reads.
    reset_on_close = (socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    # Flower's own would follow a redirect to any host, and take a proxy from the environment.
    client._client = httpx.Client(
        transport=httpx.HTTPTransport(verify=trust, proxy=proxy, socket_options=[reset_on_close]),
        timeout=httpx.Timeout(15, connect=5),
        trust_env=False,
    )
    return client


def is_untrusted(error: BaseException | None) -> bool:
    """Whether the other end's certificate was refused."""
    return error is not None and (
        isinstance(error, ssl.SSLCertVerificationError) or is_untrusted(error.__cause__ or error.__context__)
    )


def status_of(error: httpx.HTTPError) -> int | None:
    return error.response.status_code if isinstance(error, httpx.HTTPStatusError) else None


def is_outage(error: httpx.HTTPError) -> bool:
    """Whether the same call may work later."""
    return not is_untrusted(error) and (status_of(error) or 500) >= 500


def patiently(
    call: Callable[[], Result], *, until: float = math.inf, waiting: Callable[[httpx.HTTPError], None] | None = None
) -> Result:
    """Repeat a call through an outage, up to a time on the monotonic clock."""
    pause = 0.05
    while True:
        try:
            return call()
        except httpx.HTTPError as error:
            if not is_outage(error) or time.monotonic() >= until:
                raise
            if waiting:
                waiting(error)
        time.sleep(pause)
        pause = min(2 * pause, 1)


@contextmanager
def heartbeats(beat: Callable[[], object]) -> Iterator[None]:
    """A beat that fails is not reported. Whatever is wrong, the next real call meets it too."""
    over = threading.Event()

    def keep_beating() -> None:
        while not over.wait(_BEAT_SECONDS):
            with suppress(httpx.HTTPError, RuntimeError):
                beat()

    threading.Thread(target=keep_beating, daemon=True).start()
    try:
        yield
    finally:
        over.set()


def pack(content: RecordDict) -> RecordDict:
    """Flower makes a request for every record and array of a message, and a small message needs only one."""
    if payload_bytes(content) > _MOST_PACKED_BYTES:
        return content
    return RecordDict({_PACKED: ConfigRecord({_PACKED: recorddict_to_proto(content).SerializeToString()})})


def unpack(content: RecordDict) -> RecordDict:
    if _PACKED not in content:
        return content
    packed: Any = content.config_records[_PACKED][_PACKED]
    return recorddict_from_proto(ProtoRecordDict.FromString(packed))
