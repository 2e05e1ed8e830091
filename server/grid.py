"""The coordinator's end of the exchange: ask, check each reply, and hand on only the sum."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from flwr.app import Message
from flwr.serverapp import Grid

from server.exchange import reason_for, replies_to
from server.roster import Roster
from shared.errors import RunError
from shared.grids import BareGrid
from shared.plan import TRAIN, Plan, check_update
from shared.privacy.budget import without_faint_counts
from shared.progress import Progress
from shared.protocol import Request, from_record, payload_bytes
from shared.sums.release import Arrays, Release, ReleaseError

_NAMED_ABSENCES = 3

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Sum:
    arrays: Arrays
    members: frozenset[str]
    """Whose answers are in it."""
    singles: list[Arrays]
    """Each member's own answer, in name order. Kept only for a robust strategy."""


class SummingGrid(BareGrid):
    """Wraps the real grid. A Flower strategy addresses its messages through this one."""

    def __init__(self, grid: Grid, roster: Roster, plan: Plan, progress: Progress) -> None:
        self.roster, self._cohort = roster.names, list(roster.names)
        self.absences: Counter[str] = Counter()
        self.last_absences = ""
        self.bytes_sent = self.bytes_received = 0
        self._grid, self._plan, self._settings, self._progress = grid, plan, plan.study.strategy, progress

    def draw_cohort(self, rng: np.random.Generator) -> None:
        """Choose who trains next. Flower's own choice would come from Python's global generator."""
        nodes = list(self.roster)
        chosen = rng.choice(len(nodes), max(1, round(self._settings.participation * len(nodes))), replace=False)
        self._cohort = [nodes[index] for index in chosen]

    def get_node_ids(self) -> Iterable[int]:
        return list(self._cohort)

    def ask(self, request: Request) -> Sum:
        """Put a question to every member."""
        content = request.content()
        return self.sum([Message(content, node, request.message_type) for node in self.roster], request.release)

    def sum(self, messages: Sequence[Message], release: Release) -> Sum:
        total = self._total(messages, release)
        if (budget := self._plan.budget) is None:
            return total
        noise = budget.member_noise(release, len(self.roster)) * len(total.members) ** 0.5
        return replace(total, arrays=without_faint_counts(self._plan.exact_releases[release.name], total.arrays, noise))

    def _total(self, messages: Sequence[Message], release: Release) -> Sum:
        """Replies are added as they arrive, so memory does not grow with the consortium."""
        keep_singles = release.name == TRAIN and self._settings.needs_single_updates
        answered: dict[str, Arrays | None] = {}

        def read(reply: Message) -> Arrays:
            arrays = read_arrays(reply)
            release.check_fixed_point(arrays)
            check_update(release, arrays)
            return arrays

        def answers() -> Iterator[Arrays]:
            for node, arrays in self._checked(messages, read, release.name):
                answered[self.roster[node]] = release.to_floats(arrays) if keep_singles else None
                yield arrays

        total = release.total(answers())
        return Sum(total, frozenset(answered), [single for _, single in sorted(answered.items()) if single])

    def _checked(
        self, messages: Sequence[Message], read: Callable[[Message], Answer], what: str, *, quorate: bool = True
    ) -> Iterator[tuple[int, Answer]]:
        """The sound replies, by node. At the end, a `quorate` exchange raises if they are too few."""
        late = f"it did not answer within {self._settings.deadline:g} seconds"
        absent = {self.roster[message.metadata.dst_node_id]: late for message in messages}
        self.bytes_sent += len(messages) * payload_bytes(messages[0].content)
        for node, reply in replies_to(self._grid, messages, self._settings.deadline):
            member = self.roster[node]
            if reply.has_error():
                absent[member] = reason_for(reply)
                continue
            self.bytes_received += payload_bytes(reply.content)
            try:
                answer = read(reply)
            except ReleaseError as error:
                absent[member] = str(error)
                continue
            del absent[member]
            yield node, answer
        # A round can pass with no update at all, but every other step needs someone's answer.
        needed = max(math.ceil(round(self._settings.quorum * len(messages), 9)), int(what != TRAIN))
        self._account_for(absent, what, asked=len(messages), needed=needed * quorate)

    def _account_for(self, absent: dict[str, str], what: str, *, asked: int, needed: int) -> None:
        if absent:
            self.last_absences = (
                "; ".join(f"{name}: {why}" for name, why in sorted(absent.items())[:_NAMED_ABSENCES]) + "."
            )
        if asked - len(absent) < needed:
            raise RunError(
                f"The quorum was lost: {asked - len(absent)} of {asked} members sent their {what}, "
                f"and {needed} must.\n{self.last_absences}"
            )
        for member, why in sorted(absent.items()):
            if not self.absences[member]:
                self._progress.note(f"Going on without the {what} of {member}: {why}.")
            self.absences[member] += 1


def read_arrays(reply: Message) -> Arrays:
    try:
        return from_record(reply.content.array_records["arrays"])
    except (KeyError, TypeError, ValueError, EOFError, MemoryError) as error:
        raise ReleaseError("its reply cannot be read") from error
