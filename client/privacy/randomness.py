"""Noise and sampling from the operating system's secure generator. Nothing here can be seeded."""

import os

import numpy as np


def uniform(count: int) -> np.ndarray:
    """Strictly between 0 and 1."""
    return ((np.frombuffer(os.urandom(8 * count), np.uint64) >> np.uint64(12)) + 0.5) / 2.0**52


def gaussian(shape: tuple[int, ...]) -> np.ndarray:
    """Standard normal, by Box and Muller.

    Each value sums two draws, which fills the gaps that floating point leaves in one draw's tails.
    """
    radii, angles = uniform(4 * int(np.prod(shape))).reshape(2, 2, *shape)
    return (np.sqrt(-np.log(radii)) * np.cos(2 * np.pi * angles)).sum(axis=0)
