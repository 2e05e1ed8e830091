"""How a ranking of firms does year by year, and on different kinds of fraud."""

import math

import numpy as np

from shared.sums.release import Arrays, Declared, Release
from shared.sums.scores import FINE_BINS, RiskHistogram, risk_bins
from shared.sums.survey import Survey

TOP_SHARE = 0.01
_YEARS, _BINS = 12, FINE_BINS // 2
KINDS = {"single_year": "Single-year frauds", "multi_year": "Multi-year frauds", "first_offenders": "First offenders"}


def top_of(histogram: RiskHistogram, share: float = TOP_SHARE) -> dict[str, float]:
    """Precision, recall and NDCG among the riskiest rows. Rows that tie share their frauds evenly."""
    count, (normal, fraud) = round(share * histogram.rows), histogram.counts[:, ::-1]
    if not (count and histogram.frauds):
        return dict.fromkeys(("precision", "recall", "ndcg"), math.nan)
    place = np.searchsorted((normal + fraud).cumsum(), np.arange(count), side="right")
    hits, discounts = fraud[place] / (normal + fraud)[place], 1 / np.log2(np.arange(count) + 2)
    return {
        "precision": hits.sum() / count,
        "recall": hits.sum() / histogram.frauds,
        "ndcg": hits @ discounts / discounts[: round(histogram.frauds)].sum(),
    }


class Yearly(Survey[Arrays]):
    """The first twelve test years, each by itself, and then three kinds of fraud against the normal rows."""

    def __init__(self, first_year: int) -> None:
        self._first = first_year
        counts = Declared((_YEARS + len(KINDS), 2, _BINS), sensitivity=2)
        self.release = Release("yearly", {"histograms": counts}, budget_share=0.05, part="test")

    def answer(self, subject: Arrays, facts: Arrays) -> Arrays:
        fraud, (next_to_fraud, after_fraud) = subject["label"] == 1, subject["fraud_history"].T
        groups = [subject["year"] == self._first + offset for offset in range(_YEARS)]
        groups += [~(fraud & next_to_fraud), ~fraud | next_to_fraud, ~after_fraud]
        cells = fraud * _BINS + risk_bins(subject["risk"], _BINS)
        return {
            "histograms": np.stack([np.bincount(cells[rows], minlength=2 * _BINS).reshape(2, -1) for rows in groups])
        }

    def conclude(self, total: Arrays, facts: Arrays) -> Arrays:
        histograms, figures = list(map(RiskHistogram, total["histograms"])), {}
        years = {
            self._first + offset: {"roc_auc": each.roc_auc() or math.nan} | top_of(each)
            for offset, each in enumerate(histograms[:_YEARS])
            if each.frauds
        }
        for key in ("roc_auc", "ndcg", "precision", "recall"):
            defined = [own[key] for own in years.values() if not math.isnan(own[key])]
            figures[f"yearly_{key}"] = np.mean(defined) if defined else math.nan
        for kind, each in zip(KINDS, histograms[_YEARS:], strict=True):
            figures |= {f"{kind}_roc_auc": each.roc_auc() or math.nan, f"{kind}_frauds": each.frauds}
        figures |= {f"year_{year}_{key}": value for year, own in years.items() for key, value in own.items()}
        return {name: np.array(value) for name, value in figures.items()}

    def tables(self, figures: dict[str, float | None]) -> dict[str, list[list[object]]]:
        if "yearly_roc_auc" not in figures:
            return {}
        keys = ("roc_auc", "precision", "recall", "ndcg")
        years = [name.split("_")[1] for name in figures if name.startswith("year_") and name.endswith("_ndcg")]
        rows: list[list[object]] = [[year, *(figures[f"year_{year}_{key}"] for key in keys)] for year in years]
        rows.append(["Mean", *(figures[f"yearly_{key}"] for key in keys)])
        kinds: list[list[object]] = [
            [title, round(figures[f"{kind}_frauds"] or 0), figures[f"{kind}_roc_auc"]] for kind, title in KINDS.items()
        ]
        return {
            "Year by year": [["Year", "AUROC", "Precision in top 1%", "Recall in top 1%", "NDCG in top 1%"], *rows],
            "Which frauds are found?": [["Kind", "Frauds", "AUROC"], *kinds],
        }
