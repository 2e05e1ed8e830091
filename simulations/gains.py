"""Does a bank gain by joining? Two models are compared on the same test rows, with a paired bootstrap."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

_RESAMPLES, _AT_A_TIME = 400, 50
MIN_FRAUD_GROUPS = 5
"""With frauds on fewer cards than this, a bootstrap's interval is far too narrow, and none is given."""


@dataclass(frozen=True)
class Gain:
    """Average precision of two models, and the 95% interval of the first less the second."""

    first: float
    second: float
    interval: tuple[float, float] | None

    @property
    def verdict(self) -> str:
        if self.interval is None:
            return "too few cases to tell"
        low, high = self.interval
        return "gains" if low > 0 else "loses" if high < 0 else "within noise"

    def as_metrics(self) -> dict[str, object]:
        return {"gain": self.first - self.second, "interval": self.interval, "verdict": self.verdict}


def paired_gain(
    first: np.ndarray, second: np.ndarray, labels: np.ndarray, groups: np.ndarray, rng: np.random.Generator
) -> Gain | None:
    """Whole `groups` are resampled, since one card's frauds are caught or missed together. None with no frauds."""
    fraud = labels == 1
    if not fraud.any():
        return None
    groups = np.unique(groups, return_inverse=True)[1]
    tallies = sparse.hstack([_tally(risks, fraud, groups) for risks in (first, second)], format="csr")
    boundary = 2 * len(np.unique(first[fraud]))
    # Groups that tally alike are one kind, and a sum of Poisson weights is Poisson: one draw serves a kind.
    fingerprints = tallies @ rng.random(tallies.shape[1])
    _, examples, sizes = np.unique(fingerprints, return_index=True, return_counts=True)
    kinds = tallies[examples].T

    def precisions(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        counts = kinds @ weights
        return _average_precision(counts[:boundary]), _average_precision(counts[boundary:])

    whole = [float(each[0]) for each in precisions(sizes[:, None])]
    if len(np.unique(groups[fraud])) < MIN_FRAUD_GROUPS:
        return Gain(whole[0], whole[1], None)
    draws = (rng.poisson(sizes[:, None], (len(sizes), _AT_A_TIME)) for _ in range(_RESAMPLES // _AT_A_TIME))
    differences = np.concatenate([np.subtract(*precisions(weights)) for weights in draws])
    low, high = np.nanquantile(differences, [0.025, 0.975])
    return Gain(whole[0], whole[1], (float(low), float(high)))


def _tally(risks: np.ndarray, fraud: np.ndarray, groups: np.ndarray) -> sparse.csr_array:
    """For each group, its normal rows and frauds at each step down the frauds' risks: all that precision needs."""
    steps = np.unique(risks[fraud])
    step = len(steps) - np.searchsorted(steps, risks, side="right")
    counted = step < len(steps)  # rows below every fraud never matter
    cells = (groups[counted], 2 * step[counted] + fraud[counted])
    return sparse.csr_array((np.ones(counted.sum()), cells), shape=(groups.max() + 1, 2 * len(steps)))


def _average_precision(counts: np.ndarray) -> np.ndarray:
    """From counts of shape (2 x steps, resamples). NaN for a resample with no frauds."""
    normal, fraud = counts[0::2], counts[1::2]
    precision = fraud.cumsum(axis=0) / np.maximum((normal + fraud).cumsum(axis=0), 1)
    return (fraud * precision).sum(axis=0) / np.where(fraud.any(axis=0), fraud.sum(axis=0), np.nan)
