"""From the shortlist to the kept ratios, and on to their layout. Each step narrows the fact `ratios`."""

from collections.abc import Callable

import numpy as np

from shared.detectors.interface import FRAUD_ODDS
from shared.features.scaling import MAX_STANDARD
from shared.features.statements.encoding import StatementEncoding
from shared.features.statements.profiling import LineItems, Moments, Ranges, Ranks, best, screened
from shared.seeds import stream
from shared.sums.release import Arrays, Declared, Release, bounded_sum
from shared.sums.scores import sigmoid
from shared.sums.survey import Survey

Arranging = Callable[[np.ndarray, np.random.Generator], np.ndarray]
"""From the size of each pair's correlation, the fact `layout`."""

_TREES = {"objective": "binary:logistic", "eta": 0.05, "subsample": 0.8, "colsample_bytree": 0.8, "nthread": 1}
_RIDGE, _DROPPED_SHARE = 10.0, 0.05


def statement_surveys(encoding: StatementEncoding, arranging: Arranging) -> list[Survey[Arrays]]:
    kept, size = encoding.kept, encoding.pool.size
    shortlist, finalists = min(size, 3 * kept), min(size, 3 * kept // 2)
    surveys: list[Survey[Arrays]] = [LineItems(encoding), Ranges(encoding), Moments(encoding, shortlist)]
    if finalists < shortlist:
        surveys.append(Gains(encoding, shortlist, finalists))
    if kept < finalists:  # two of Newton's steps to fit, and two that also eliminate
        sizes = (finalists, finalists, finalists, (finalists + kept) // 2, kept)
        surveys += [Elimination(encoding, step, *sizes[step : step + 2]) for step in range(len(sizes) - 1)]
    return [*surveys, Correlations(encoding, arranging), *[Ranks(encoding)] * encoding.ranked]


def _screened_rows(encoding: StatementEncoding, samples: Arrays, facts: Arrays) -> tuple[np.ndarray, np.ndarray]:
    rows = screened(samples)
    return encoding.standard_ratios({"books": samples["books"][rows, -2:]}, facts, facts["ratios"]), samples["label"][
        rows
    ]


class Gains(Survey[Arrays]):
    """Each institution grows its own trees. Their gains count by its frauds."""

    def __init__(self, encoding: StatementEncoding, before: int, after: int) -> None:
        self._encoding, self._after = encoding, after
        self.release = Release("gains", {"gains": Declared((before,), sensitivity=np.inf)}, budget_share=0.05)

    def answer(self, subject: Arrays, facts: Arrays) -> Arrays:
        import xgboost

        (values, labels), study = _screened_rows(self._encoding, subject, facts), self._encoding.study
        gains, frauds = np.zeros(values.shape[1]), float(labels.sum())
        if 0 < frauds < len(labels):
            trees, depth = (500, 6) if study.detector.preset == "paper" else (60, 3)
            settings = _TREES | {"max_depth": depth, "scale_pos_weight": len(labels) / frauds - 1, "seed": study.seed}
            booster = xgboost.train(settings, xgboost.QuantileDMatrix(values, labels, nthread=1, max_bin=256), trees)
            for name, gain in booster.get_score(importance_type="total_gain").items():
                gains[int(name[1:])] = gain
        return {"gains": frauds * gains / max(gains.sum(), 1e-12)}

    def conclude(self, total: Arrays, facts: Arrays) -> Arrays:
        ties = 1e-6 * np.abs(facts["correlation"][facts["ratios"]])
        return {"ratios": best(total["gains"] + ties, facts["ratios"], self._after)}


class Elimination(Survey[Arrays]):
    """One Newton step of a class-balanced logistic regression on everyone's rows. It drops the weakest ratios."""

    def __init__(self, encoding: StatementEncoding, step: int, before: int, after: int) -> None:
        self._encoding, self._after, size = encoding, after, before + 1
        arrays = {
            "gradient": bounded_sum((size,), each=MAX_STANDARD, sensitivity=np.inf),
            "curvature": bounded_sum((size, size), each=MAX_STANDARD**2, sensitivity=np.inf),
        }
        self.release = Release(f"elimination {step + 1}", arrays, budget_share=0.05)

    def answer(self, subject: Arrays, facts: Arrays) -> Arrays:
        values, labels = _screened_rows(self._encoding, subject, facts)
        design, odds = np.column_stack([np.nan_to_num(values), np.ones(len(values))]), facts[FRAUD_ODDS].item()
        chance, weight = sigmoid(design @ self._line(facts)), np.where(labels == 1, min(1, 1 / odds), min(1, odds))
        return {
            "gradient": (weight * (chance - labels)) @ design,
            "curvature": design.T * (weight * chance * (1 - chance)) @ design,
        }

    def conclude(self, total: Arrays, facts: Arrays) -> Arrays:
        ratios, line = facts["ratios"], self._line(facts)
        pull = total["curvature"] @ line - total["gradient"]
        curvature = total["curvature"] + np.diag(np.append(np.full(len(ratios), _RIDGE), 1e-3))
        active = np.append(np.flatnonzero(ratios >= 0), len(ratios))  # the intercept is last
        while True:
            line = np.linalg.solve(curvature[np.ix_(active, active)], pull[active])
            if (surplus := len(active) - 1 - self._after) <= 0:
                break
            weakest = np.argsort(np.abs(line[:-1]), kind="stable")[
                : min(surplus, 1 + int(_DROPPED_SHARE * len(active)))
            ]
            active = np.delete(active, weakest)
        return {
            "ratios": np.pad(ratios[active[:-1]], (0, -surplus), constant_values=-1),
            "regression": np.concatenate([line[:-1], np.zeros(-surplus), line[-1:]]),
        }

    @staticmethod
    def _line(facts: Arrays) -> np.ndarray:
        return facts.get("regression", np.zeros(len(facts["ratios"]) + 1))


class Correlations(Survey[Arrays]):
    """Pearson's correlation of each pair of kept ratios, over the rows that have both."""

    def __init__(self, encoding: StatementEncoding, arranging: Arranging) -> None:
        self._encoding, self._arranging = encoding, arranging
        sums = bounded_sum((4, encoding.kept, encoding.kept), each=MAX_STANDARD**2, sensitivity=np.inf)
        self.release = Release("correlations", {"sums": sums}, budget_share=0.05)

    def answer(self, subject: Arrays, facts: Arrays) -> Arrays:
        values = self._encoding.standard_ratios({"books": subject["books"]}, facts, facts["ratios"]).astype(np.float64)
        present, values = 1.0 - np.isnan(values), np.nan_to_num(values)
        return {"sums": np.stack([present.T @ present, values.T @ present, (values**2).T @ present, values.T @ values])}

    def conclude(self, total: Arrays, facts: Arrays) -> Arrays:
        # Rounded, so that how the rows were dealt cannot tip a swap one way or the other.
        sizes = np.abs(pearson(total["sums"])).round(3)
        return {"layout": self._arranging(sizes, stream(self._encoding.study.seed, "layout"))}


def pearson(sums: np.ndarray) -> np.ndarray:
    rows, first, squares, products = sums
    variances = np.maximum(rows * squares - first**2, 0)
    spreads = np.sqrt(variances * variances.T)
    return np.clip((rows * products - first * first.T) / np.where(spreads > 1e-6 * rows**2, spreads, np.inf), -1, 1)
