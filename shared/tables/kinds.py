"""What a column holds, judged by its values, for columns that the contract does not describe."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shared.tables.ambiguity import Readings
from shared.tables.cells import PLACEHOLDERS, Column, mask, without
from shared.tables.codes import has_leading_zeros
from shared.tables.dates import date_readings, plain_dates
from shared.tables.numbers import number_readings, plain_numbers

SAMPLE_ROWS = 1_000
_PROSE_BYTES = 100


def column_kind(column: Column) -> Literal["numeric", "categorical", "dates", "text", "ignore"]:
    """The contract's list for this column. A few stray cells are an error, not a reason to change it."""
    sample = sample_of(column)
    if not len(sample.values):
        return "ignore"
    if column.is_date or _are_compact_dates(sample):
        return "dates"
    if not column.is_text:
        return "numeric"
    remedy = f"Fix it, or use --set categorical={column.name} or --ignore {column.name}."
    if _mostly(number_readings(sample)):
        # Yes and no are read as numbers on request only: a later file may add a third answer.
        if has_leading_zeros(column) or _mostly_yes_or_no(sample):
            return "categorical"
        if plain_numbers(column) is None and (strays := number_readings(column).unreadable).any():
            raise column.fault(strays, f"is not a number, though most of the column is.\n{remedy}")
        return "numeric"
    if _mostly(date_readings(sample)):
        if plain_dates(column) is None and (strays := date_readings(column).unreadable).any():
            raise column.fault(strays, f"is not a date, though most of the column is.\n{remedy}")
        return "dates"
    return "text" if _is_prose(sample) else "categorical"


def _is_prose(sample: Column) -> bool:
    """Long, and rarely the same twice."""
    varied = 2 * pc.count_distinct(sample.values).as_py() > len(sample.values)
    return varied and pc.mean(pc.binary_length(sample.values)).as_py() > _PROSE_BYTES


def time_kind(column: Column) -> Literal["date", "number"]:
    sample = sample_of(column)
    if column.is_date or _are_compact_dates(sample):
        return "date"
    return "number" if not column.is_text or _mostly(number_readings(sample)) else "date"


def sample_of(column: Column) -> Column:
    """Cells that are not missing, from the whole length of the column."""
    values = column.values.drop_null()
    if pa.types.is_floating(values.type):
        values = values.filter(pc.invert(pc.is_nan(values)))
    sample = _spread(values)
    if column.is_text and without(sample, PLACEHOLDERS).null_count:
        sample = _spread(without(values, PLACEHOLDERS).drop_null())
    return replace(column, values=sample, typed=None)


def _spread(values: pa.Array) -> pa.Array:
    return values.take(np.linspace(0, len(values) - 1, min(len(values), SAMPLE_ROWS)).astype(int))


def _mostly(readings: Readings) -> bool:
    return bool(2 * readings.unreadable.sum() <= readings.present.sum())


def _mostly_yes_or_no(sample: Column) -> bool:
    return bool(mask(pc.match_substring_regex(sample.values, "(?i)^(yes|no)$")).mean() > 0.5)


def _are_compact_dates(sample: Column) -> bool:
    """Taken as a number, 20240331 would put 70 units between March and April."""
    text = sample.values.cast(pa.large_string())
    if not pc.all(pc.match_substring_regex(text, r"^(19|20)\d{6}(\d{6})?(\.0)?$")).as_py():
        return False
    readings = date_readings(sample)
    # Ordinary numbers of this size are valid dates one time in 27, so a large share is no accident.
    return bool(readings.unreadable.mean() <= 0.1)
