"""Masks, and the flat vector that they cover. All arithmetic wraps around at 2**64."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from shared.sums.release import Arrays, Release

MASKING = "masking"
"""The name of the record that carries keys and shares."""
OFFER, CONFIRM, UNMASK = "offer", "confirm", "unmask"


def digest(*parts: bytes | str | int) -> bytes:
    """Lengths go in too, so that no two lists of parts run together into the same bytes."""
    encoded = [part if isinstance(part, bytes) else str(part).encode() for part in parts]
    return hashlib.sha256(b"".join(len(part).to_bytes(8) + part for part in encoded)).digest()


def roster_digest(roster: Mapping[str, bytes]) -> bytes:
    return digest(*(part for name in sorted(roster) for part in (name, roster[name])))


def derive(secret: bytes, purpose: bytes) -> bytes:
    return HKDF(SHA256(), length=32, salt=None, info=b"fedfraud " + purpose).derive(secret)


def binding(session: bytes, step: int, request: bytes, keys: Sequence[bytes]) -> bytes:
    """What every mask of a step depends on. Members who were told different things get masks that do not cancel."""
    return digest(session, step, request, *keys)


def mask(secret: bytes, bound_to: bytes, length: int) -> np.ndarray:
    # Each derived key makes one stream only, so its counter can start at zero.
    cipher = Cipher(algorithms.AES(derive(secret, b"mask " + bound_to)), modes.CTR(bytes(16)))
    return np.frombuffer(cipher.encryptor().update(bytes(8 * length)), "<u8")


def pair_masks(secret: bytes, own: int, peers: Mapping[int, bytes], bound_to: bytes, length: int) -> np.ndarray:
    """The sum of one member's masks with each peer. Of two members, the earlier adds what the later subtracts."""
    key, total = X25519PrivateKey.from_private_bytes(secret), np.zeros(length, np.uint64)
    for peer, public in peers.items():
        shared = mask(key.exchange(X25519PublicKey.from_public_bytes(public)), bound_to, length)
        (np.add if own < peer else np.subtract)(total, shared, out=total)
    return total


class Layout:
    """A release as one vector of two sections, each under its own self-mask: fresh arrays, then repeatable ones.

    Each section ends in a cell where every member puts 1. It shows whether unmasking worked.
    """

    def __init__(self, release: Release) -> None:
        self._sections = [
            {name: declared.shape for name, declared in release.arrays.items() if declared.fresh == fresh}
            for fresh in (True, False)
        ]
        self.lengths = [1 + sum(int(np.prod(shape)) for shape in section.values()) for section in self._sections]
        self.length = sum(self.lengths)

    def flatten(self, fixed: Arrays) -> np.ndarray:
        one = np.ones(1, np.int64)
        cells = [part for section in self._sections for part in (*(fixed[name].ravel() for name in section), one)]
        return np.concatenate(cells).view(np.uint64)

    def self_masks(self, seeds: Sequence[bytes], bound_to: bytes) -> np.ndarray:
        """With only the first seed, the second section gets none."""
        masks = [mask(seed, bound_to, length) for seed, length in zip(seeds, self.lengths, strict=False)]
        return np.concatenate([*masks, np.zeros(self.length - sum(map(len, masks)), np.uint64)])

    def unflatten(self, total: np.ndarray, *, sections: int) -> tuple[Arrays, list[int]]:
        """The arrays of the first `sections`, and what each one's last cell holds."""
        cells, arrays, counts, start = total.view(np.int64), {}, [], 0
        for section in self._sections[:sections]:
            for name, shape in section.items():
                size = int(np.prod(shape))
                arrays[name], start = cells[start : start + size].reshape(shape), start + size
            counts.append(int(cells[start]))
            start += 1
        return arrays, counts
