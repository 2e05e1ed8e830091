"""Open a Parquet or delimited text file. What the cells mean is decided later, by each column's role."""

import json
import re
import zlib
from collections import Counter
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from shared.errors import InputError
from shared.study.contract import Contract
from shared.tables.cells import trimmed
from shared.tables.layout import MAX_ROW_BYTES, Layout, find_layout

MAX_COLUMNS = 2_000
SPREADSHEETS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
OTHER_FORMATS = {".json", ".jsonl", ".ndjson", ".xml", ".zip", ".bz2", ".xz", ".zst", ".feather", ".pkl"}


def read_table(path: Path, contract: Contract) -> pd.DataFrame:
    """The raw table: Parquet as stored, text files as trimmed text. `attrs` lets messages cite lines."""
    try:
        with path.open("rb") as file:
            magic = file.read(4)
        if path.suffix.lower() in SPREADSHEETS or magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            kind = "an archive" if path.suffix.lower() == ".zip" else "a spreadsheet"
            raise InputError(f"{path.name} is {kind}, which is not supported yet. Save the table as CSV.")
        if path.suffix.lower() in OTHER_FORMATS:
            raise InputError(f"{path.name}: {path.suffix} is not supported. Save the table as CSV or Parquet.")
        if not magic:
            raise InputError(f"{path.name} is empty. It needs a header and at least one row.")
        is_parquet = magic == b"PAR1" or path.suffix.lower() in (".parquet", ".pq")
        frame = _read_parquet(path) if is_parquet else _read_text(path, contract.encoding)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Name one CSV or Parquet file.") from None
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or "it is cut off or damaged"
        raise InputError(f"{path} cannot be read: {reason.lower()}. Check it, or copy it again.") from None
    if frame.empty:
        raise InputError(f"{path.name} has a header but no rows. Export it again with its data.")
    frame.attrs.update(source=path.name, folder=str(path.absolute().parent))
    return frame


def _read_parquet(path: Path) -> pd.DataFrame:
    try:
        with parquet.ParquetFile(path) as file:
            _check_names(file.schema_arrow.names, path)
            table = file.read()
        table = table.select([n for n in table.column_names if not re.fullmatch(r"__index_level_\d+__", n)])
        frame = table.replace_schema_metadata().to_pandas(date_as_object=False)
    except pa.ArrowException:
        raise InputError(f"{path.name} is cut off, damaged or not Parquet. Copy or export it again.") from None
    for name, values in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_integer(values.type) and values.null_count:
            frame[name] = pd.arrays.ArrowExtensionArray(values)  # As floats, long identifiers would merge.
    return frame.rename(columns=str.strip)


def _read_text(path: Path, encoding: str) -> pd.DataFrame:
    try:
        layout = find_layout(path, encoding)
        _check_names(layout.names, path)
        columns, lines = _parse(layout)
    except LookupError:
        raise InputError(f"{encoding!r} is not a text encoding. Try --set encoding=utf-8 or cp1252.") from None
    except UnicodeError:
        raise InputError(
            f"{path.name} is not {encoding} text. Save it as UTF-8, or name its encoding, "
            "as in --set encoding=cp1252 (or utf-16, gb18030)."
        ) from None
    except pa.ArrowInvalid:
        raise InputError(
            f"{path.name} has a row of over {MAX_ROW_BYTES >> 20} MB or an unclosed quote. "
            "Shorten the row or close the quote."
        ) from None
    # An unnamed first column is the row index that pandas and R write.
    for position, name in enumerate(layout.names[1:], start=1):
        if not name and columns[position].null_count < len(columns[position]):
            raise InputError(f"{path.name}: column {position + 1} has values but no name. Name or remove it.")
    frame = pa.table({n: c for n, c in zip(layout.names, columns, strict=True) if n}).to_pandas()
    frame.attrs.update(delimiter=layout.delimiter, first_line=layout.header_end + 1)
    if lines:
        frame.attrs["lines"] = json.dumps(lines)  # One string, since pandas deep-copies attrs at every step.
    return frame


def _parse(layout: Layout) -> tuple[list[pa.ChunkedArray], list[int]]:
    """The columns without their empty rows, and each row's line if they are not consecutive."""
    lines = []
    try:
        columns = _split(layout, skip_ragged=False)
    except pa.ArrowInvalid:
        # Arrow cannot say on which line it failed. The slow reader can, and passes rows that are just blank.
        if not (lines := layout.row_lines(strict=False)):
            return [pa.chunked_array([], pa.large_string()) for _ in layout.names], []
        columns = _split(layout, skip_ragged=True)

    # An unclosed quote swallows the rows after it, so cells that span lines get a strict second look.
    if any(_has_line_break(chunk) for column in columns for chunk in column.chunks):
        lines = layout.row_lines(strict=True)
    for position, column in enumerate(columns):
        columns[position] = pa.chunked_array(map(trimmed, column.chunks), pa.large_string())
    filled = reduce(pc.or_, map(pc.is_valid, columns)).to_numpy()
    if not filled.all():
        columns = [column.filter(filled) for column in columns]
    if not lines and not filled[: filled.sum()].all():
        lines = (np.flatnonzero(filled) + layout.header_end + 1).tolist()
    return columns, lines


def _split(layout: Layout, *, skip_ragged: bool) -> list[pa.ChunkedArray]:
    keys = [str(position) for position in range(len(layout.names))]
    reading = csv.ReadOptions(
        column_names=keys,
        skip_rows=layout.header_end,
        encoding=layout.encoding,
        block_size=MAX_ROW_BYTES,
        use_threads=False,
    )
    parsing = csv.ParseOptions(
        delimiter=layout.delimiter,
        newlines_in_values=True,
        ignore_empty_lines=False,
        invalid_row_handler=(lambda row: "skip") if skip_ragged else None,
    )
    as_text = csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.large_string()))
    with pa.input_stream(layout.path, "gzip" if layout.path.suffix.lower() == ".gz" else None) as stream:
        return csv.read_csv(stream, reading, parsing, as_text).columns


def _has_line_break(text: pa.Array) -> bool:
    characters = np.frombuffer(text.buffers()[2] or b"", np.uint8)
    return bool((characters == ord("\n")).any() or (characters == ord("\r")).any())


def _check_names(names: list[str], path: Path) -> None:
    counts = Counter(name.strip() for name in names if name.strip())
    if counts.total() > MAX_COLUMNS or len(names) > 10 * MAX_COLUMNS:
        raise InputError(
            f"{path.name} has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}. Export fewer of them."
        )
    for name, count in counts.items():
        if count > 1:
            raise InputError(
                f"{path.name} has {count} columns named {name!r}. "
                "The first row must be a header that gives each column its own name."
            )
