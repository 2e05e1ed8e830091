"""Answers a node's messages with the installed ClientApp, under the member's own files as they are now."""

import json
import logging
import re
from collections.abc import Callable
from pathlib import Path

from flwr.app import ConfigRecord, Context, Message, RecordDict

from client import masking
from client.app import client_app
from client.deployment.member import Member
from client.gate import refuse
from client.institution import Institution
from shared.masking.masks import MASKING
from shared.plan import AGREE, PUBLISH
from shared.protocol import Refusal
from shared.storage import write_atomically

log = logging.getLogger("fedfraud.client")

SESSION_FORMAT = 1

Rows = Callable[[Member, bool], Institution]
"""The member's rows. It is told when a run begins, and may then read them afresh."""


class MemberExecutor:
    def __init__(self, folder: Path, rows: Rows, on_model: Callable[[Path], None] = lambda folder: None) -> None:
        self._folder, self._rows, self._on_model = folder, rows, on_model
        self._context: Context | None = None

    def __call__(self, message: Message, own_app: bool) -> Message:
        # Opened afresh, so that a tightened policy or a new charter holds from the next message on.
        member, named = Member(self._folder), message.metadata.group_id
        # A resumed run is a new one to Flower. Its own number, which keeps its epsilon, travels as the group.
        if not own_app or not re.fullmatch(r"[0-9]{1,18}", named):
            log.warning("Refused a message that is not from fedfraud's app.")
            return refuse(message, Refusal.FOREIGN_APP, member, {"run": message.metadata.run_id, "what": "an app"})
        run, question = int(named), message.content.config_records.get("config", ConfigRecord()).get("question")
        session = _session_file(member, run)
        if question != AGREE and not session.exists():
            return refuse(message, Refusal.UNKNOWN_REQUEST, member, {"run": run, "what": "a run that it never joined"})
        try:
            reply = self._answer(message, member, run, beginning=question == AGREE)
        except Exception:
            log.exception("The session of run %d could not be read or stored.", run)
            self._context = None
            return refuse(message, Refusal.FAILED, member, {"run": run, "what": "a request"})
        if reply.has_error():
            log.warning("Refused a request of run %d: %s.", run, reply.error.reason)
        elif question == AGREE:
            refusal = reply.content.config_records[AGREE].get("refusal")
            log.info(f"Declined run {run}: {refusal!s}." if refusal else f"Joined run {run}.")
        elif question == PUBLISH:
            self._on_model(member.run_folder(run))
        return reply

    def _answer(self, message: Message, member: Member, run: int, *, beginning: bool) -> Message:
        session = _session_file(member, run)
        if self._context is None or self._context.run_id != run:
            state = RecordDict({MASKING: ConfigRecord(_read_session(session))})
            self._context = Context(run, message.metadata.dst_node_id, {}, state, {})
        state = self._context.state
        before = masking.lasting(state.config_records[MASKING])

        def institution(_: Context) -> Institution:
            rows = self._rows(member, beginning)
            rows.site = member
            return rows

        reply = client_app(institution, lambda _: member)(message, self._context)
        # On disk before the reply leaves, so that a restart cannot make the member sign or unmask twice.
        if (after := masking.lasting(state.config_records[MASKING])) != before or not session.exists():
            _write_session(session, after)
        return reply


def _session_file(member: Member, run: int) -> Path:
    return member.folder / "sessions" / f"{run}.json"


def _read_session(path: Path) -> masking.Fields:
    stored = json.loads(path.read_bytes())["state"] if path.exists() else {}
    return {key: bytes.fromhex(value) if isinstance(value, str) else value for key, value in stored.items()}


def _write_session(path: Path, state: masking.Fields) -> None:
    path.parent.mkdir(exist_ok=True)
    write_atomically(path, json.dumps({"format": SESSION_FORMAT, "state": state}, default=bytes.hex))
