"""The coordinator's end of the exchange: ask, check each reply, and hand on only the sum."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
from flwr.app import Message
from flwr.serverapp import Grid

from server.checkpoints import Checkpoints, Sum
from server.exchange import reason_for, replies_to, too_late
from server.roster import Roster
from shared.errors import InterruptedRunError, RunError
from shared.grids import BareGrid
from shared.plan import CENSUS, TRAIN, Plan, check_update
from shared.privacy.budget import without_faint_counts
from shared.progress import Progress
from shared.protocol import Refusal, Request, from_record, payload_bytes
from shared.study.privacy import quorum_of
from shared.sums.release import Arrays, Release, ReleaseError

_NAMED_ABSENCES = 3
_GROWTH = 2  # a member that restarts may have a newer export

Answer = TypeVar("Answer")


class SummingGrid(BareGrid):
    """Wraps the real grid. A Flower strategy addresses its messages through this one."""

    def __init__(
        self, grid: Grid, roster: Roster, plan: Plan, progress: Progress, checkpoints: Checkpoints | None = None
    ) -> None:
        self.roster, self._cohort = roster.names, list(roster.names)
        self.checkpoints = checkpoints or Checkpoints()
        self._absent: dict[str, str] = {}
        self._told: set[tuple[str, str]] = set()
        self._most_rows = math.inf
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
        budget, self._absent = self._plan.budget, {}
        # Asking a private question again would take budget that the last ones need.
        total = self.checkpoints.step(release, lambda: self._total(messages, release), once=budget is not None)
        if budget is None:
            if release.name == CENSUS and len(total.members) == len(self.roster):
                self._most_rows = _GROWTH * total.arrays["rows"][0].sum()
            return total
        if not total.members and self.checkpoints.attempt:
            self._progress.note(f"One {release.name} is lost: it was interrupted, and a private question is put once.")
        noise = budget.member_noise(release, len(self.roster)) * len(total.members) ** 0.5
        return replace(total, arrays=without_faint_counts(self._plan.exact_releases[release.name], total.arrays, noise))

    def _total(self, messages: Sequence[Message], release: Release) -> Sum:
        """Replies are added as they arrive, so memory does not grow with the consortium."""
        keep_singles = release.name == TRAIN and self._settings.needs_single_updates
        answered: dict[str, Arrays | None] = {}

        def read(reply: Message) -> Arrays:
            arrays = read_arrays(reply)
            release.check_fixed_point(arrays)
            self._check_weight(release, arrays)
            return arrays

        def answers() -> Iterator[Arrays]:
            for node, arrays in self._checked(messages, read, release.name):
                answered[self.roster[node]] = release.to_floats(arrays) if keep_singles else None
                yield arrays

        total = release.total(answers())
        return Sum(total, frozenset(answered), [single for _, single in sorted(answered.items()) if single])

    def _check_weight(self, release: Release, fixed: Arrays) -> None:
        """Of one member's update or, where only that can be seen, of their sum."""
        check_update(release, fixed)
        if release.name == TRAIN and "rows" in fixed and fixed["rows"] / release.arrays["rows"].scale > self._most_rows:
            raise ReleaseError("its update claims far more rows than the whole consortium has")

    def _checked(
        self, messages: Sequence[Message], read: Callable[[Message], Answer], what: str, *, quorate: bool = True
    ) -> Iterator[tuple[int, Answer]]:
        """The sound replies, by node. At the end, a `quorate` exchange raises if they are too few."""
        late, tally = too_late(self._settings.deadline), self.checkpoints.tally
        absent = {self.roster[message.metadata.dst_node_id]: late for message in messages}
        tally.bytes_sent += len(messages) * payload_bytes(messages[0].content)
        for node, reply in replies_to(self._grid, messages, self._settings.deadline):
            member = self.roster[node]
            if reply.has_error():
                absent[member] = reason_for(reply)
                continue
            tally.bytes_received += payload_bytes(reply.content)
            try:
                answer = read(reply)
            except ReleaseError as error:
                absent[member] = str(error)
                continue
            del absent[member]
            yield node, answer
        # A round can pass with no update at all, but every other step needs someone's answer.
        needed = max(quorum_of(len(messages), self._settings.quorum), int(what != TRAIN))
        self._account_for(absent, what, asked=len(messages), needed=needed * quorate)

    def _account_for(self, absent: dict[str, str], what: str, *, asked: int, needed: int) -> None:
        self._absent |= absent
        if asked - len(absent) < needed:
            raise self._lost_quorum(f"{asked - len(absent)} of {asked} members sent their {what}, and {needed} must")
        absences = self.checkpoints.tally.absences
        for member, why in sorted(absent.items()):
            if (member, why) not in self._told:
                self._told.add((member, why))
                self._progress.note(f"Going on without the {what} of {member}: {why}.")
            absences[member] = absences.get(member, 0) + 1

    def _lost_quorum(self, how: str) -> RunError:
        named = "; ".join(f"{name}: {why}" for name, why in sorted(self._absent.items())[:_NAMED_ABSENCES])
        kind = InterruptedRunError if Refusal.UNAVAILABLE in self._absent.values() else RunError
        return kind(f"The quorum was lost: {how}.\n{named}.")


def read_arrays(reply: Message) -> Arrays:
    try:
        return from_record(reply.content.array_records["arrays"])
    except (KeyError, TypeError, ValueError, EOFError, MemoryError) as error:
        raise ReleaseError(Refusal.UNREADABLE) from error
