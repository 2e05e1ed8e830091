"""Single values of the time column, as typed in `--test-from` and shown in reports."""

import math
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa

from shared.errors import InputError
from shared.study.contract import UNIT_SECONDS, Contract
from shared.tables.cells import Column
from shared.tables.dates import read_dates


def moment(value: str, contract: Contract) -> float:
    """A value of the time column, in the seconds that `conform` gives."""
    value = value.strip()
    try:
        number = float(value)
    except ValueError:
        number = math.nan
    if contract.time_kind != "date" and math.isfinite(number):
        return number * UNIT_SECONDS[contract.time_unit]
    if contract.time_kind == "number":
        raise InputError(
            f"{value!r} is not a plain number, and the time column {contract.time!r} holds numbers. "
            "Give one of its values, such as 86400 or 2.5."
        )
    column = Column(contract.time or "", pa.array([value], pa.large_string()))
    [seconds] = read_dates(column, contract.day_first, remedy="Write the time that way.")
    if math.isnan(seconds):
        raise InputError(f"{value!r} is not a date. Write it as 2024-03-31 or 2024-03-31 14:05:00.")
    return float(seconds)


def spell(seconds: float, contract: Contract) -> str:
    """The shortest text that `moment` reads back as exactly these seconds."""
    if contract.time_kind == "date":
        whole = math.floor(seconds)
        date = datetime(1970, 1, 1) + timedelta(seconds=whole, microseconds=round((seconds - whole) * 1e6))
        return date.isoformat(" ").removesuffix(" 00:00:00")
    unit = UNIT_SECONDS[contract.time_unit]
    # Dividing can land one float away from the value that was multiplied.
    quotient = seconds / unit
    nearby = (quotient, math.nextafter(quotient, math.inf), math.nextafter(quotient, -math.inf))
    exact = [value for value in nearby if value * unit == seconds] or [quotient]
    return min((np.format_float_positional(value, trim="-") for value in exact), key=len)
