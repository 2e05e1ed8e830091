"""Numbers as people write them: `1.234,50 €`, `(12.00)`, `n/a`."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shared.tables.ambiguity import Readings
from shared.tables.cells import PLACEHOLDERS, Column, distinct, mask, try_cast, without

LARGEST = 1e30
_CODES = "USD|EUR|GBP|CHF|JPY|CNY|RMB|INR|CAD|AUD|NZD|HKD|SGD|SEK|NOK|DKK|PLN|CZK|BRL|MXN|ZAR|KRW"
_CURRENCY = rf"(?:[A-Z]{{0,2}}\p{{Sc}}|{_CODES}|kr\.?|zł|Kč|元)"
_GROUPS = r"\p{Zs}'\x{2019}"
_SIGNS = r"[-+(]?\p{Zs}*"
_EMPTY_AMOUNT = rf"^{_CURRENCY}\p{{Zs}}*-$|^-\p{{Zs}}*{_CURRENCY}$"  # As accounting formats write it.
_TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "1": 1.0, "0": 0.0, "1.0": 1.0, "0.0": 0.0}


def read_numbers(
    column: Column, decimal: str | None, *, remedy: str, context: Callable[[], set[bool]] = set
) -> np.ndarray:
    """float64, NaN where missing. `context` is asked for the decimal mark if the column does not show it."""
    if column.is_date:
        if column.values.null_count < len(column.values):
            raise column.fault(mask(column.values.is_valid()), f"is a date, not a number. {remedy}")
        return np.full(len(column.values), np.nan)
    plain = None if column.is_text and decimal == "," else plain_numbers(column)
    numbers = plain if plain is not None else _read_spelt(column, decimal, remedy, context)
    if (huge := np.abs(numbers) > LARGEST).any():
        raise column.fault(huge, f"is infinite or beyond {LARGEST:g}. Correct it, or leave the cell empty.")
    return numbers


def plain_numbers(column: Column) -> np.ndarray | None:
    """The column after a single cast, if that leaves no doubt."""
    if not column.is_text:
        return _floats(column.values)
    numbers = try_cast(column.values, pa.float64())
    return None if numbers is None or _points_may_group(column.values) else _floats(numbers)


def number_readings(column: Column) -> Readings:
    """Text read with a decimal point (first) and with a decimal comma (second)."""
    text, rows = distinct(column.values)
    text = without(text, PLACEHOLDERS)
    present = mask(pc.invert(pc.match_substring_regex(text, _EMPTY_AMOUNT)))[rows]
    words = pc.utf8_lower(text)
    if pc.is_in(words, pa.array([*_TRUTHS, None], words.type)).false_count == 0:
        truths = np.array([_TRUTHS.get(word, np.nan) for word in words.to_pylist()], float)[rows]
        return Readings(truths, truths, present)

    # Full-width digits only: folding everything would turn 10² into 102.
    if (wide := pc.match_substring_regex(text, r"[\x{ff10}-\x{ff19}]")).true_count:
        text = pc.if_else(wide, pc.utf8_normalize(text, "NFKC"), text)
    text = pc.replace_substring_regex(text, r"[\x{2212}\x{2013}]", "-")
    text = pc.replace_substring_regex(text, rf"^({_SIGNS}){_CURRENCY}\p{{Zs}}*", r"\1")
    text = pc.replace_substring_regex(text, rf"\p{{Zs}}*{_CURRENCY}([-)]?)$", r"\1")
    text = pc.replace_substring_regex(text, r"^\(\p{Zs}*(.*?)\p{Zs}*\)$|^(.*\d)-$", r"-\1\2")
    text = pc.replace_substring_regex(text, r"^([-+])\p{Zs}+", r"\1")
    divisor = np.where(mask(pc.ends_with(text, "%")), 100.0, 1.0)
    text = pc.replace_substring_regex(text, r"\p{Zs}*%$", "")
    point, comma = ((_with_mark(text, *marks) / divisor)[rows] for marks in (".,", ",."))
    if column.typed is not None:
        comma = np.where(column.typed, point, comma)
    return Readings(point, comma, present)


def _read_spelt(column: Column, decimal: str | None, remedy: str, context: Callable[[], set[bool]]) -> np.ndarray:
    readings = number_readings(column)
    if readings.unreadable.any():
        raise column.fault(readings.unreadable, f"is not a number. {remedy}")
    _check_one_currency(column)
    point = None if decimal is None else decimal == "."
    if point is None and readings.ambiguous.any() and not readings.evidence:
        point = _point_by_context(column, context())
    question = "can be read two ways. Name the decimal mark: --set decimal=, or --set decimal=."
    return readings.settle(column, point, question=question, setting=f"decimal={decimal}")


def _point_by_context(column: Column, evidence: set[bool]) -> bool | None:
    if evidence:
        return evidence.pop() if len(evidence) == 1 else None
    # A bare 1.234 is how programs write a fraction. Semicolons, though, come from decimal-comma countries.
    bare = try_cast(without(column.values, PLACEHOLDERS), pa.float64()) is not None
    return True if bare and column.origin.get("delimiter") != ";" else None


def _points_may_group(text: pa.Array) -> bool:
    """Whether there are points, and each could be a thousands separator, as in `1.234`."""
    for part in (text[:200], text):
        pointed = pc.match_substring(part, ".")
        if not pc.all(
            pc.match_substring_regex(part.filter(pointed), r"^[-+]?[1-9]\d{0,2}\.\d{3}$"), min_count=0
        ).as_py():
            return False
    return pointed.true_count > 0


def _with_mark(text: pa.Array, decimal: str, group: str) -> np.ndarray:
    separator = f"[{group}{_GROUPS}]"
    indian = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if group == "," else ""
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{separator}\d{{3}})+{indian})"
    number = rf"(?i)^[-+]?(?:(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[-+]?\d+)?|inf|infinity)$"
    valid = pc.if_else(pc.match_substring_regex(text, number), text, None)
    digits = pc.replace_substring(pc.replace_substring_regex(valid, separator, ""), decimal, ".")
    return _floats(digits)


def _check_one_currency(column: Column) -> None:
    text, rows = distinct(column.values)
    signs = pc.struct_field(pc.extract_regex(text, f"(?P<sign>{_CURRENCY})"), "sign")
    if len(found := signs.drop_null().unique()) > 1:
        problem = f"is not in {found[0]}, as earlier rows are. Convert the column to one currency."
        raise column.fault(mask(pc.not_equal(signs, found[0]))[rows], problem)


def _floats(values: pa.Array) -> np.ndarray:
    return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False, writable=True)
