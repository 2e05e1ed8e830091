"""A member's side of secure aggregation. It trusts nothing that the coordinator relays.

For each step a member *offers* a signed one-time key, with sealed shares of that key and of two self-mask
seeds. It *masks* its answer, *confirms* who survived by signing their list, and once enough have signed the
same list helps to *unmask*: with shares of a survivor's seeds, or of a drop-out's key, and never of both.
"""

import os
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from client.identity import Identity
from shared.masking import shamir
from shared.masking.masks import Layout, binding, digest, pair_masks
from shared.protocol import Refusal, RefusedError, Request
from shared.signals.periods import SIGNALS
from shared.study.privacy import fewest_survivors
from shared.sums.release import Arrays

Fields = dict[str, Any]

_COHORT = "cohort of "


def _require(holds: object) -> None:
    if not holds:
        raise RefusedError(Refusal.UNSAFE_MASKING)


@contextmanager
def _checked() -> Iterator[None]:
    try:
        yield
    except (InvalidSignature, InvalidTag, LookupError, TypeError, ValueError) as error:
        raise RefusedError(Refusal.UNSAFE_MASKING) from error


def lasting(state: Mapping[str, Any]) -> Fields:
    """What a member must remember through a restart, to rejoin and to repeat nothing. None of it is secret."""
    return {key: state[key] for key in state if key in ("nonce", "session", "study", "step") or key.startswith(_COHORT)}


def join(state: MutableMapping[str, Any]) -> bytes:
    """Start a run. The session is named by everyone's nonces, so nothing from an earlier run can be replayed."""
    # What was unmasked is remembered, or the coordinator could wipe that by greeting the member again.
    for key in [key for key in state if not key.startswith(_COHORT)]:
        del state[key]
    state["nonce"] = os.urandom(32)
    return state["nonce"]


class Masker:
    def __init__(self, identity: Identity, state: MutableMapping[str, Any], request: Request) -> None:
        """`state` lasts for the run. Lists that are indexed by member hold empty bytes for absent ones."""
        self._identity, self._state, self._request = identity, state, request
        self._threshold = fewest_survivors(identity.members, request.plan.study.strategy.quorum)

    @_checked()
    def offer(self, said: Fields) -> Fields:
        nonces = said["nonces"]
        _require(len(nonces) == self._identity.members and nonces[self._identity.number] == self._state["nonce"])
        session = digest(self._request.study, *nonces)
        _require(self._state.setdefault("session", session) == session)
        self._state["study"] = digest(self._request.study)
        return self._offer(said["step"])

    def _offer(self, step: int) -> Fields:
        me = self._identity
        secrets = [os.urandom(shamir.SECRET_BYTES) for _ in range(3)]
        key = X25519PrivateKey.from_private_bytes(secrets[0]).public_key().public_bytes_raw()
        self._state.update({"secrets": secrets, "offered step": step, "offered key": key})
        statement = self._about(step, me.number, key)
        shares = zip(
            *(shamir.split(each, members=me.members, threshold=self._threshold) for each in secrets), strict=True
        )
        sealed = [me.seal(peer, b"".join(own), digest(statement, peer)) for peer, own in enumerate(shares)]
        return {"key": key, "signature": me.sign(statement), "sealed": sealed}

    def _require_live(self, key: str) -> None:
        """A member that has restarted in the middle of a step sits that step out."""
        if key not in self._state and "session" in self._state:
            raise RefusedError(Refusal.UNAVAILABLE)

    def _about(self, step: int, member: int, key: bytes) -> bytes:
        return digest("offer", self._state["session"], step, member, key)

    @_checked()
    def mask(self, fixed: Arrays, said: Fields) -> tuple[np.ndarray, Fields]:
        """The masked answer, and the offer for the next step."""
        me, state, step, keys = self._identity, self._state, said["step"], said["keys"]
        # The study sets the threshold and the noise, so it must be the one that every member agreed to.
        self._require_live("secrets")
        _require(state["study"] == digest(self._request.study) and len(keys) == me.members)
        _require(state["offered step"] == step > state.get("step", 0) and keys[me.number] == state["offered key"])
        peers = {peer: key for peer, key in enumerate(keys) if key and peer != me.number}
        _require(len(peers) + 1 >= self._threshold and len({*peers.values(), keys[me.number]}) == len(peers) + 1)
        for peer, key in peers.items():
            me.verify(peer, said["signatures"][peer], self._about(step, peer, key))

        secret, *seeds = state.pop("secrets")  # used once, whatever happens next
        layout, bound_to = Layout(self._request.release), binding(state["session"], step, self._request.digest, keys)
        state.update(
            {"step": step, "keys": keys, "binding": bound_to, "question": self._request.question, "phase": "masked"}
        )
        masks = layout.self_masks(seeds, bound_to) + pair_masks(secret, me.number, peers, bound_to, layout.length)
        return layout.flatten(fixed) + masks, self._offer(step + 1)

    @_checked()
    def confirm(self, said: Fields) -> Fields:
        """One list is signed in a step, so two lists cannot both get enough signatures."""
        state, alive = self._state, [bool(each) for each in said["survivors"]]
        self._require_live("phase")
        _require(state["phase"] == "masked" and state["study"] == digest(self._request.study))
        _require(all(key or not lives for key, lives in zip(state["keys"], alive, strict=True)))
        _require(alive[self._identity.number] and sum(alive) >= self._threshold)
        # A period is summed again on other days, so a sum that lacked a member could be subtracted from a later one.
        _require(state["question"] != SIGNALS or all(alive))
        # Two sums of the same repeatable arrays over different members could be subtracted.
        state.setdefault(_COHORT + state["question"], alive)
        state.update({"survivors": alive, "phase": "confirmed"})
        return {"signature": self._identity.sign(self._survival())}

    def _survival(self) -> bytes:
        return digest("survivors", self._state["binding"], bytes(self._state["survivors"]))

    @_checked()
    def unmask(self, said: Fields) -> Fields:
        me, state = self._identity, self._state
        self._require_live("phase")
        _require(state["phase"] == "confirmed" and state["study"] == digest(self._request.study))
        alive, statement = state["survivors"], self._survival()
        signed = {peer: signature for peer, signature in enumerate(said["signatures"]) if signature and alive[peer]}
        _require(len(signed) >= self._threshold)
        for peer in list(signed)[: self._threshold]:
            me.verify(peer, signed[peer], statement)

        size = shamir.SHARE_BYTES
        seeds = slice(size, 3 * size if state[_COHORT + state["question"]] == alive else 2 * size)
        shares = [b""] * me.members
        for peer, key in enumerate(state["keys"]):
            if key:
                held = me.unseal(peer, said["sealed"][peer], digest(self._about(state["step"], peer, key), me.number))
                shares[peer] = held[seeds] if alive[peer] else held[:size]
        state["phase"] = "unmasked"
        return {"shares": shares}
