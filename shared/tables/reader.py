"""Open a table, whole or a block at a time. What the cells mean is decided later, by each column's role."""

import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from shared.errors import InputError
from shared.study.contract import Contract
from shared.tables.arrow import to_frame
from shared.tables.delimited import delimited_tables
from shared.tables.layout import check_names
from shared.tables.spreadsheets import SPREADSHEETS, read_sheet

OTHER_FORMATS = {".json", ".jsonl", ".ndjson", ".xml", ".zip", ".bz2", ".xz", ".zst", ".feather", ".pkl"}
_ENDINGS = (".csv", ".tsv", ".txt", ".parquet", ".pq", ".csv.gz", ".tsv.gz", *SPREADSHEETS)
_PIECE_ROWS, _BLOCK_BYTES = 16_384, 1 << 25


class NoRowsError(InputError):
    pass


def tables_in(folder: Path) -> list[Path]:
    """Leaving out hidden files, and spreadsheets' lock files."""
    return sorted(
        each for each in folder.iterdir() if each.name.lower().endswith(_ENDINGS) and each.name[0] not in ".~"
    )


def member_files(path: Path) -> list[Path]:
    """The file itself, or a folder's tables, one for each institution."""
    if path.is_dir() and not tables_in(path):
        raise InputError(f"The folder {path} holds no CSV, Parquet or Excel file. Put one in it for each bank.")
    return tables_in(path) if path.is_dir() else [path]


read_files = member_files


def roles(raw: pd.DataFrame) -> dict[str, Any]:
    """A table's columns can mean anything, so no setting follows from their names."""
    return {}


def read_table(path: Path, contract: Contract) -> pd.DataFrame:
    """The raw table: Parquet and spreadsheets as stored, text as trimmed text. `attrs` lets messages cite lines."""
    [frame] = read_blocks(path, contract, rows=None)
    return frame


def read_blocks(path: Path, contract: Contract, *, rows: int | None) -> Iterator[pd.DataFrame]:
    """About `rows` at a time, or fewer if they are long. The index counts through the whole file."""
    origin: dict[str, Any] = {"source": path.name, "folder": str(path.absolute().parent)}
    start = 0
    try:
        for frame in _frames(path, contract, origin, rows):
            frame.index, frame.attrs = pd.RangeIndex(start, start := start + len(frame)), origin
            if len(frame):
                yield frame
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Name one CSV, Parquet or Excel file.") from None
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or "it is cut off or damaged"
        raise InputError(f"{path} cannot be read: {reason.lower()}. Check it, or copy it again.") from None
    if not start:
        raise NoRowsError(f"{path.name} has a header but no rows. Export it again with its data.")


def _frames(path: Path, contract: Contract, origin: dict[str, Any], rows: int | None) -> Iterator[pd.DataFrame]:
    with path.open("rb") as file:
        magic, suffix = file.read(4), path.suffix.lower()
    if suffix in OTHER_FORMATS:
        raise InputError(f"{path.name}: {suffix} is not supported. Save the table as CSV, Parquet or Excel.")
    if not magic:
        raise InputError(f"{path.name} is empty. It needs a header and at least one row.")
    if suffix in SPREADSHEETS or magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        yield read_sheet(path, contract.sheet, origin)
        return
    is_parquet = magic == b"PAR1" or suffix in (".parquet", ".pq")
    held: list[pa.Table] = []
    for piece in _parquet_tables(path) if is_parquet else delimited_tables(path, contract.encoding, origin):
        held.append(piece)
        if rows and (sum(map(len, held)) >= rows or sum(each.nbytes for each in held) >= _BLOCK_BYTES):
            yield _as_frame(held)
    if held:
        yield _as_frame(held)


def _parquet_tables(path: Path) -> Iterator[pa.Table]:
    try:
        with parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
            check_names(file.schema_arrow.names, path)
            names = [name for name in file.schema_arrow.names if not re.fullmatch(r"__index_level_\d+__", name)]
            for batch in file.iter_batches(_PIECE_ROWS):
                yield pa.table(batch).select(names).replace_schema_metadata()
    except pa.ArrowException:
        raise InputError(f"{path.name} is cut off, damaged or not Parquet. Copy or export it again.") from None


def _as_frame(pieces: list[pa.Table]) -> pd.DataFrame:
    """The list is emptied, so that no row is held twice."""
    table = pa.concat_tables(pieces)
    pieces.clear()
    return to_frame(table).rename(columns=str.strip)
