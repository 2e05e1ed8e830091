"""A block of a file must be read as the whole file would be, though it may not itself show how `1,234` is meant.

So the few rows that show each column's decimal mark or day order go along with every block.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from shared.study.contract import Contract
from shared.tables.cells import Column, Table, mask
from shared.tables.dates import date_readings, plain_dates
from shared.tables.numbers import number_readings
from shared.tables.spelling import spelt_alike

_TRIED_FIRST = 50


def witnesses(blocks: Iterable[pd.DataFrame], contract: Contract) -> pd.DataFrame:
    """The file's first row, and for each column the first that can be read only one way."""
    open_ = {name: dates for dates in (False, True) for name in spelt_alike(contract, dates=dates)}
    found: list[pd.DataFrame] = []
    for block in blocks:
        table, rows = Table(block), [0] * (not found)
        for name, dates in list(open_.items()):
            column = table[name]
            # A typed column has no spelling, and a file does not change from ISO dates to others unnoticed.
            if not column.is_text or (
                dates and column.values.null_count < len(block) and plain_dates(column) is not None
            ):
                del open_[name]
            elif (row := _first_telling(column, dates=dates)) is not None:
                rows.append(row)
                del open_[name]
        found.append(block.iloc[sorted(set(rows))])
        if not open_:
            break
    return pd.concat(found)


def _first_telling(column: Column, *, dates: bool) -> int | None:
    marked = np.flatnonzero(mask(column.values.is_valid() if dates else pc.invert(pc.utf8_is_digit(column.values))))
    for rows in (marked[:_TRIED_FIRST], marked[_TRIED_FIRST:]):
        readings = (date_readings if dates else number_readings)(
            replace(column, values=column.values.take(rows), typed=None)
        )
        if (telling := np.isnan(readings.first) != np.isnan(readings.second)).any():
            return int(rows[telling.argmax()])
    return None
