"""The coordinator's side of secure aggregation: it relays keys and shares, and takes the masks off a sum."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from server.checkpoints import Checkpoints, Sum
from server.grid import Answer, SummingGrid, read_arrays
from server.roster import Roster
from shared.errors import InterruptedRunError, RunError
from shared.masking import shamir
from shared.masking.masks import CONFIRM, MASKING, OFFER, UNMASK, Layout, binding, digest, pair_masks
from shared.plan import TRAIN, Plan
from shared.progress import Progress
from shared.protocol import Request
from shared.signals.periods import SIGNALS
from shared.study.privacy import fewest_survivors
from shared.sums.release import Release, ReleaseError


@dataclass(frozen=True)
class _Offer:
    key: bytes
    signature: bytes
    sealed: list[bytes]


class MaskedGrid(SummingGrid):
    """Members are numbered in the roster's order, which is by name."""

    def __init__(
        self, grid: Grid, roster: Roster, plan: Plan, progress: Progress, checkpoints: Checkpoints | None = None
    ) -> None:
        super().__init__(grid, roster, plan, progress, checkpoints)
        self._nodes, self._nonces = list(self.roster), roster.nonces
        self._fewest = fewest_survivors(len(self._nodes), plan.study.strategy.quorum)
        self._step = self.checkpoints.attempt << 32  # members refuse a step that is not later than their last
        self._offers: dict[int, _Offer] = {}

    def _total(self, messages: Sequence[Message], release: Release) -> Sum:
        self._step += 1
        asked = {message.metadata.dst_node_id: message for message in messages}
        if cohort := self.checkpoints.cohorts.get(release.name):
            asked = {node: message for node, message in asked.items() if self.roster[node] in cohort}
        offers, layout = self._gather_offers(asked), Layout(release)
        keys = self._by_member({node: offer.key for node, offer in offers.items()})
        said = {
            "step": self._step,
            "keys": keys,
            "signatures": self._by_member({n: o.signature for n, o in offers.items()}),
        }

        def read(reply: Message) -> tuple[np.ndarray, _Offer]:
            masked = read_arrays(reply).get("masked")
            if masked is None or masked.shape != (layout.length,) or masked.dtype != np.uint64:
                raise ReleaseError("its masked answer has the wrong shape or type")
            return masked, self._offer_in(reply)

        total = np.zeros(layout.length, np.uint64)
        self._offers = {}  # each is good for one step only
        if len(offers) >= self._fewest:
            ready = [
                self._message(asked[node].content, node, asked[node].metadata.message_type, said) for node in offers
            ]
            for node, (masked, offer) in self._checked(ready, read, release.name):
                total += masked
                self._offers[node] = offer
        survivors = set(self._offers)
        if release.name == SIGNALS and (away := [self.roster[node] for node in self._nodes if node not in survivors]):
            why = f"Signals are summed over every member or not at all, and {', '.join(away)} did not answer."
            raise InterruptedRunError(why, needs=list(self.roster.values()))
        if len(survivors) >= self._fewest and not any(each.fresh for each in release.arrays.values()):
            self._hold_to_cohort(release.name, sorted(self.roster[node] for node in survivors))
        shares = self._gather_shares(survivors, offers) if len(survivors) >= self._fewest else {}
        if len(shares) < self._fewest:
            return self._too_few(release, len(shares or survivors))

        request = Request.read(messages[0].content).digest
        bound_to = binding(digest(self._plan.text, *self._nonces), self._step, request, keys)
        return self._unmasked(total, release, shares, survivors=survivors, keys=keys, bound_to=bound_to)

    def tell(self, requests: Mapping[int, Request], lists: Sequence[str] = ()) -> dict[int, dict[str, list[bytes]]]:
        """A step with no sum. Each reply that came has the named `lists`, with an entry for every member."""
        messages = [Message(request.content(), node, request.message_type) for node, request in requests.items()]

        def read(reply: Message) -> dict[str, list[bytes]]:
            return {name: _field(reply, name, len(self._nodes)) for name in lists}

        return dict(self._checked(messages, read, next(iter(requests.values())).question))

    def _hold_to_cohort(self, question: str, survivors: list[str]) -> None:
        if (cohort := self.checkpoints.cohorts.get(question)) is None:
            self.checkpoints.fix_cohort(question, survivors)
        elif gone := sorted(set(cohort) - set(survivors)):
            why = (
                f"{', '.join(gone)} answered the first {question}, and without them the rest will not unmask a second."
            )
            raise InterruptedRunError(why, needs=cohort)

    def _gather_offers(self, asked: Iterable[int]) -> dict[int, _Offer]:
        """An offer comes with the step before's answer. Only a member that missed it costs an exchange."""
        offers, said = dict(self._offers), {"step": self._step, "nonces": self._nonces}
        offers |= self._say(OFFER, {node: said for node in asked if node not in offers}, self._offer_in)
        return {node: offers[node] for node in asked if node in offers}

    def _gather_shares(self, survivors: set[int], offers: dict[int, _Offer]) -> dict[int, list[bytes]]:
        said = {"survivors": [node in survivors for node in self._nodes]}
        signatures = self._say(CONFIRM, dict.fromkeys(survivors, said), lambda reply: _field(reply, "signature"))
        if len(signatures) < self._fewest:
            return {}
        signed = self._by_member(signatures)
        requests = {
            node: {"signatures": signed, "sealed": self._by_member({n: o.sealed[number] for n, o in offers.items()})}
            for number, node in enumerate(self._nodes)
            if node in signatures
        }
        return self._say(UNMASK, requests, lambda reply: _field(reply, "shares", len(self._nodes)))

    def _unmasked(
        self,
        total: np.ndarray,
        release: Release,
        shares: dict[int, list[bytes]],
        *,
        survivors: set[int],
        keys: list[bytes],
        bound_to: bytes,
    ) -> Sum:
        layout, size = Layout(release), shamir.SHARE_BYTES
        alive = {number: keys[number] for number, node in enumerate(self._nodes) if node in survivors}
        # Members hold back the second seed if they have unmasked this release for another cohort.
        held = {self._nodes.index(node): own for node, own in shares.items()}
        holders = sorted(held, key=lambda holder: -len(held[holder][holder]))[: self._fewest]
        sections = max(1, len(held[holders[-1]][holders[-1]]) // size)

        def secret(owner: int, index: int) -> bytes:
            return shamir.combine(
                {holder: held[holder][owner][index * size : (index + 1) * size] for holder in holders}
            )

        for number, key in enumerate(keys):
            if number in alive:
                total -= layout.self_masks([secret(number, index) for index in range(sections)], bound_to)
            elif key:  # what the drop-out would have added cancels the survivors' masks with it
                total += pair_masks(secret(number, 0), number, alive, bound_to, layout.length)

        fixed, counts = layout.unflatten(total, sections=sections)
        if not fixed:
            raise RunError(f"Members have unmasked a {release.name} for another cohort, and will not unmask a second.")
        if set(counts) != {len(alive)} or not release.admits_total(fixed, len(alive)):
            raise RunError(f"The masked {release.name} does not add up: a member sent a false mask or share.")
        try:
            self._check_weight(release, fixed)
        except ReleaseError as error:
            raise RunError(f"A member sent an absurd answer, and its mask hides which: {error}.") from None
        return Sum(release.to_floats(fixed), frozenset(self.roster[node] for node in survivors), [])

    def _too_few(self, release: Release, count: int) -> Sum:
        if release.name == TRAIN and not self._settings.quorum:
            return Sum(release.total([]), frozenset(), [])
        raise self._lost_quorum(
            f"a masked {release.name} needs {self._fewest} of the {len(self._nodes)} members to see it through, "
            f"and {count} did"
        )

    def _say(self, question: str, said: dict[int, Any], read: Callable[[Message], Answer]) -> dict[int, Answer]:
        request = Request(question, self._plan.text)
        content = request.content()
        messages = [self._message(content, node, request.message_type, fields) for node, fields in said.items()]
        return dict(self._checked(messages, read, question, quorate=False)) if messages else {}

    @staticmethod
    def _message(content: RecordDict, node: int, kind: str, said: dict[str, Any]) -> Message:
        return Message(RecordDict({**content, MASKING: ConfigRecord(said)}), node, kind)

    def _by_member(self, values: dict[int, bytes]) -> list[bytes]:
        return [values.get(node, b"") for node in self._nodes]

    def _offer_in(self, reply: Message) -> _Offer:
        return _Offer(_field(reply, "key"), _field(reply, "signature"), _field(reply, "sealed", len(self._nodes)))


def _field(reply: Message, name: str, length: int | None = None) -> Any:
    """Bytes, or with a `length` a list of them."""
    said: Any = reply.content.config_records.get(MASKING, {})
    value = said.get(name)
    items = [value] if length is None else value
    if not isinstance(items, list) or len(items) != (length or 1) or not all(isinstance(item, bytes) for item in items):
        raise ReleaseError("its keys or shares cannot be read")
    return value
