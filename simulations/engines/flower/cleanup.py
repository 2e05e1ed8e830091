"""Folders and processes that must not outlive a run, however the run ends."""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import NoReturn

import psutil

# Waits for its input to close. The pause lets the owner's other processes stop writing.
_JANITOR = 'read -r _; sleep 2; rm -rf -- "$1"'
_PR_SET_CHILD_SUBREAPER = 36


@contextmanager
def private_folder(parent: str | None = None) -> Iterator[Path]:
    """A temporary folder that only this user can open. It goes even if this process is killed."""
    folder = Path(tempfile.mkdtemp(prefix="fedfraud-", dir=parent))
    with subprocess.Popen(
        ["/bin/sh", "-c", _JANITOR, "janitor", folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as janitor:
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            janitor.kill()


def is_janitor(process: psutil.Process) -> bool:
    """Whether a process is there to remove a private folder. It ends by itself, and must not be killed."""
    return _JANITOR in process.cmdline()


@contextmanager
def exit_on_termination() -> Iterator[None]:
    """Make SIGTERM and SIGHUP unwind the stack as Ctrl-C does, unless the program handles them itself."""

    def leave(number: int, _frame: FrameType | None) -> None:
        raise SystemExit(128 + number)

    in_main_thread = threading.current_thread() is threading.main_thread()
    taken = [
        number
        for number in (signal.SIGTERM, signal.SIGHUP)
        if in_main_thread and signal.getsignal(number) == signal.SIG_DFL
    ]
    for number in taken:
        signal.signal(number, leave)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


def end_session(leader: int, patience: float = 10) -> None:
    """Kill the POSIX session that `leader` began, sparing only the caller.

    A session still holds the processes whose parent has died, and Ray's workers, which leave their group.
    """
    deadline = time.monotonic() + patience
    while (members := _living_members(leader)) and time.monotonic() < deadline:
        for member in members:
            with suppress(psutil.Error):
                member.kill()
        time.sleep(0.01)


def adopt_orphans() -> None:
    """Become the parent of any descendant that loses its own. In a container, init may never collect them."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def exit_with_session(status: int) -> NoReturn:
    """End this process, which leads its session, and all that it started. No thread is waited for."""
    end_session(os.getpid())
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    os._exit(status)


def _living_members(leader: int) -> list[psutil.Process]:
    members = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if pid not in (0, os.getpid()) and os.getsid(pid) == leader:
                process = psutil.Process(pid)
                # A process shows as a zombie while its other threads are still closing its ports.
                if process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                    members.append(process)
    return members
