"""The embedded engine: a Flower grid that calls the ClientApp directly, with banks spread over the cores."""

import secrets
from collections.abc import Iterable, Sequence
from itertools import count

import numpy as np
from flwr.app import Context, Message, Metadata, RecordDict
from flwr.supercore.task_identity import TaskIdentity

from client.app import client_app
from client.institution import Institution
from server.outcome import Outcome
from server.run import coordinate
from shared.grids import BareGrid
from shared.progress import Progress
from shared.study.settings import Study
from simulations.workers import Workers, worker_count

_COORDINATOR, _FIRST_NODE = 1, 2
_PATIENCE = 0.05  # seconds that one pull waits for a reply


class EmbeddedGrid(BareGrid):
    def __init__(self, workers: Workers[Message, Message], worker_of_bank: Sequence[int]) -> None:
        self._workers, self._worker_of = workers, dict(enumerate(worker_of_bank, start=_FIRST_NODE))
        self._ids = count(1)
        # Flower builds no message outside one of its runtimes until this private identity is filled in.
        try:
            _ = TaskIdentity.run_id
        except RuntimeError:
            TaskIdentity.run_id = TaskIdentity.task_id = TaskIdentity.node_id = _COORDINATOR

    def get_node_ids(self) -> Iterable[int]:
        return list(self._worker_of)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        ids = []
        for message in messages:
            was = message.metadata
            ids.append(str(next(self._ids)))
            metadata = Metadata(
                was.run_id,
                ids[-1],
                was.src_node_id,
                was.dst_node_id,
                "",
                was.group_id,
                was.created_at,
                was.ttl,
                was.message_type,
            )
            numbered = Message(content=message.content, metadata=metadata)  # type: ignore[call-overload]
            self._workers.submit(numbered, self._worker_of[was.dst_node_id])
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        """A reply that missed its deadline is no longer asked for, and is dropped."""
        wanted = set(message_ids)
        while wanted and (results := self._workers.collect(_PATIENCE)):
            for _, reply in results:
                if reply.metadata.reply_to_message_id in wanted:
                    wanted.remove(reply.metadata.reply_to_message_id)
                    yield reply


class Nodes:
    """Each bank's ClientApp, with the context that it keeps from one message of a run to the next."""

    def __init__(self, banks: Sequence[Institution]) -> None:
        self._banks = dict(enumerate(banks, start=_FIRST_NODE))
        self._run = secrets.randbits(63)
        self._contexts = {node: Context(self._run, node, {}, RecordDict(), {}) for node in self._banks}

    def __call__(self, message: Message) -> Message:
        app = client_app(lambda context: self._banks[context.node_id])
        return app(message, self._contexts[message.metadata.dst_node_id])


def run(study: Study, banks: Sequence[Institution], progress: Progress, *, processes: int | None = None) -> Outcome:
    processes = processes or worker_count(study, len(banks))
    try:
        with Workers(Nodes(banks), processes) as workers:
            return coordinate(EmbeddedGrid(workers, _share_out(study, banks, processes)), study, len(banks), progress)
    finally:
        for bank in banks:
            bank.forget_run()


def _share_out(study: Study, banks: Sequence[Institution], processes: int) -> list[int]:
    """Each bank's worker: the largest bank first, each to the worker with least to do."""
    rows = np.array([len(bank.table) for bank in banks], float)
    # In even epochs only validation grows with a bank's rows.
    costs = rows if study.training.epoch == "own" else rows.mean() + rows / 10
    loads, worker_of = np.zeros(processes), [0] * len(banks)
    for bank in np.argsort(-costs, kind="stable"):
        worker_of[bank] = int(loads.argmin())
        loads[worker_of[bank]] += costs[bank]
    return worker_of
