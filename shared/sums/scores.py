"""Quality figures from a histogram of risks. Histograms add up across banks; ratios are taken last.

A *risk* is a detector's raw output, roughly a log-odds. Calibration turns it into a probability.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from shared.sums.release import Declared

FINE_BINS = 32_768
"""Narrow enough that frauds rarely share a bin with a normal row, so figures match exact ones."""
COARSE_BINS = 2_048
"""For the histogram that travels with every round."""

# Bins are even in asinh(risk / _KNEE): narrow where decisions fall, with room for wild values.
_KNEE, _REACH = 8.0, 4.0


def declared_histogram(bins: int) -> Declared:
    return Declared((2, bins), sensitivity=1)


def risk_bins(risks: np.ndarray, bins: int) -> np.ndarray:
    position = (np.arcsinh(risks.astype(np.float64) / _KNEE) / _REACH + 1) / 2
    return np.clip(position * bins, 0, bins - 1).astype(np.intp)


def risk_at(position: np.ndarray | float, bins: int) -> np.ndarray:
    """The inverse of `risk_bins`: a whole position is a bin's lower edge."""
    return _KNEE * np.sinh((2 * np.asarray(position) / bins - 1) * _REACH)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole > 0 else None


@dataclass(frozen=True)
class RiskHistogram:
    """A figure that is undefined, such as recall with no frauds, is None."""

    counts: np.ndarray
    """Shape (2, bins): normal rows, then frauds, from the lowest risk to the highest."""

    @classmethod
    def of(cls, risks: np.ndarray, labels: np.ndarray, bins: int = FINE_BINS) -> Self:
        cells = labels.astype(np.intp) * bins + risk_bins(risks, bins)
        return cls(np.bincount(cells, minlength=2 * bins).reshape(2, bins).astype(np.float64))

    @property
    def bins(self) -> int:
        return self.counts.shape[1]

    @property
    def rows(self) -> float:
        return float(self.counts.sum())

    @property
    def frauds(self) -> float:
        return float(self.counts[1].sum())

    def alerted(self) -> np.ndarray:
        """Shape (2, bins + 1): the normal rows and the frauds at or above each cut."""
        return np.pad(self.counts[:, ::-1].cumsum(axis=1)[:, ::-1], ((0, 0), (0, 1)))

    def _precisions(self) -> np.ndarray:
        alerted = self.alerted()[:, :-1]
        return alerted[1] / np.maximum(alerted.sum(axis=0), 1e-12)

    def average_precision(self) -> float | None:
        return _ratio(self.counts[1] @ self._precisions(), self.frauds)

    def average_precision_error(self) -> float:
        """The standard error, taking average precision as a mean over frauds."""
        deviations = self._precisions() - (self.average_precision() or 0)
        return float(np.sqrt(self.counts[1] @ deviations**2) / max(self.frauds, 1))

    def roc_auc(self) -> float | None:
        normal, fraud = self.counts
        return _ratio(fraud @ (normal.cumsum() - normal / 2), fraud.sum() * normal.sum())

    def at(self, cut: int) -> dict[str, float | None]:
        """The figures when rows in bin `cut` and above are alerts."""
        false_alerts, caught = self.counts[:, cut:].sum(axis=1)
        return {
            "alerts": round(false_alerts + caught),
            "frauds_caught": round(caught),
            "precision": _ratio(caught, false_alerts + caught),
            "recall": _ratio(caught, self.frauds),
            "f1": _ratio(2 * caught, false_alerts + caught + self.frauds) if self.frauds else None,
            "false_positive_rate": _ratio(false_alerts, self.rows - self.frauds),
        }

    def budget_cut(self, share: float) -> int:
        """The lowest cut that alerts on no more than `share` of the rows."""
        return int(np.argmax(self.alerted().sum(axis=0) <= share * self.rows))

    def best_f1_cut(self) -> int:
        alerted = self.alerted()
        f1 = alerted[1] / (alerted.sum(axis=0) + self.frauds)
        # Cuts within one empty stretch tie. Its middle is safest for rows not yet seen.
        best = np.flatnonzero(f1 == f1.max())
        return int(best[len(best) // 2])

    def precision_recall_curve(self, points: int = 200) -> tuple[list[float], list[float]]:
        """Recall and precision at the cuts where recall changes, thinned to about `points`."""
        cuts = np.flatnonzero(self.counts[1] > 0)[::-1]
        cuts = cuts[np.unique(np.linspace(0, len(cuts) - 1, min(points, len(cuts))).round().astype(int))]
        return (self.alerted()[1, cuts] / max(self.frauds, 1)).tolist(), self._precisions()[cuts].tolist()
