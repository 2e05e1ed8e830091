"""The coordinator's end of the exchange: ask, check each reply, and hand on only the sum."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from flwr.app import Message
from flwr.serverapp import Grid

from server.exchange import reason_for, replies_to
from shared.errors import RunError
from shared.grids import BareGrid
from shared.progress import Progress
from shared.protocol import TRAIN, Request, check_update, from_record
from shared.study.settings import Strategy
from shared.sums.release import Arrays, Release, ReleaseError

_NAMED_ABSENCES = 3


@dataclass(frozen=True)
class Sum:
    arrays: Arrays
    members: frozenset[str]
    """Whose answers are in it."""
    singles: list[Arrays]
    """Each member's own answer, in name order. Kept only for a robust strategy."""


class SummingGrid(BareGrid):
    """Wraps the real grid. A Flower strategy addresses its messages through this one."""

    def __init__(self, grid: Grid, roster: dict[int, str], settings: Strategy, progress: Progress) -> None:
        self.roster, self._cohort = roster, list(roster)
        self.absences: Counter[str] = Counter()
        self.bytes_sent = self.bytes_received = 0
        self._grid, self._settings, self._progress = grid, settings, progress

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

    def sum(self, messages: Sequence[Message], release: Release, *, keep_singles: bool = False) -> Sum:
        """Replies are added as they arrive, so memory does not grow with the consortium."""
        answered: dict[str, Arrays | None] = {}

        def answers() -> Iterator[Arrays]:
            for member, arrays in self._checked(messages, release):
                answered[member] = release.total([arrays]) if keep_singles else None
                yield arrays

        total = release.total(answers())
        return Sum(total, frozenset(answered), [single for _, single in sorted(answered.items()) if single])

    def _checked(self, messages: Sequence[Message], release: Release) -> Iterator[tuple[str, Arrays]]:
        """The sound replies. At the end, raises if they are fewer than the quorum."""
        late = f"it did not answer within {self._settings.deadline:g} seconds"
        absent = {self.roster[message.metadata.dst_node_id]: late for message in messages}
        self.bytes_sent += len(messages) * _size(messages[0])
        for node, reply in replies_to(self._grid, messages, self._settings.deadline):
            member = self.roster[node]
            if reply.has_error():
                absent[member] = reason_for(reply)
                continue
            self.bytes_received += _size(reply)
            try:
                arrays = _read(reply)
                release.check_fixed_point(arrays)
                check_update(release, arrays)
            except ReleaseError as error:
                absent[member] = str(error)
                continue
            del absent[member]
            yield member, arrays
        self._account_for(absent, asked=len(messages), release=release)

    def _account_for(self, absent: dict[str, str], *, asked: int, release: Release) -> None:
        # A round can pass with no update at all, but every other step needs someone's answer.
        needed = max(math.ceil(round(self._settings.quorum * asked, 9)), int(release.name != TRAIN))
        if asked - len(absent) < needed:
            reasons = "; ".join(f"{member}: {why}" for member, why in sorted(absent.items())[:_NAMED_ABSENCES])
            raise RunError(
                f"The quorum was lost: {asked - len(absent)} of {asked} members sent their {release.name}, "
                f"and {needed} must.\n{reasons}."
            )
        for member, why in sorted(absent.items()):
            if not self.absences[member]:
                self._progress.note(f"Going on without the {release.name} of {member}: {why}.")
            self.absences[member] += 1


def _read(reply: Message) -> Arrays:
    try:
        return from_record(reply.content.array_records["arrays"])
    except (KeyError, TypeError, ValueError, EOFError, MemoryError) as error:
        raise ReleaseError("its reply cannot be read") from error


def _size(message: Message) -> int:
    """The payload, less a few hundred bytes of framing."""
    content = message.content
    texts = (value for record in content.config_records.values() for value in record.values())
    arrays = sum(record.count_bytes() for record in content.array_records.values())
    return arrays + sum(len(text) for text in texts if isinstance(text, str | bytes))
