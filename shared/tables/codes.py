"""Identifiers and categories as canonical text, so that every institution hashes a value alike."""

import math

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shared.tables.cells import NULLS, Column, distinct, mask, without

# Spreadsheets show longer numbers as 1.23457E+11, and save what they show.
_LONGEST_EXPONENT_FORM = 1e11
_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|\d+,(\d\d?|\d{4,}))$"


def read_codes(column: Column, *, exact: bool = False, loose: bool = False) -> pd.Categorical:
    """Categories in sorted order. `exact` refuses rounded identifiers, which would merge two histories.

    `loose` drops what pandas, spreadsheets and typists change in a category: zeros, letter case, a final full stop.
    """
    text, rows = canonical(column, exact=exact)
    if loose:
        text = pc.utf8_lower(pc.utf8_normalize(text, "NFKC"))
        text = without(pc.replace_substring_regex(text, r"(\pL)\.$", r"\1"), ("na", "none"))
        numeric = pc.match_substring_regex(text, _NUMBER).fill_null(False)
        numbers = pa.array(map(_shortest, text.filter(numeric).to_pylist()), text.type)
        text = pc.replace_with_mask(text, numeric, numbers)
    names = text.drop_null().unique().sort()
    codes = pc.index_in(text, names).fill_null(-1).to_numpy()
    return pd.Categorical.from_codes(codes[rows], pd.Index(names.to_pandas(), dtype="str"))


def canonical(column: Column, *, exact: bool = False) -> tuple[pa.Array, np.ndarray]:
    """The text of each distinct value, null if it is missing, and each row's position among them."""
    values, rows = distinct(column.values)
    text = values.cast(pa.large_string())
    if pa.types.is_integer(values.type):
        return text, rows
    if column.is_date:
        return pc.replace_substring_regex(text, r"( 00:00:00)?(\.0+)?$", ""), rows

    if pa.types.is_floating(values.type):
        numbers = values.to_numpy(zero_copy_only=False)
        rounded = np.abs(numbers) > 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
    else:
        text = pc.replace_substring_regex(text, r'^="(.*)"$|^(-?(?:0|[1-9]\d*))\.0+$', r"\1\2")
        text = pc.if_else(pc.match_substring_regex(text, "(?i)^(true|false)$"), pc.utf8_lower(text), text)
        text = pc.replace_substring(pc.utf8_normalize(text, "NFC"), "\u00a0", " ")
        exponents = pc.if_else(pc.match_substring_regex(text, r"^\d(\.\d+)?[eE]\+\d+$"), text, None)
        numbers = exponents.cast(pa.float64()).to_numpy(zero_copy_only=False)
        rounded = numbers >= _LONGEST_EXPONENT_FORM
    if exact and rounded.any():
        raise column.fault(rounded[rows], "has lost digits by being stored as a number. Export it as text.")
    whole = (numbers == np.floor(numbers)) & (np.abs(numbers) <= 2.0**53)
    digits = pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(text.type)
    return without(pc.if_else(whole, digits, text), NULLS), rows


def _shortest(code: str) -> str:
    """`742` for `0742`, and `1.5` for `1.50`. Whole numbers keep every digit."""
    number = float(code.replace(",", "."))
    if not math.isfinite(number):
        return code
    if code.lstrip("+-").isdigit():
        return "-" * (number < 0) + (code.lstrip("+-0") or "0")
    return str(int(number)) if number.is_integer() and abs(number) <= 2**53 else f"{number:.15g}"


def has_leading_zeros(column: Column) -> bool:
    """Whether some cell is a code such as `007`, which a number would not keep."""
    zeros = column.values.filter(pc.starts_with(column.values, "0"))
    return bool(mask(pc.match_substring_regex(zeros, r"^0\d+$")).any())
