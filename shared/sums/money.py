"""The money in frauds, and how much of it alerts would catch."""

import math

import numpy as np

from shared.sums.release import MAX_ROWS, Declared, Release
from shared.sums.scores import FINE_BINS, risk_bins

MAX_AMOUNT = 2.0**54
"""Larger amounts count as this much: about 1.8e16."""

# Totals at three cuts leave, never amounts by risk bin, where a lone fraud's amount would show.
# No one fixed point holds both cents and the largest sums, so a total travels in two halves.
_HALF = 2.0**36
MONEY = Release(
    "money",
    {
        "high": Declared((3,), sensitivity=math.inf, limit=MAX_AMOUNT * MAX_ROWS / _HALF),
        "low": Declared((3,), sensitivity=math.inf, limit=_HALF),
    },
    budget_share=0.01,
    part="test",
)


def fraud_money(risks: np.ndarray, labels: np.ndarray, amounts: np.ndarray, cuts: list[int]) -> np.ndarray:
    """The money in frauds at or above each cut. A refund counts by its size."""
    fraud = labels == 1
    bins, sizes = (
        risk_bins(risks[fraud], FINE_BINS),
        np.abs(np.nan_to_num(amounts[fraud])).clip(max=MAX_AMOUNT),
    )
    return np.array([sizes[bins >= cut].sum() for cut in cuts])


def rounded(totals: np.ndarray) -> np.ndarray:
    """To three digits, since a total may be a single fraud's amount."""
    return np.array([float(f"{total:.3g}") for total in totals])


def in_halves(totals: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip(("high", "low"), np.divmod(totals, _HALF), strict=True))


def from_halves(halves: dict[str, np.ndarray]) -> np.ndarray:
    return halves["high"] * _HALF + halves["low"]
