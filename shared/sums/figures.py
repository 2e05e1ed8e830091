"""The one evaluation: a model's figures on test rows, for the consortium and for baselines alike."""

from collections.abc import Callable
from typing import Any

import numpy as np

from shared.study.settings import Study
from shared.sums.calibration import Calibration
from shared.sums.release import Arrays
from shared.sums.scores import RiskHistogram

Figures = dict[str, Any]


def figures_of(
    test: RiskHistogram, calibration: Calibration, study: Study, money_at: Callable[[list[int]], np.ndarray] | None
) -> Figures:
    """`money_at` gives the money in frauds at or above each of three cuts."""
    budget_cut = test.budget_cut(study.evaluation.alert_budget)
    at_budget = test.at(budget_cut)
    money, by_alerts, by_budget = (
        money_at([0, calibration.cut, budget_cut]).round(2).tolist() if money_at and study.data.amount else [None] * 3
    )
    return {
        "average_precision": test.average_precision(),
        "roc_auc": test.roc_auc(),
        **test.at(calibration.cut),
        "money_caught": by_alerts,
        "budget_alerts": at_budget["alerts"],
        "budget_frauds_caught": at_budget["frauds_caught"],
        "budget_recall": at_budget["recall"],
        "budget_money_caught": by_budget,
        "budget_money_share": by_budget / money if money else None,
        "test_rows": round(test.rows),
        "test_frauds": round(test.frauds),
        "test_fraud_money": money,
    }


def as_figures(concluded: Arrays) -> Figures:
    return {name: None if np.isnan(value) else float(value) for name, value in concluded.items()}
