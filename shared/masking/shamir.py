"""Shamir's secret sharing, for 32-byte secrets. Member i holds the polynomial's value at i + 1."""

import math
import secrets
from collections.abc import Mapping
from functools import lru_cache

_PRIME = 2**256 + 297  # the first prime above every secret
SECRET_BYTES, SHARE_BYTES = 32, 33


def split(secret: bytes, *, members: int, threshold: int) -> list[bytes]:
    coefficients = [*(secrets.randbelow(_PRIME) for _ in range(threshold - 1)), int.from_bytes(secret)]
    shares = []
    for x in range(1, members + 1):
        value = 0
        for coefficient in coefficients:
            value = value * x + coefficient
        shares.append((value % _PRIME).to_bytes(SHARE_BYTES))
    return shares


def combine(shares: Mapping[int, bytes]) -> bytes:
    """From at least the threshold of shares, by member. Fewer, or a false one, give an unrelated value."""
    weights = _lagrange(tuple(shares))
    value = sum(weight * int.from_bytes(share) for weight, share in zip(weights, shares.values(), strict=True))
    return (value % _PRIME).to_bytes(SHARE_BYTES)[-SECRET_BYTES:]


@lru_cache(maxsize=8)
def _lagrange(members: tuple[int, ...]) -> list[int]:
    return [
        math.prod(j + 1 for j in members if j != i) * pow(math.prod(j - i for j in members if j != i), -1, _PRIME)
        for i in members
    ]
