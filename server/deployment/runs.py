"""The folder of each of a consortium's runs, and what it says of how the run stands."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from server.deployment.hub import Hub
from shared.errors import InputError
from shared.progress import Progress
from shared.storage import is_held, write_atomically
from shared.study.settings import Study

RUN_FORMAT = 1
RUNNING, FINISHED, UNDELIVERED, FAILED, INTERRUPTED = "running", "finished", "undelivered", "failed", "interrupted"


@dataclass(frozen=True)
class RunFolder:
    """Its name is the run's number, by which members know it: the time at which it began."""

    folder: Path

    @classmethod
    def latest(cls, hub: Hub) -> Self | None:
        found = sorted(hub.folder.glob("runs/*/run.json"))
        return cls(found[-1].parent) if found else None

    @classmethod
    def create(cls, hub: Hub, study: Study) -> Self:
        run = cls(hub.folder / "runs" / str(new_number(hub)))
        run.folder.mkdir(parents=True, exist_ok=True)
        write_atomically(run.folder / "study.json", study.for_members())
        write_atomically(run.folder / "run.json", json.dumps({"format": RUN_FORMAT, "state": RUNNING}))
        return run

    @property
    def number(self) -> int:
        return int(self.folder.name)

    @property
    def study(self) -> Study:
        return Study.model_validate_json((self.folder / "study.json").read_bytes())

    @property
    def checkpoints(self) -> Path:
        return self.folder / "checkpoints"

    @property
    def has_model(self) -> bool:
        return (self.folder / "outcome.json").exists()

    @property
    def has_results(self) -> bool:
        return (self.folder / "metrics.json").exists()

    @property
    def record(self) -> dict[str, Any]:
        record = json.loads((self.folder / "run.json").read_bytes())
        if record["format"] != RUN_FORMAT:
            raise InputError(f"The run in {self.folder} has format {record['format']}. Upgrade fedfraud.")
        return record

    def note(self, **changes: Any) -> None:
        write_atomically(self.folder / "run.json", json.dumps(self.record | changes, indent=2))


def new_number(hub: Hub) -> int:
    last = RunFolder.latest(hub)
    return max(int(f"{datetime.now(UTC):%Y%m%d%H%M%S}"), last.number + 1 if last else 0)


def standing(hub: Hub) -> dict[str, Any] | None:
    """The latest run's record. One that says it is running, but has no process, was interrupted."""
    if (run := RunFolder.latest(hub)) is None:
        return None
    alive, record = is_held(hub.run_lock), run.record
    state = INTERRUPTED if record["state"] == RUNNING and not alive else record["state"]
    return record | {"state": state, "folder": str(run.folder)}


class RecordedProgress(Progress):
    """Also keeps the latest step in the run's record, for `status`."""

    def __init__(self, run: RunFolder, shown: Progress) -> None:
        self._run, self._shown = run, shown

    def step(self, task: str, done: int, total: int) -> None:
        self._run.note(task=task, done=done, total=total)
        self._shown.step(task, done, total)

    def note(self, text: str) -> None:
        self._shown.note(text)
