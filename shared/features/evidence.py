"""Weight of evidence: how far each value of a feature moves the odds of fraud, over the whole consortium.

It hands a small network the sharp, one-feature effects that trees find easily, and tells it which
features are mostly noise.
"""

import numpy as np
import torch
from torch import Tensor

from shared.features.scaling import constant, count_cells
from shared.sums.release import Arrays, Declared

BINS = 256
_KNEE = 2.0
_ROW_QUANTILES = (0.001, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 0.999)
_FRAUD_QUANTILES = tuple(np.linspace(0.1, 0.9, 7))
_PRIOR_FRAUDS = 2.0  # pulls the evidence towards zero where few frauds are seen or expected
_VALUE_GAIN, _EVIDENCE_GAIN = 2.0, 0.4
_LEAST_RELEVANCE = 0.1  # a feature that says nothing alone may still matter with others


def positions(standard: Tensor) -> Tensor:
    """From 0 to `BINS - 1`, finest near the mean. Missing values get the extra bin."""
    position = (standard / (standard.abs() + _KNEE) + 1) * ((BINS - 1) / 2)
    return torch.where(position.isnan(), BINS, position)


def declare(features: int) -> dict[str, Declared]:
    return {"classes": Declared((2, features, BINS + 1), sensitivity=features**0.5)}


def class_counts(standard: Tensor, labels: Tensor) -> np.ndarray:
    counts = count_cells((positions(standard).round() + (BINS + 1) * labels[:, None]).numpy(), 2 * (BINS + 1))
    return counts.reshape(len(counts), 2, BINS + 1).swapaxes(0, 1)


def conclude(total: Arrays) -> Arrays:
    curves, information = zip(*map(_curve, *total["classes"]), strict=True)
    relevance = np.maximum(np.array(information) / max(*information, 1e-9), _LEAST_RELEVANCE)
    return {
        "evidence": _EVIDENCE_GAIN * np.array(curves, np.float32),
        "relevance": _VALUE_GAIN * relevance.astype(np.float32),
    }


def _curve(normal: np.ndarray, fraud: np.ndarray) -> tuple[np.ndarray, float]:
    """One feature's evidence in each bin, and its information value.

    The curve is straight between knots, which follow both the rows and the frauds.
    """
    bins = np.arange(BINS)
    knots = np.unique(np.append(_quantiles(normal + fraud, _ROW_QUANTILES), _quantiles(fraud, _FRAUD_QUANTILES)))
    tents = np.zeros((len(knots) + 1, BINS + 1))
    tents[:-1, :-1] = [np.interp(bins, knots, peak) for peak in np.eye(len(knots))]
    tents[-1, -1] = 1
    normals, frauds = tents @ normal / max(normal.sum(), 1), tents @ fraud / max(fraud.sum(), 1)
    prior = _PRIOR_FRAUDS / max(min(fraud.sum(), normal.sum()), 1)
    evidence = np.log((frauds + prior) / (normals + prior))
    return evidence @ tents, float((frauds - normals) @ evidence)


def _quantiles(counts: np.ndarray, shares: tuple[float, ...]) -> np.ndarray:
    cumulative = counts[:BINS].cumsum()
    return np.searchsorted(cumulative, np.multiply(shares, cumulative[-1]))


def on_curves(standard: Tensor, curves: np.ndarray) -> Tensor:
    """Each value on its feature's curve, interpolated so that a rounding error cannot make a score jump."""
    position = positions(standard)
    cells = position.int() + curves.shape[1] * torch.arange(len(curves), dtype=torch.int32)

    def at(table: np.ndarray) -> Tensor:
        return constant(table.ravel()).index_select(0, cells.flatten()).view_as(position)

    return at(curves) + (position - position.floor()) * at(np.diff(curves, append=np.float32(0)))
