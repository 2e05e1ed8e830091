"""One column of a user's table as an Arrow array, with what a message needs to point at a cell."""

import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shared.errors import InputError, suggestion

NULLS = ("null", "nan", "nat", "n/a", "#n/a", "<na>", "\\n", "(null)")
"""Missing in every column."""
PLACEHOLDERS = (*NULLS, "na", "n.a.", "none", "nil", "missing", "?", ".", "-", "--", "\u2013", "\u2014")
"""Missing among numbers and dates. Elsewhere `NA` may be Namibia, and `None` an answer."""


@dataclass(frozen=True)
class Column:
    name: str
    values: pa.Array
    """Booleans, numbers, dates or trimmed text. Empty cells are null."""
    origin: dict[str, Any] = field(default_factory=dict)
    index: pd.Index | None = None
    typed: np.ndarray | None = None
    """Cells that were objects such as Decimals before they became text, so their spelling is certain."""

    @property
    def is_text(self) -> bool:
        return pa.types.is_large_string(self.values.type)

    @property
    def is_date(self) -> bool:
        return pa.types.is_timestamp(self.values.type) or pa.types.is_date(self.values.type)

    def fault(self, rows: np.ndarray, problem: str) -> InputError:
        """An error about the first of the marked rows. `problem` continues a sentence about its value."""
        row = int(rows.argmax())
        value = self.values[row].cast(pa.large_string()).as_py()
        shown = "an empty cell" if value is None else repr(value if len(value) <= 40 else f"{value[:40]}...")
        if self.index is None:
            return InputError(f"{shown} {problem}")
        place = (self.origin.get("source"), f"column {self.name!r}", self._place(self.index[row]))
        return InputError(f"{', '.join(filter(None, place))}: {shown} {problem}")

    def _place(self, label: Any) -> str:
        # Going by the index label keeps the line true after the table is filtered or sorted.
        if "source" not in self.origin or not isinstance(label, int | np.integer):
            return f"index {label}"
        return self.origin["place"](label) if "place" in self.origin and label >= 0 else f"row {label + 1}"


class Table:
    """Finds a frame's columns by name, whatever their letter case, spaces and underscores."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame
        self.source = frame.attrs.get("source", "The table")
        self.names = [str(name).strip() for name in frame.columns]
        self._positions = defaultdict(list)
        for position, name in enumerate(self.names):
            self._positions[loose(name)].append(position)

    def __contains__(self, name: str) -> bool:
        return loose(name) in self._positions

    def position(self, name: str) -> int:
        if name not in self:
            raise InputError(f"{self.source} has no column {name!r}. {suggestion(name, self.names)}")
        alike = self._positions[loose(name)]
        matches = [position for position in alike if self.names[position] == name] or alike
        if len(matches) > 1:
            raise InputError(f"{self.source} has {len(matches)} columns named like {name!r}. Rename one.")
        return matches[0]

    def __getitem__(self, name: str) -> Column:
        position = self.position(name)
        try:
            values, typed = _to_arrow(self.frame.iloc[:, position])
        except (pa.ArrowException, TypeError, UnicodeError):
            raise InputError(
                f"{self.source}: column {name!r} holds something other than numbers, dates or text. "
                f"Convert it, or train with --ignore {name}."
            ) from None
        return Column(self.names[position], values, self.frame.attrs, self.frame.index, typed)


def trimmed(text: pa.Array) -> pa.Array:
    """Text without surrounding spaces, and null where nothing is left."""
    text = pc.utf8_trim_whitespace(text)
    empty = pc.equal(pc.binary_length(text), 0)
    return pc.if_else(empty, None, text) if empty.true_count else text


def without(text: pa.Array, markers: tuple[str, ...]) -> pa.Array:
    """Text with these markers, in any letter case, turned to null."""
    return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(markers, text.type)), None, text)


def mask(flags: pa.Array) -> np.ndarray:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def distinct(values: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The distinct values, null among them, and each row's position in them."""
    encoded = values.dictionary_encode(null_encoding="encode")
    return encoded.dictionary, encoded.indices.to_numpy()


def try_cast(text: pa.Array, target: pa.DataType) -> pa.Array | None:
    """The fast path for clean text. A failing cast is slow, so a few rows go first."""
    try:
        text[:50].cast(target)
        return text.cast(target)
    except pa.ArrowInvalid:
        return None


def loose(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def _to_arrow(series: pd.Series) -> tuple[pa.Array, np.ndarray | None]:
    if isinstance(series.dtype, pd.CategoricalDtype):
        values, typed = _to_arrow(series.cat.categories.to_series())
        codes = series.cat.codes.to_numpy()
        return values.take(pa.array(codes, mask=codes < 0)), None if typed is None else typed[codes]
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    elif isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    elif isinstance(series.dtype, pd.IntervalDtype):
        series = series.astype("str")
    elif series.dtype.kind == "m":
        series = series.dt.total_seconds()
    elif series.dtype == object and pd.api.types.infer_dtype(series) != "string":
        # Arrow would choose one type for the whole batch, and a row's value would depend on its neighbours.
        cells = [None if gap else cell for cell, gap in zip(series, series.isna(), strict=True)]
        text = pa.array([None if cell is None else _spelling(cell) for cell in cells], pa.large_string())
        return trimmed(text), np.array([not isinstance(cell, str | bytes) for cell in cells] or [False])

    values = pa.array(series, from_pandas=True)
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_float16(values.type):
        values = values.cast(pa.float32())
    kept = (
        pa.types.is_boolean,
        pa.types.is_integer,
        pa.types.is_floating,
        pa.types.is_timestamp,
        pa.types.is_date,
    )
    if any(check(values.type) for check in kept):
        return values, None
    typed = np.ones(len(values), bool) if pa.types.is_decimal(values.type) else None
    return trimmed(values.cast(pa.large_string())), typed


def _spelling(cell: object) -> str:
    if pd.api.types.is_list_like(cell):
        raise TypeError
    return cell.decode() if isinstance(cell, bytes) else str(cell)
