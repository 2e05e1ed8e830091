"""CSV and its kin, streamed as trimmed text."""

import codecs
from collections import deque
from collections.abc import Iterator
from functools import partial, reduce
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from shared.errors import InputError
from shared.tables.cells import trimmed
from shared.tables.layout import MAX_ROW_BYTES, Layout, check_names, find_layout, unnamed_column


def delimited_tables(path: Path, encoding: str, origin: dict[str, Any]) -> Iterator[pa.Table]:
    """With no empty rows. `origin` is told the delimiter, and how to find a row's line."""
    try:
        layout = find_layout(path, encoding)
        check_names(layout.names, path)
        origin.update(delimiter=layout.delimiter, place=partial(_line, layout))
        yield from _tables(layout)
    except LookupError:
        raise InputError(f"{encoding!r} is not a text encoding. Try --set encoding=utf-8 or cp1252.") from None
    except UnicodeError:
        raise InputError(
            f"{path.name} is not {encoding} text. Save it as UTF-8, or name its encoding, "
            "as in --set encoding=cp1252 (or utf-16, gb18030)."
        ) from None


def _line(layout: Layout, row: int) -> str:
    return f"line {next(islice(layout.row_lines(strict=False), row, None), '?')}"


def _tables(layout: Layout) -> Iterator[pa.Table]:
    checked = False
    try:
        for batch in _batches(layout):
            # An unclosed quote swallows the rows after it, so cells that span lines get a strict second look.
            if not checked and any(map(_has_line_break, batch.columns)):
                deque(layout.row_lines(strict=True), maxlen=0)
                checked = True
            columns = list(map(trimmed, batch.columns))
            # An unnamed first column is the row index that pandas and R write.
            for position, name in enumerate(layout.names[1:], start=1):
                if not name and columns[position].null_count < len(batch):
                    raise unnamed_column(layout.path, position)
            filled = reduce(pc.or_, map(pc.is_valid, columns))
            table = pa.table({name: column for name, column in zip(layout.names, columns, strict=True) if name})
            yield table.filter(filled) if filled.false_count else table
    except pa.ArrowInvalid:
        # Arrow cannot say on which line it failed. The slow reader can.
        if sum(1 for _ in layout.row_lines(strict=True)):
            raise InputError(
                f"{layout.path.name} has a row of over {MAX_ROW_BYTES >> 20} MB or an unclosed quote. "
                "Shorten the row or close the quote."
            ) from None


def _batches(layout: Layout) -> Iterator[pa.RecordBatch]:
    keys = [str(position) for position in range(len(layout.names))]
    reading = csv.ReadOptions(
        column_names=keys,
        skip_rows=layout.header_end,
        # Under this name Python decodes the text, and bad bytes fail there and not inside the handler below.
        encoding="utf-8-sig" if codecs.lookup(layout.encoding).name == "utf-8" else layout.encoding,
        block_size=MAX_ROW_BYTES,
        use_threads=False,
    )
    parsing = csv.ParseOptions(
        delimiter=layout.delimiter,
        newlines_in_values=True,
        invalid_row_handler=lambda row: (
            "error" if row.text.replace(layout.delimiter, "").replace('"', "").strip() else "skip"
        ),
    )
    as_text = csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.large_string()))
    with pa.input_stream(layout.path, "gzip" if layout.path.suffix.lower() == ".gz" else None) as stream:
        yield from csv.open_csv(stream, reading, parsing, as_text)


def _has_line_break(text: pa.Array) -> bool:
    characters = np.frombuffer(text.buffers()[2] or b"", np.uint8)
    return bool((characters == ord("\n")).any() or (characters == ord("\r")).any())
