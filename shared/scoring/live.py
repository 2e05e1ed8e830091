"""An institution's rows in memory, so that a new row is scored with its entities' history and then joins it."""

from collections import defaultdict
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from shared.progress import Progress
from shared.sums.release import Arrays

if TYPE_CHECKING:
    from shared.model import Model


class LiveHistory:
    def __init__(self, model: "Model") -> None:
        self._model, self._contract = model, model.study.data
        self._columns: Arrays = {}
        self._rows_of = {entity: defaultdict[str, list[int]](list) for entity in self._contract.entities}
        self.rows = 0

    def score(self, table: pd.DataFrame) -> pd.DataFrame:
        """The scores of conformed rows, as if they were at the end of a file of the history."""
        whole, model = table, self._model.in_use(Progress())  # a table of signals can go while we serve
        if len(related := self._related(table)):
            columns = {
                name: np.concatenate([held[related], table[name].to_numpy()]) for name, held in self._columns.items()
            }
            whole = pd.DataFrame(
                columns | {name: pd.Categorical(columns[name]) for name in self._contract.coded}, copy=False
            )
            if len(restated := np.flatnonzero(model.detector.restated(whole)[: len(related)])):
                whole = whole.drop(index=restated)
        wanted = np.arange(len(whole) - len(table), len(whole))
        return model.scores(model.detector.samples(whole, past=np.ones(len(whole), bool), wanted=wanted))

    def add(self, table: pd.DataFrame) -> None:
        if not self._rows_of:
            return
        end = self.rows + len(table)
        for name in table:
            values = table[name].to_numpy()
            held = self._columns.get(name, values[:0])
            if len(held) < end:  # doubling keeps the cost of a row constant
                held = self._columns[name] = np.concatenate([held, np.empty(max(end, len(held)), held.dtype)])
            held[self.rows : end] = values
        for entity, rows_of in self._rows_of.items():
            for row, value in enumerate(table[entity].tolist(), start=self.rows):
                if isinstance(value, str):
                    rows_of[value].append(row)
        self.rows = end

    def update(self, table: pd.DataFrame) -> int:
        """Rows that are already held get their labels, and the rest are added. Returns how many were held."""
        related, label, keys = self._related(table), self._contract.label, list(self._contract.inputs)
        if not len(related):
            self.add(table)
            return 0
        held = pd.DataFrame({name: self._columns[name][related] for name in keys})
        ours, theirs = (
            pd.util.hash_pandas_object(each.astype(object), index=False).to_numpy() for each in (held, table[keys])
        )
        if label:
            labels = (
                pd.Series(table[label].to_numpy(), theirs).dropna().groupby(level=0).last().reindex(ours).to_numpy()
            )
            self._columns[label][related[~np.isnan(labels)]] = labels[~np.isnan(labels)]
        known = np.isin(theirs, ours)
        self.add(table[~known])
        return int(known.sum())

    def _related(self, table: pd.DataFrame) -> np.ndarray:
        found = (
            rows_of.get(value, ()) for entity, rows_of in self._rows_of.items() for value in table[entity].unique()
        )
        return np.unique(np.fromiter(chain.from_iterable(found), np.intp))
