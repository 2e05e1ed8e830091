"""Single-threaded worker processes. Threads would share torch's generator, and its interpreter lock."""

import multiprocessing
import os
import signal
import sys
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any, Generic, Self, TypeVar

import torch

from shared.detectors.weights import pick_device
from shared.errors import FedfraudError, RunError
from shared.study.settings import Study

Job = TypeVar("Job")
Result = TypeVar("Result")

# A forked worker starts at once, and shares the parent's rows and imports. It is safe only on Linux.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"


def worker_count(study: Study, jobs: int) -> int:
    """One means the calling process, which is also where a GPU is used: CUDA does not survive a fork."""
    if pick_device(study.training.device).type == "cuda":
        return 1
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(1, min(jobs, study.simulation.workers or cores))


class Workers(Generic[Job, Result]):
    """Unlike a pool's, each worker can be addressed, so a bank's encoded rows live in only one."""

    def __init__(self, work: Callable[[Job], Result], count: int) -> None:
        self.count, self._work = count, work
        self._backlog: list[deque[Job]] = [deque() for _ in range(count)]
        self._owed = [0] * count
        self._pipes: list[Connection] = []
        self._processes: list[Any] = []

    def __enter__(self) -> Self:
        context: Any = multiprocessing.get_context(START_METHOD)
        for _ in range(self.count if self.count > 1 else 0):
            ours, theirs = context.Pipe()
            self._pipes.append(ours)
            process = context.Process(target=_serve, args=(self._work, theirs, self._pipes), daemon=True)
            process.start()
            self._processes.append(process)
            theirs.close()
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            process.kill()
        for process, pipe in zip(self._processes, self._pipes, strict=False):
            process.join()
            pipe.close()

    def submit(self, job: Job, worker: int) -> None:
        self._backlog[worker].append(job)

    def collect(self, timeout: float | None) -> list[tuple[int, Result]]:
        """Start what was submitted, and return results that come within `timeout`, each with its worker."""
        if not self._pipes:
            return [(0, self._work(self._backlog[0].popleft()))] if self._backlog[0] else []
        try:
            for worker, jobs in enumerate(self._backlog):
                # Only an idle worker is written to: a busy one may itself be blocked in writing to us.
                if jobs and not self._owed[worker]:
                    self._pipes[worker].send(jobs)
                    self._owed[worker], self._backlog[worker] = len(jobs), deque()
            ready = wait(self._pipes, timeout)
            results = [(worker, pipe.recv()) for worker, pipe in enumerate(self._pipes) if pipe in ready]
        except (EOFError, ConnectionError):
            raise RunError("A worker process died, perhaps out of memory. Try fewer with --set workers=1.") from None
        for worker, result in results:
            self._owed[worker] -= 1
            if isinstance(result, Exception):
                raise result
        return results

    def each(self, jobs: Sequence[Job]) -> Iterator[Result]:
        """Results as they finish. Each job goes to whichever worker is free."""
        waiting, idle = deque(jobs), list(range(self.count))
        while waiting or len(idle) < self.count:
            while waiting and idle:
                self.submit(waiting.popleft(), idle.pop())
            for worker, result in self.collect(None):
                idle.append(worker)
                yield result


def _serve(work: Callable[[Any], Any], pipe: Connection, parent_ends: list[Connection]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    # The parent's OpenMP threads do not exist after a fork, and waiting for them would hang for ever.
    torch.set_num_threads(1)
    for end in parent_ends:  # else a killed parent would not close our pipe
        end.close()
    try:
        while True:
            for job in pipe.recv():
                pipe.send(_attempt(work, job))
    except (EOFError, ConnectionError):
        return


def _attempt(work: Callable[[Any], Any], job: Any) -> Any:
    try:
        return work(job)
    except FedfraudError as error:
        return error
    except Exception:
        return RuntimeError(f"A worker failed:\n{traceback.format_exc()}")
