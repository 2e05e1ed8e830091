"""Answers a node's messages with the installed ClientApp, under the member's own files as they are now."""

import logging
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from flwr.app import ConfigRecord, Context, Message, RecordDict

from client import masking
from client.app import client_app
from client.deployment.member import Member
from client.deployment.sessions import Session
from client.gate import refuse
from client.institution import Institution
from shared.masking.masks import MASKING, digest, roster_digest
from shared.plan import AGREE, PUBLISH
from shared.protocol import VERSION, Refusal, RefusedError

log = logging.getLogger("fedfraud.client")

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
        run = int(named)
        try:
            reply = self._answer(message, member, run)
        except RefusedError as error:
            reply = refuse(message, error.args[0], member, {"run": run, "what": "a request"})
        except Exception:
            log.exception("A request of run %d failed.", run)
            self._context = None
            reply = refuse(message, Refusal.FAILED, member, {"run": run, "what": "a request"})
        if reply.has_error():
            log.warning("Refused a request of run %d: %s.", run, reply.error.reason)
        return reply

    def _answer(self, message: Message, member: Member, run: int) -> Message:
        said: Any = message.content.config_records.get("config", {}) if message.has_content() else {}
        question, session = said.get("question"), Session.read(member, run)
        study, roster = digest(str(said.get("study"))), roster_digest(member.roster)
        if session.study != study if session else question != AGREE:
            raise RefusedError(Refusal.UNKNOWN_REQUEST)
        if session and session.roster != roster and question != PUBLISH:
            raise RefusedError(Refusal.ROSTER)
        if self._context is None or self._context.run_id != run:
            state = RecordDict({MASKING: ConfigRecord(session.masking if session else {})})
            self._context = Context(run, message.metadata.dst_node_id, {}, state, {})

        def institution(_: Context) -> Institution:
            rows = self._rows(member, question == AGREE)
            rows.site = member
            return rows

        reply = client_app(institution, lambda _: member)(message, self._context)
        if question == AGREE and not _joins(reply, said, run):
            return reply
        # On disk before the reply leaves, so that a restart cannot make the member sign or unmask twice.
        if (now := Session(study, roster, masking.lasting(self._context.state.config_records[MASKING]))) != session:
            replace(now, roster=session.roster if session else roster).write(member, run)
        if question == PUBLISH and reply.has_content() and not said["fallback"]:
            self._on_model(member.run_folder(run))
        return reply


def _joins(reply: Message, said: Any, run: int) -> bool:
    if reply.has_error():
        return False
    other_version = said.get("version") != VERSION and f"the coordinator does not run fedfraud {VERSION}"
    objection = reply.content.config_records[AGREE].get("refusal") or other_version
    log.info(f"Declined run {run}: {objection!s}." if objection else f"Joined run {run}.")
    return not objection
