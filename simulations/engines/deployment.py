"""`--engine deployment`: a real SuperLink, proxy and nodes, with TLS and keys, on this machine's loopback."""

import logging
import multiprocessing
import signal
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import torch

from client.deployment.executor import MemberExecutor
from client.deployment.fleet import Fleet
from client.deployment.member import Member, MemberSettings
from client.deployment.supernode import run_supernode
from client.institution import Institution
from server.deployment.hub import CHARTER, Hub
from server.deployment.running import run_study
from server.deployment.runs import FINISHED
from server.deployment.serving import end_with_parent, find_nginx, serve
from server.outcome import Outcome
from shared.detectors.weights import pick_device
from shared.errors import FedfraudError, InputError, RunError
from shared.progress import Progress
from shared.study.settings import Study
from simulations.engines.flower.cleanup import exit_on_termination, private_folder
from simulations.workers import START_METHOD

MAX_NODES = 64


def run(study: Study, banks: Sequence[Institution], progress: Progress) -> Outcome:
    """Without nginx, nodes go straight to the SuperLink."""
    if len(banks) > MAX_NODES:
        raise InputError(f"A rehearsal starts a process for each bank, and at most {MAX_NODES}. Use fewer --banks.")
    proxy = find_nginx() is not None
    progress.note(f"Starting a SuperLink{', nginx' * proxy} and {len(banks)} nodes on loopback.")
    # CUDA does not survive a fork.
    context = multiprocessing.get_context(
        "spawn" if pick_device(study.training.device).type == "cuda" else START_METHOD
    )
    with exit_on_termination(), private_folder() as root, ExitStack() as stack:
        hub, members = _found(root / "hub", study, banks, proxy=proxy)
        hearing, telling = context.Pipe(duplex=False)
        processes = [stack.enter_context(_process(context, partial(_serve, hub, proxy, telling)))]
        wait([hearing, processes[0].sentinel])
        if failure := hearing.recv() if hearing.poll() else "The SuperLink could not be started.":
            raise RunError(failure)
        for member, bank in zip(members, banks, strict=True):
            processes.append(stack.enter_context(_process(context, partial(_node, member.folder, bank))))
        finished = run_study(hub, hub.charter.study, _Watchful(progress, processes))
        if finished.record["state"] != FINISHED:
            raise RunError(finished.record["reason"])
        return Outcome.load(finished.folder)


def _found(folder: Path, study: Study, banks: Sequence[Institution], *, proxy: bool) -> tuple[Hub, list[Member]]:
    """Each simulated bank already has keys, a policy and a ledger. A charter makes it a member."""
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        port, control_port = one.getsockname()[1], other.getsockname()[1]
    hub = Hub.create(folder, study, host="127.0.0.1", port=port, control_port=control_port, listen=None)
    if not proxy:
        hub.charter.model_copy(update={"port": control_port}).write(folder / CHARTER)
    members = [Member(bank.site.folder) for bank in banks if bank.site]
    for member, bank in zip(members, banks, strict=True):
        member.write_settings(MemberSettings(name=bank.name, data=""))
    hub.add(*(member.card for member in members))
    for member in members:
        member.pin(hub.charter)
    return hub, members


class _Watchful(Progress):
    """Nobody would restart a rehearsal's process, so the run does not wait for one that has died."""

    def __init__(self, shown: Progress, processes: Sequence[Any]) -> None:
        self._shown, self._processes = shown, processes

    def step(self, task: str, done: int, total: int) -> None:
        self._shown.step(task, done, total)

    def note(self, text: str) -> None:
        if not all(process.is_alive() for process in self._processes):
            raise RunError("One of the rehearsal's processes has died, perhaps out of memory. Try fewer --banks.")
        if not text.startswith("Waiting"):
            self._shown.note(text)


class _Ready(Progress):
    def __init__(self, telling: Connection) -> None:
        self._telling = telling

    def note(self, text: str) -> None:
        self._telling.send("")


def _serve(hub: Hub, proxy: bool, telling: Connection) -> None:
    try:
        serve(hub, _Ready(telling), proxy=proxy)
    except FedfraudError as error:
        telling.send(str(error))


def _node(folder: Path, bank: Institution) -> None:
    torch.set_num_threads(1)  # the parent's OpenMP threads do not exist after a fork
    logging.getLogger("fedfraud.client").setLevel(logging.ERROR)
    run_supernode(Fleet(Member(folder)), MemberExecutor(folder, lambda member, refresh: bank))


@contextmanager
def _process(context: Any, work: Callable[[], None]) -> Iterator[Any]:
    process = context.Process(target=_as_child, args=(work,))
    process.start()
    try:
        yield process
    finally:
        process.terminate()
        process.join(5)
        process.kill()
        process.join()


def _as_child(work: Callable[[], None]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    end_with_parent()
    work()
