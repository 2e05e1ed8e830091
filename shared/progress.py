"""How a run tells its user where it is."""

import json
import warnings
from pathlib import Path


class Progress:
    """Hears of a run's progress, and says nothing."""

    def step(self, task: str, done: int, total: int) -> None:
        """`done` of the task's `total` parts are finished."""

    def note(self, text: str) -> None:
        """Something that the user should know."""


class PrintedProgress(Progress):
    """Plain lines, for logs and pipes."""

    def step(self, task: str, done: int, total: int) -> None:
        # About ten lines for a task, however many parts it has.
        if done and (done == total or done % max(1, total // 10) == 0):
            print(f"{task}: {done}/{total}", flush=True)

    def note(self, text: str) -> None:
        print(text, flush=True)


class Renamed(Progress):
    """For the same steps taken a second time. Their notes would only repeat."""

    def __init__(self, shown: Progress, pattern: str) -> None:
        self._shown, self._pattern = shown, pattern

    def step(self, task: str, done: int, total: int) -> None:
        self._shown.step(self._pattern.format(task), done, total)


class WarnedProgress(Progress):
    """For a Python caller."""

    def note(self, text: str) -> None:
        warnings.warn(text, stacklevel=4)


class LoggedProgress(Progress):
    """JSON lines in a file, for another process to `replay`."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def step(self, task: str, done: int, total: int) -> None:
        self._append({"task": task, "done": done, "total": total})

    def note(self, text: str) -> None:
        self._append({"text": text})

    def _append(self, event: dict[str, object]) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(event) + "\n")


def replay(line: str, progress: Progress) -> None:
    event = json.loads(line)
    if "text" in event:
        progress.note(**event)
    else:
        progress.step(**event)
