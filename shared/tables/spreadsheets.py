"""One sheet of an Excel or OpenDocument workbook. Cells keep their types, so their display format changes nothing."""

import zipfile
from datetime import date, time
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook

from shared.errors import InputError, suggestion
from shared.tables.layout import SAMPLE_ROWS, Record, check_names, find_header, unnamed_column

SPREADSHEETS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
MAX_UNPACKED_BYTES = 1 << 31


def read_sheet(path: Path, name: str | None, origin: dict[str, Any]) -> pd.DataFrame:
    cells = _cells(path, name)
    numbers = [number for number, row in enumerate(cells, start=1) if any(map(_spelt, row))]
    if not numbers:
        raise InputError(f"{path.name} is empty. It needs a header and at least one row.")
    records = [Record(number, number, list(map(_spelt, cells[number - 1]))) for number in numbers[:SAMPLE_ROWS]]
    header = find_header(records, len(cells[0]))
    check_names(header.cells, path)
    numbers = [number for number in numbers if number > header.last_line]
    origin["place"] = partial(_row, pd.Index(numbers))
    columns = {}
    for position, (title, column) in enumerate(
        zip(header.cells, zip(*(cells[number - 1] for number in numbers), strict=True), strict=False)
    ):
        if title:
            columns[title] = _typed(column)
        elif columns and any(map(_spelt, column)):
            raise unnamed_column(path, position)
    return pd.DataFrame(columns)


def _cells(path: Path, name: str | None) -> list[list[Any]]:
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
                    raise InputError(f"{path.name} unpacks to over {MAX_UNPACKED_BYTES >> 30} GB. Save it as CSV.")
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            if name is not None and name not in book.sheet_names:
                raise InputError(f"{path.name} has no sheet {name!r}. {suggestion(name, book.sheet_names)}")
            sheets = [book.get_sheet_by_name(each) for each in ([name] if name else book.sheet_names)]
            filled = [sheet for sheet in sheets if sheet.height]
            if len(filled) > 1:
                listed = ", ".join(sheet.name for sheet in filled[:10])
                raise InputError(f"{path.name} has several sheets: {listed}. Choose one with --set sheet=NAME.")
            return filled[0].to_python(skip_empty_area=False) if filled else []
    except (CalamineError, zipfile.BadZipFile):
        raise InputError(f"{path.name} is damaged, locked with a password, or no spreadsheet. Save it again.") from None


def _row(numbers: pd.Index, row: int) -> str:
    return f"row {numbers[row]} of the sheet"


def _plain(cell: Any) -> Any:
    """A sheet holds every number as a float, which would turn an identifier into 2.4e+11."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**63:
        return int(cell)
    return None if cell == "" else str(cell) if isinstance(cell, time) else cell


def _spelt(cell: object) -> str:
    return "" if cell == "" else str(_plain(cell)).strip()


def _typed(column: tuple[Any, ...]) -> pd.Series:
    cells = pd.Series(list(map(_plain, column)), dtype=object)
    if all(isinstance(cell, date) for cell in cells.dropna()):
        return pd.to_datetime(cells)
    whole = pd.api.types.infer_dtype(cells) == "integer"
    return cells.astype("int64[pyarrow]") if whole and cells.hasnans else cells.infer_objects()
