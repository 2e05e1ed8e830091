"""Stopping the SuperLink that `flwr run` leaves running. `make stop` runs this."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from simulations.engines.flower.activation import flower_home
from simulations.engines.flower.cleanup import end_session, is_janitor


def stop_superlink(home: Path) -> bool:
    """Stop the local SuperLink that keeps its state in `home`, with its runs. False if there is none."""
    log = str(home / "local-superlink" / "superlink.log")
    processes: list[psutil.Process] = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            command = process.cmdline()
            if log in command and any(Path(part).name == "flower-superlink" for part in command[:2]):
                processes += [process, *process.children(recursive=True)]
    # Flower starts its runs in a session of their own, which also holds what a stopped run has left of Ray.
    sessions = set()
    for process in processes:
        with suppress(OSError, psutil.Error):
            if os.getsid(process.pid) == process.pid and not is_janitor(process):
                sessions.add(process.pid)
                process.terminate()
    psutil.wait_procs(processes, timeout=5)
    for leader in sessions:
        end_session(leader)
    # A killed run's folders go a moment later.
    psutil.wait_procs(processes, timeout=5)
    return bool(processes)


if __name__ == "__main__":
    stopped = stop_superlink(Path(os.environ.get("FLWR_HOME") or flower_home(Path(sys.prefix))))
    print("Stopped the local SuperLink." if stopped else "No local SuperLink is running.")
