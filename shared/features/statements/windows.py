"""A firm's last few years, side by side. A year that was not reported stays empty: nothing is backfilled."""

import numpy as np
import pandas as pd

from shared.errors import InputError
from shared.study.contract import UNIT_SECONDS, Contract


def years_of(seconds: np.ndarray, contract: Contract) -> np.ndarray:
    if contract.time_kind == "date":
        return 1970 + seconds.astype("datetime64[s]").astype("datetime64[Y]").astype(np.int64)
    return np.floor(seconds / UNIT_SECONDS["year"] + 1e-6).astype(np.int64)


class FirmYears:
    """Finds a row by its firm and year. A row with no firm stands alone."""

    def __init__(self, table: pd.DataFrame, contract: Contract) -> None:
        assert contract.time is not None
        firm, rows = table[contract.entities[0]], np.arange(len(table))
        self.years = years_of(table[contract.time].to_numpy(), contract)
        self.firms = np.where(firm.isna(), -1 - rows, firm.cat.codes)
        self._index = pd.MultiIndex.from_arrays([self.firms, self.years])
        if self._index.has_duplicates:
            again = np.flatnonzero(self._index.duplicated())
            same = (self.firms == self.firms[again[0]]) & (self.years == self.years[again[0]])
            raise InputError(
                f"Rows {' and '.join(str(row + 1) for row in table.index[same][:5])} under the header are for the same "
                f"{firm.name} and year: {firm.iloc[again[0]]}, {self.years[again[0]]}."
                + f" {len(again):,} rows repeat a firm-year." * (len(again) > 1)
                + "\nKeep one annual statement for each firm and year."
            )

    def rows(self, wanted: np.ndarray, offsets: range) -> np.ndarray:
        """Shape (wanted, offsets): the same firm's row so many years on, or -1."""
        firms, years = np.broadcast_arrays(self.firms[wanted, None], self.years[wanted, None] + np.array(offsets))
        return self._index.get_indexer(pd.MultiIndex.from_arrays([firms.ravel(), years.ravel()])).reshape(firms.shape)

    def fraud_history(self, labels: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Shape (wanted, 2): whether a year next to this one is a fraud, and whether any earlier one is."""
        fraud = np.append(labels == 1, False)
        first = pd.Series(np.where(fraud[:-1], self.years, np.inf)).groupby(self.firms).transform("min").to_numpy()
        return np.column_stack([fraud[self.rows(wanted, range(-1, 2, 2))].any(axis=1), (first < self.years)[wanted]])


def gathered(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`values` at `rows`, and NaN for row -1."""
    return np.vstack([values, np.full((1, values.shape[1]), np.nan)], dtype=np.float32)[rows]
