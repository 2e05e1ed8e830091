"""Progress bars on a terminal, and plain lines anywhere else."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from shared.progress import PrintedProgress, Progress


class _Bars(Progress):
    def __init__(self, display: bars.Progress) -> None:
        self._display = display
        self._tasks: dict[str, bars.TaskID] = {}

    def step(self, task: str, done: int, total: int) -> None:
        if task not in self._tasks:
            self._tasks[task] = self._display.add_task(task, total=total)
        self._display.update(self._tasks[task], completed=done, total=total, refresh=True)

    def note(self, text: str) -> None:
        self._display.console.print(text, style="yellow", markup=False, highlight=False)


@contextmanager
def starting(progress: Progress) -> Iterator[None]:
    """For the heavy imports. Their objects live for ever, so the garbage collector is kept off them.

    That saves most of a second between start and exit, and lets forked workers share their memory.
    """
    progress.step("Starting", 0, 1)
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
    progress.step("Starting", 1, 1)


@contextmanager
def terminal_progress() -> Iterator[Progress]:
    console = Console()
    if not console.is_terminal:
        yield PrintedProgress()
        return
    columns = ("{task.description}", bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeElapsedColumn())
    # Drawn only at each step: a drawing thread could hold the console's lock just as a worker forks.
    with bars.Progress(*columns, console=console, auto_refresh=False, redirect_stderr=False) as display:
        yield _Bars(display)


@contextmanager
def counting(task: str) -> Iterator[Callable[[str], None]]:
    """For work of unknown length: a spinner on a terminal, and nothing anywhere else."""
    with Console(stderr=True).status(task) as status:
        yield lambda done: status.update(f"{task}: {done}")
