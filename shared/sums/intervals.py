"""95% intervals for a model's test figures, by a Poisson bootstrap."""

import numpy as np

from shared.seeds import stream
from shared.sums.scores import FINE_BINS, RiskHistogram, risk_bins

Intervals = dict[str, tuple[float, float]]

_RESAMPLES, _FEWEST_CASES = 400, 5


def intervals_of_rows(risks: np.ndarray, labels: np.ndarray, groups: np.ndarray, cut: int, seed: int) -> Intervals:
    """Whole `groups` are resampled, since one card's or firm's frauds are caught or missed together."""
    numbers = np.unique(groups, return_inverse=True)[1]
    if len(np.unique(numbers[labels == 1])) < _FEWEST_CASES:
        return {}
    if len(labels) == numbers.max() + 1:
        return intervals_of_histogram(RiskHistogram.of(risks, labels), cut, seed)
    return _bootstrap(
        risk_bins(risks, FINE_BINS), labels.astype(np.intp), numbers, np.ones(numbers.max() + 1), cut, seed
    )


def intervals_of_histogram(test: RiskHistogram, cut: int, seed: int) -> Intervals:
    """A coordinator has only counts, so rows are resampled one by one."""
    labels, bins = test.counts.nonzero()
    return (
        _bootstrap(bins, labels, np.arange(len(bins)), test.counts[labels, bins], cut, seed)
        if test.frauds >= _FEWEST_CASES
        else {}
    )


def _bootstrap(
    bins: np.ndarray, labels: np.ndarray, groups: np.ndarray, sizes: np.ndarray, cut: int, seed: int
) -> Intervals:
    # Only the order against the frauds and the cut matters, so the bins between those are merged.
    edges = np.unique(np.concatenate([bins[labels == 1], bins[labels == 1] + 1, [0, cut]]))
    cells, rng = labels * len(edges) + np.searchsorted(edges, bins, side="right") - 1, stream(seed, "intervals")
    found: dict[str, list[float]] = {}
    for _ in range(_RESAMPLES):
        drawn = RiskHistogram(np.bincount(cells, rng.poisson(sizes)[groups], 2 * len(edges)).reshape(2, -1))
        figures = {"average_precision": drawn.average_precision(), "roc_auc": drawn.roc_auc()}
        figures |= {
            key: value
            for key, value in drawn.at(int(np.searchsorted(edges, cut))).items()
            if key in ("precision", "recall", "f1")
        }
        for key, value in figures.items():
            if value is not None:
                found.setdefault(key, []).append(value)
    return {key: tuple(np.quantile(values, [0.025, 0.975]).tolist()) for key, values in found.items()}
