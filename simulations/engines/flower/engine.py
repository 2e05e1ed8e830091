"""`--engine flower`: one run on Flower's simulation runtime, in processes that end with it."""

from __future__ import annotations

import os
import site
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from shared.errors import RunError
from shared.switches import switched
from simulations.engines.flower.cleanup import end_session, exit_on_termination, private_folder
from simulations.engines.flower.ray_node import ray_folder
from simulations.engines.flower.workspace import Workspace

# Every module of this package imports this one, so whatever is slow to load waits until `run`.
if TYPE_CHECKING:
    from client.institution import Institution
    from server.outcome import Outcome
    from shared.progress import Progress
    from shared.study.settings import Study

_POLL_SECONDS = 0.02
_PACKAGES = Path(__file__).parents[3]


def run(study: Study, banks: Sequence[Institution], progress: Progress) -> Outcome:
    """Train `banks` together, each on a simulated node."""
    from server.outcome import Outcome
    from shared.study.files import write_study
    from simulations.staging import stage_banks

    with exit_on_termination(), private_folder() as root, ray_folder() as ray_temp:
        workspace = Workspace(root)
        write_study(study, workspace.study)
        workspace.banks.mkdir()
        workspace.progress.touch()
        progress.note(f"Starting Flower's simulation runtime with {len(banks)} nodes.")
        with _runtime(workspace, len(banks), ray_temp) as process:
            # Ray takes seconds to start, which hides the time that staging takes.
            stage_banks(study, banks, workspace.banks)
            workspace.staged.touch()
            _relay(workspace, process, progress)
        bank_faults = [f"A bank's log ends: {line}" for line in _last_lines(workspace.bank_log, 1)]
        if not workspace.finished.exists():
            raise RunError("\n".join([_cause(workspace, process.returncode), *bank_faults]))
        for fault in bank_faults:
            progress.note(fault)
        return Outcome.load(workspace.outcome)


@contextmanager
def _runtime(workspace: Workspace, members: int, ray_temp: Path) -> Iterator[subprocess.Popen[bytes]]:
    with (
        workspace.log.open("wb") as log,
        subprocess.Popen(
            [sys.executable, "-m", "simulations.engines.flower.runtime", workspace.root, str(members)],
            env=_environment(workspace.root / "home", ray_temp),
            # Not the user's folder, where a `client` or `server` of their own would shadow ours.
            cwd=workspace.root,
            # The runtime ends itself when this pipe closes, which covers our being killed outright.
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        ) as process,
    ):
        try:
            yield process
        finally:
            # Either way all is killed: an orderly stop of Flower and Ray takes seconds and saves nothing.
            try:
                with suppress(subprocess.TimeoutExpired):
                    process.communicate(timeout=2)
            finally:
                end_session(process.pid)


def _environment(home: Path, ray_temp: Path) -> dict[str, str]:
    home.mkdir()
    # Ray skips its metadata probe if it finds this file: a second guard beside `omit_cloud_services`.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n", encoding="utf-8")
    # The runtime must import the code that is running here, however that was found.
    paths = dict.fromkeys(str(Path(entry).absolute()) for entry in sys.path[1:] if entry)
    return switched(os.environ) | {
        "HOME": str(home),
        "FLWR_HOME": str(home / "flwr"),
        "RAY_TMPDIR": str(ray_temp),
        "TMPDIR": str(home),
        "PYTHONPATH": os.pathsep.join(paths if str(_PACKAGES) in paths else [str(_PACKAGES), *paths]),
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONUNBUFFERED": "1",
        "OMP_NUM_THREADS": "1",
        "MKL_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }


def _relay(workspace: Workspace, process: subprocess.Popen[bytes], progress: Progress) -> None:
    """Pass on the coordinator's progress until the run is over."""
    from shared.progress import replay

    unread = b""
    with workspace.progress.open("rb") as stream:
        while True:
            over = workspace.finished.exists() or process.poll() is not None
            *lines, unread = (unread + stream.read()).split(b"\n")
            for line in lines:
                replay(line.decode(), progress)
            if over:
                return
            time.sleep(_POLL_SECONDS)


def _cause(workspace: Workspace, status: int) -> str:
    if workspace.failure.exists():
        return workspace.failure.read_text(encoding="utf-8").strip()
    if status < 0:
        return f"Flower's simulation runtime was killed by signal {-status}. Did memory run out?"
    stopped = f"Flower's simulation runtime stopped with status {status}. Its log ends:"
    return "\n".join([stopped, *_last_lines(workspace.log, 12)])


def _last_lines(log: Path, count: int) -> list[str]:
    text = log.read_text(encoding="utf-8", errors="replace") if log.exists() else ""
    return text.strip().splitlines()[-count:]
