"""`fedfraud client start`: a member's node, and the local report that follows each run."""

import logging
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from client import policy
from client.deployment.executor import MemberExecutor
from client.deployment.export import WarmExport
from client.deployment.fleet import Fleet
from client.deployment.member import Member
from client.deployment.supernode import run_supernode
from shared.plan import plan_for
from shared.storage import exclusive

log = logging.getLogger("fedfraud.client")


def start_node(member: Member) -> NoReturn:
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    with exclusive(member.node_lock, f"A node is running from {member.folder} already."):
        # Whatever is wrong with our own files shows now, and no message waits for an import or for the features.
        _ = member.identity, member.policy
        export, plan = WarmExport(), plan_for(member.charter.study.for_members())
        bank = export(member, True)
        if not policy.refusal(member, plan.study):  # the charter may name encoders or files that we do not allow
            _ = bank.samples(plan), plan.budget
        log.info(f"{bank.name} has read {len(bank.table):,} rows from {member.data}.")
        del bank
        reports = _Reports(member)
        for folder in member.models[-1:]:  # in case the last node stopped before it had reported
            reports.write(folder)
        try:
            run_supernode(Fleet(member), MemberExecutor(member.folder, export, reports.write))
        finally:
            reports.stop()


class _Reports:
    """Each is written by a process of its own, since training alone takes a while and the node must go on answering."""

    def __init__(self, member: Member) -> None:
        self._member = member
        self._writing: tuple[Path, subprocess.Popen[bytes]] | None = None

    def write(self, folder: Path) -> None:
        """One at a time, however many models the coordinator sends. `fedfraud client report` makes up for any other."""
        if (folder / "report.html").exists() or (self._writing and self._writing[0] == folder):
            return
        self.stop()
        log.info(f"The shared model is in {folder / 'model'}. Comparing it with training alone.")
        # -P keeps a `client` or `server` folder of the user's from shadowing ours.
        command = [sys.executable, "-P", "-m", "fedfraud", "client", "report", self._member.folder, folder.name]
        self._writing = folder, subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL)

    def stop(self) -> None:
        if self._writing:
            self._writing[1].terminate()
            self._writing[1].wait()
