"""One random stream for each purpose, so that no draw depends on what ran before it, or where."""

import hashlib

import numpy as np


def stream(seed: int, *purpose: object) -> np.random.Generator:
    digest = hashlib.sha256(repr((seed, *map(str, purpose))).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest))
