"""From risks to probabilities and alerts, fitted on the summed validation histogram."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from shared.study.settings import Evaluation
from shared.sums.scores import FINE_BINS, RiskHistogram, risk_at, sigmoid

_WORTHWHILE_F1 = 0.02
_MIN_SLOPE = 1e-3  # a slope above zero keeps the ranking


@dataclass(frozen=True)
class Calibration:
    slope: float
    intercept: float
    cut: int
    """The lowest bin of the fine histogram that raises an alert."""

    @classmethod
    def fit(cls, validation: RiskHistogram, settings: Evaluation) -> Self:
        if not validation.rows:
            return cls(1.0, 0.0, validation.bins // 2)
        cut = validation.budget_cut(settings.alert_budget)
        if settings.threshold == "f1" and validation.frauds:
            best = validation.best_f1_cut()
            # A model that is hardly better than alerting on everything would do just that.
            if (validation.at(best)["f1"] or 0) > (validation.at(0)["f1"] or 0) + _WORTHWHILE_F1:
                cut = best
        return cls(*_platt(validation), cut)

    def centred(self) -> Self:
        """With no known frauds a score is no probability. It only ranks, and passes 0.5 at the threshold."""
        return type(self)(1.0, -float(risk_at(self.cut, FINE_BINS)), self.cut)

    def logits(self, risks: np.ndarray) -> np.ndarray:
        return self.slope * risks.astype(np.float64) + self.intercept

    def probabilities(self, risks: np.ndarray) -> np.ndarray:
        return sigmoid(self.logits(risks))

    def reliability(self, histogram: RiskHistogram) -> list[dict[str, float]]:
        """Predicted against observed fraud rates, in bands of probability."""
        predicted = self.probabilities(risk_at(np.arange(histogram.bins) + 0.5, histogram.bins))
        band = np.digitize(predicted, [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 0.6, 0.9])
        rows = histogram.counts.sum(axis=0)
        sums = (np.bincount(band, weights) for weights in (rows, rows * predicted, histogram.counts[1]))
        return [
            {"rows": count, "predicted": expected / count, "observed": frauds / count}
            for count, expected, frauds in zip(*(column.tolist() for column in sums), strict=True)
            if count > 0
        ]


def _platt(histogram: RiskHistogram) -> tuple[float, float]:
    """Logistic regression on the bins, with Platt's softened labels and a weak pull towards slope 1.

    Those two keep the fit finite with no frauds, or with classes that do not overlap.
    """
    used = np.flatnonzero(histogram.counts.any(axis=0))
    normal, fraud = histogram.counts[:, used]
    rows = normal + fraud
    expected = fraud * (fraud.sum() + 1) / (fraud.sum() + 2) + normal / (normal.sum() + 2)
    design = np.column_stack([risk_at(used + 0.5, histogram.bins), np.ones(len(used))])
    start, pull = np.array([1.0, 0.0]), np.array([1.0, 1e-3])

    def loss(line: np.ndarray) -> float:
        logits = design @ line
        return rows @ np.logaddexp(0, logits) - expected @ logits + pull @ (line - start) ** 2 / 2

    # Newton's method by hand: importing scipy.optimize for two unknowns would cost every run 0.4 s.
    line = start
    for _ in range(100):
        p = sigmoid(design @ line)
        gradient = design.T @ (rows * p - expected) + pull * (line - start)
        step = np.linalg.solve(design.T * (rows * p * (1 - p)) @ design + np.diag(pull), gradient)
        while np.abs(step).max() > 1e-9 and loss(line - step) > loss(line):
            step /= 2
        line = line - step
        if np.abs(step).max() <= 1e-9:
            break
    if line[0] < _MIN_SLOPE:  # no better than chance: give every row about the base rate
        return _MIN_SLOPE, float(np.log(expected.sum() / (rows - expected).sum()))
    return float(line[0]), float(line[1])
