"""What in a table would spoil a run without causing any error."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import pdtr

from shared.study.contract import Contract
from shared.tables.times import spell

_FEWEST_FRAUDS, _NORMAL_ROWS = 10, 50_000
_TELLING_AUC, _TELLING_SHARE, _TELLING_ODDS, _FEW_VALUES = 0.99, 0.6, 50, 20
_RECENT_SHARE = 0.1


@dataclass(frozen=True)
class Suspicion:
    text: str
    column: str | None = None
    """The column to ignore, if that is the remedy."""


def suspicions(table: pd.DataFrame, contract: Contract) -> list[Suspicion]:
    """`table` conforms to the contract."""
    labels = table[contract.label].to_numpy() if contract.label else np.full(len(table), np.nan)
    found = [*_row_numbers(table, contract), *_duplicates(table)]
    if min((labels == 1).sum(), (labels == 0).sum()) >= _FEWEST_FRAUDS:
        found = [*_leaks(table, contract, labels), *found, *_recent_labels(table, contract, labels)]
    return found


def _leaks(table: pd.DataFrame, contract: Contract, labels: np.ndarray) -> Iterator[Suspicion]:
    rng = np.random.default_rng(0)
    rows = np.concatenate([rng.permutation(np.flatnonzero(labels == label))[:_NORMAL_ROWS] for label in (0, 1)])
    fraud = labels[rows] == 1
    for name in (*contract.numeric, *contract.categorical, *contract.dates, *contract.text):
        values = table[name].iloc[rows]
        if how := _how_it_tells(values.mask(values == "") if name in contract.text else values, fraud):
            yield Suspicion(
                f"{name!r} may give the label away: {how}. If it is filled in later, add --ignore {name}.", name
            )


def _how_it_tells(values: pd.Series, fraud: np.ndarray) -> str | None:
    groups = {"it is empty": values.isna().to_numpy()}
    if values.nunique() <= _FEW_VALUES:
        groups |= {
            f"it is {value:g}" if isinstance(value, float) else f"it is {value!r}": (values == value).to_numpy()
            for value in values.dropna().unique()
        }
    groups |= {said.replace("it is", "it is not", 1): ~rows for said, rows in groups.items()}
    for said, rows in groups.items():
        of_frauds, of_normal = rows[fraud].mean(), rows[~fraud].mean()
        odds = (
            (of_frauds + 0.5 / fraud.sum())
            * (1 - of_normal)
            / ((1 - of_frauds + 0.5 / fraud.sum()) * (of_normal + 1e-9))
        )
        if of_frauds >= _TELLING_SHARE and odds >= _TELLING_ODDS and of_normal < 0.25:
            return f"{said} for {of_frauds:.0%} of frauds, and for {of_normal:.1%} of other rows"
    known = values.notna().to_numpy()
    if values.dtype.kind == "f" and min((known & fraud).sum(), (known & ~fraud).sum()) >= _FEWEST_FRAUDS:
        ranks, fraud = values[known].rank().to_numpy(), fraud[known]
        auc = (ranks[fraud].mean() - (fraud.sum() + 1) / 2) / (~fraud).sum()
        if max(auc, 1 - auc) >= _TELLING_AUC:
            return f"by itself it has an AUROC of {max(auc, 1 - auc):.3f}"
    return None


def _row_numbers(table: pd.DataFrame, contract: Contract) -> Iterator[Suspicion]:
    for name in contract.numeric:
        values = table[name].iloc[:100_000]
        if name == contract.amount or len(values) <= 100 or not ((values % 1 == 0).all() and values.is_unique):
            continue
        # Large sums of money are all different too, but are neither in order nor close together.
        if values.is_monotonic_increasing or values.is_monotonic_decreasing or np.ptp(values) < 10 * len(table):
            yield Suspicion(
                f"{name!r} looks like a row number, which can give labels away. If so, add --ignore {name}.", name
            )


def _duplicates(table: pd.DataFrame) -> Iterator[Suspicion]:
    again = pd.util.hash_pandas_object(table, index=False).duplicated().to_numpy()
    if again.any():
        yield Suspicion(
            f"{again.sum():,} rows repeat an earlier one in every column that is used, the first of them row "
            f"{again.argmax() + 1:,} under the header. If they were exported twice, remove them."
        )


def _recent_labels(table: pd.DataFrame, contract: Contract, labels: np.ndarray) -> Iterator[Suspicion]:
    if not contract.time:
        return
    times, labels = table[contract.time].to_numpy()[~np.isnan(labels)], labels[~np.isnan(labels)]
    start = np.quantile(times, 1 - _RECENT_SHARE, method="higher")
    if (times < start).any():
        before, late = labels[times < start].mean(), labels[times >= start]
        if late.mean() < before / 2 and pdtr(late.sum(), before * len(late)) < 0.001:
            yield Suspicion(
                f"The latest labels may not be final: from {spell(start, contract)} on, {late.mean():.2%} of rows are "
                f"frauds, against {before:.2%} before. To leave them out, --set test-until to that time."
            )
