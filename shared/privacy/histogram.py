"""Histograms of risks for private runs: few bins, so that each holds enough frauds to show through the noise."""

import numpy as np

from shared.sums.scores import FINE_BINS, RiskHistogram, risk_at

_EDGES = np.array([-20, -10, -8, -6, -5, -4, -2, 0, 16], float)
BINS = len(_EDGES) - 1


def private_counts(risks: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Every row lands in exactly one cell, whatever its risk."""
    cells = (labels == 1) * BINS + np.digitize(np.nan_to_num(risks), _EDGES[1:-1])
    return np.bincount(cells, minlength=2 * BINS).reshape(2, BINS)


def spread_out(counts: np.ndarray) -> RiskHistogram:
    """A fine histogram, with each bin's rows spread evenly over its width."""
    fine = risk_at(np.arange(FINE_BINS + 1), FINE_BINS)
    return RiskHistogram(np.array([np.diff(np.interp(fine, _EDGES, np.append(0, row.cumsum()))) for row in counts]))
