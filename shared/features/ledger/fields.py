"""What is odd about an entry: by itself, and against its entity's other entries. No entry sees a later one."""

import re

import numpy as np
import pandas as pd

from shared.features.history import Columns
from shared.features.measures import SPREAD_FLOOR, signed_log
from shared.features.timeline import Timeline
from shared.study.contract import DAY, Contract

_REFERENCE = r"inv(oice)?[ _]?(n|id|$)|^ref|document|voucher[ _]?(n|id)"
_RECENT_DAYS, _FEWEST_EARLIER = 30, 3
_AN_INSTANT = 1e-3


def reference_column(contract: Contract) -> str | None:
    """The one that the study names, or else a category that is called an invoice or a reference."""
    return contract.invoice or next((name for name in contract.categorical if re.search(_REFERENCE, name, re.I)), None)


def own_fields(table: pd.DataFrame, contract: Contract) -> Columns:
    if not contract.amount:
        return
    name, amount = contract.amount, table[contract.amount].to_numpy()
    cents = np.rint(np.abs(amount) * 100)
    yield f"{name}: size", np.log1p(np.abs(amount))
    yield f"{name}: is negative", amount < 0
    yield f"{name}: round zeros", sum((cents > 0) & (cents % 10**zeros == 0) for zeros in (3, 4, 5)) + 0 * cents
    leading = np.floor(cents / 10 ** np.floor(np.log10(np.maximum(cents, 1)) - 1 + 1e-9)).clip(10, 99)
    yield f"{name}: leading digits", leading
    if contract.time_kind == "date":
        days = table[contract.time].to_numpy().astype("datetime64[s]").astype("datetime64[D]")
        left = ((days.astype("datetime64[M]") + 1) - days).astype(int)
        yield f"{contract.time}: is a weekend", (days.astype(int) + 3) % 7 >= 5  # the epoch was a Thursday
        yield f"{contract.time}: is a month's end", left <= 3


class Entity:
    """One entity column's rows in time order. Entries of one instant see each other only where all do alike."""

    def __init__(self, table: pd.DataFrame, contract: Contract, name: str | None, past: np.ndarray) -> None:
        """With no `name`, the whole table is one entity."""
        self._table, self._contract, self._past, self._prefix = table, contract, past, f"{name}: " if name else ""
        self._codes = table[name].cat.codes.to_numpy() if name else np.zeros(len(table), np.int8)
        self._time = table[contract.time].to_numpy() if contract.time else np.arange(len(table), dtype=float)
        self._recently = _RECENT_DAYS * DAY if contract.time_kind == "date" else np.inf
        self.timeline = self._timeline(self._codes)

    def _timeline(self, codes: np.ndarray) -> Timeline:
        return Timeline(codes, self._time, past=self._past, wanted=np.arange(len(codes)))

    def against_usual(self, columns: list[str]) -> Columns:
        """In robust spreads from the median, so that a long run of anomalies does not become what is usual."""
        line = self.timeline
        for name in columns:
            values, floor = self._table[name].to_numpy(), 0.0
            if name == self._contract.amount:
                values, floor = signed_log(values), SPREAD_FLOOR
            gap = values - line.so_far(values, "median", _FEWEST_EARLIER)
            # The mean steps in where most values are equal.
            spread = np.fmax(1.5 * line.so_far(np.abs(gap), "median"), 0.6 * line.so_far(np.abs(gap), "mean"))
            spread = np.nan_to_num(spread, nan=floor * 5) + floor
            yield (
                f"{self._prefix}{name} against usual, in spreads",
                gap / np.where(spread > 0, spread, np.abs(gap) / 3 + 1e-30),
            )

    def repeats(self) -> Columns:
        contract, table, reference = self._contract, self._table, reference_column(self._contract)
        if contract.amount:
            amount = table[contract.amount]
            same = self._others([amount], self._recently)
            yield f"{self._prefix}recent repeats of the amount", np.log1p(same)
            yield f"{self._prefix}reverses a recent entry", self._others([amount.abs()], self._recently) > same
        if reference:
            again = [table[reference], *([table[contract.amount]] if contract.amount else [])]
            yield (
                f"{self._prefix}repeats {reference}" + " and amount" * (len(again) > 1),
                self._others(again, np.inf) > 0,
            )
        if contract.amount and contract.time_kind == "date":
            line, sizes = self.timeline, table[contract.amount].abs().to_numpy()
            start, end = line.before(DAY, inclusive=False), line.before(-_AN_INSTANT)
            total = np.log1p(np.maximum(line.running(sizes).between(start, end), sizes))
            yield f"{self._prefix}entries within a day", np.log1p(np.maximum(end - start - 1, 0))
            yield (
                f"{self._prefix}a day's total as times the usual",
                total - line.so_far(total, "median", _FEWEST_EARLIER),
            )

    def pairs(self, others: list[str]) -> Columns:
        """How surprising each other column's value is, beside this entity's earlier entries."""
        earlier = self.timeline.now - self.timeline.first
        for name in others:
            line = self._timeline(self._keys([self._table[name]]))
            yield f"{self._prefix}rarity of this {name}", np.log((earlier + 1) / (line.now - line.first + 1))

    def _keys(self, columns: list[pd.Series]) -> np.ndarray:
        """The same for rows that agree in the entity and the columns, and -1 where any is missing."""
        keys = pd.DataFrame(
            dict(enumerate([np.where(self._codes >= 0, self._codes, np.nan), *(each.array for each in columns)]))
        )
        return keys.groupby(list(keys), observed=True, sort=False).ngroup().fillna(-1).to_numpy(np.int64)

    def _others(self, columns: list[pd.Series], seconds: float) -> np.ndarray:
        line = self._timeline(keys := self._keys(columns))
        return line.before(-_AN_INSTANT) - line.before(seconds) - (self._past & (keys >= 0))
