"""Dates as people write them, as seconds since 1970 in UTC, to the microsecond."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shared.tables.ambiguity import Readings
from shared.tables.cells import PLACEHOLDERS, Column, distinct, mask, try_cast, without

NAN = float("nan")
_SERIAL_EPOCH = 25_569
_EARLIEST, _LATEST = -62_135_596_800, 253_402_300_800  # The years 1 to 9999.
# CST, IST and BST each name several zones, so they are refused.
_ZONES = {
    "z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3,
    "jst": 9, "hkt": 8, "sgt": 8, "est": -5, "edt": -4, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7,
}  # fmt: skip
_CLOCK = re.compile(
    r"(?:t|[ ,_:]+(?:at )?)(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)? ?(?:([ap])\.?m\.?)?"
    rf" ?({'|'.join(_ZONES)})? ?(?:([-+])(\d\d?):?(\d\d)?(?:\[[\w/]+\])?)?(?= \d{{4}}$|$)"
)
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:[t ]?(\d\d)(\d\d)(\d\d)(z?))?(?:\.0)?")
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*")
_SHORT_YEAR = r"^\d\d[-/]\d\d[-/]\d\d(?:\D|$)"
_CERTAIN = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y", "%b %Y", "%Y %m", "%m %Y")
_MONTHS = "january february march april may june july august september sept october november december"
_ABBREVIATIONS = {month: month[:3] for month in _MONTHS.split()}


def read_dates(
    column: Column,
    day_first: bool | None,
    *,
    remedy: str,
    context: Callable[[], set[bool]] = set,
    short_years: bool = False,
) -> np.ndarray:
    """float64 seconds, NaN where missing. A date with no zone is taken as UTC.

    `context` is asked for the day order if the column does not show it. `short_years` says that `25/03/24` is usual.
    """
    seconds = plain_dates(column)
    if seconds is None and (days := serial_days(column)) is not None:
        seconds = np.round((days - _SERIAL_EPOCH) * 86_400, 3)
    if seconds is None:
        readings = date_readings(column)
        if readings.unreadable.any():
            raise column.fault(readings.unreadable, f"is not a date, such as 2024-03-31 14:05:00. {remedy}")
        question = "could have the day or the month first. Use --set day-first=true or --set day-first=false."
        setting = f"day-first={str(day_first).lower()}"
        first = day_first
        if first is None and readings.ambiguous.any() and not readings.evidence and len(shown := context()) == 1:
            first = shown.pop()
        seconds = readings.settle(column, first, question=question, setting=setting)
        if day_first is None and column.is_text and not short_years:
            _refuse_if_year_may_lead(column, readings)
    if (outside := (seconds < _EARLIEST) | (seconds >= _LATEST)).any():
        raise column.fault(outside, "is outside the years 1 to 9999. Correct it.")
    return seconds


def plain_dates(column: Column) -> np.ndarray | None:
    """Typed dates, and ISO text after a single cast."""
    for zone in ("UTC", None):
        target = pa.timestamp("us", zone)
        if column.is_date:
            stamps = column.values.cast(target, safe=False)
        elif not column.is_text or (stamps := try_cast(column.values, target)) is None:
            continue
        whole, micros = np.divmod(stamps.cast(pa.int64()).fill_null(0).to_numpy(), 1_000_000)
        return np.where(mask(stamps.is_valid()), whole + micros / 1e6, np.nan)
    return None


def serial_days(column: Column) -> np.ndarray | None:
    """A spreadsheet's day numbers, if every cell is one from 1982 to 2064."""
    if column.is_date:
        return None
    text = pc.replace_substring(column.values, ",", ".") if column.is_text else column.values
    numbers = try_cast(text, pa.float64())
    if numbers is None or numbers.null_count == len(numbers):
        return None
    days = numbers.to_numpy(zero_copy_only=False)
    return days if np.nanmin(days) >= 30_000 and np.nanmax(days) < 60_000 else None


def date_readings(column: Column) -> Readings:
    """Each cell read with the day first, and with the month first."""
    values, rows = distinct(column.values)
    if pa.types.is_floating(values.type):  # Arrow would write 20240331140500.0 with an exponent.
        values = pa.array([None if v is None else repr(v) for v in values.to_pylist()], pa.large_string())
    text = without(values.cast(pa.large_string()), PLACEHOLDERS)
    present = mask(text.is_valid())[rows]
    if (seconds := plain_dates(replace(column, values=text))) is not None:
        return Readings(seconds[rows], seconds[rows], present)
    cells = pc.replace_substring_regex(pc.utf8_lower(text), r"\p{Zs}+", " ").fill_null("").to_pylist()
    both = np.fromiter(map(_read_cell, cells), np.dtype((float, 2)), len(cells))
    return Readings(both[rows, 0], both[rows, 1], present)


def has_short_years(column: Column) -> bool:
    return column.is_text and bool(pc.match_substring_regex(column.values, _SHORT_YEAR).true_count)


def _refuse_if_year_may_lead(column: Column, readings: Readings) -> None:
    """`24-03-31` passes for 24 March 2031, so a day over 12 proves nothing where years have two digits."""
    short = mask(pc.match_substring_regex(column.values, _SHORT_YEAR))
    if short.any() and False not in readings.evidence:
        days = pc.utf8_slice_codeunits(column.values.filter(short), 0, 8).unique().to_pylist()
        if not any(np.isnan(_read_day(f"20{day}")[0]) for day in days):
            problem = "may have its year first or last. Use --set day-first=true or false, or write years in full."
            raise column.fault(short, problem)


def _read_cell(cell: str) -> tuple[float, float]:
    if compact := _COMPACT.fullmatch(cell):
        cell = "{}-{}-{} {}:{}:{}".format(*compact.groups("00"))
    clock = _CLOCK.search(cell)
    if not clock:
        return _read_day(cell)
    day_first, month_first = _read_day(cell[: clock.start()] + cell[clock.end() :])
    hours, minutes, seconds, digits, half, zone, sign, zone_hours, zone_minutes = clock.groups("")
    hour, minute, second = int(hours), int(minutes), int(seconds or 0)
    if hour > (12 if half else 23) or minute > 59 or second > 60 or int(zone_hours or 0) > 14:
        return NAN, NAN
    if half:
        hour = hour % 12 + 12 * (half == "p")
    offset = _ZONES.get(zone, 0) * 60
    if sign:
        offset = (int(zone_hours) * 60 + int(zone_minutes or 0)) * (1 if sign == "+" else -1)
    whole = (hour * 60 + minute - offset) * 60 + second
    fraction = int(digits[:6].ljust(6, "0")) / 1e6
    return day_first + whole + fraction, month_first + whole + fraction


@lru_cache(maxsize=1 << 16)
def _read_day(text: str) -> tuple[float, float]:
    if len(text) > 40 or re.search(r"[^a-z\d ,./年月日-]", text):
        return NAN, NAN
    text = re.sub(r"(?<=\d)(?:st|nd|rd|th)\b", "", _WEEKDAY.sub("", text))
    words = [_ABBREVIATIONS.get(word, word) for word in re.findall(r"\d+|[a-z]+", text)]
    # Without a day, only a likely year tells a month from a code such as 4711-02.
    if len(words) != 3 and not (len(words) == 2 and re.search(r"\b(19|20)\d\d\b", text)):
        return NAN, NAN
    day = " ".join(words)
    if not np.isnan(certain := _midnight(day, *_CERTAIN)):
        return certain, certain
    return _midnight(day, "%d %m %Y", "%d %m %y"), _midnight(day, "%m %d %Y", "%m %d %y")


def _midnight(day: str, *formats: str) -> float:
    for pattern in formats:
        with suppress(ValueError):
            return datetime.strptime(day, pattern).replace(tzinfo=UTC).timestamp()
    return NAN
