"""Where the table sits in a text file: its delimiter, its header, and the line of each row."""

import csv
import gzip
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

from shared.errors import InputError

MAX_COLUMNS = 2_000
MAX_ROW_BYTES = 1 << 22
SAMPLE_CHARACTERS = 1 << 18
SAMPLE_ROWS = 200
# Ties go to the earlier one: a comma also turns up inside numbers and names.
DELIMITERS = "\t;|,"

csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))


class Record(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


@dataclass(frozen=True)
class Layout:
    path: Path
    encoding: str
    delimiter: str
    names: list[str]
    header_end: int

    def row_lines(self, *, strict: bool) -> Iterator[int]:
        """The line on which each row starts. Slow, so kept for messages, and for files that are irregular."""
        with _open(self.path, self.encoding) as file:
            for record in _records(file, self.delimiter, self.path, strict=strict):
                if record.first_line <= self.header_end:
                    continue
                if len(record.cells) != len(self.names):
                    raise InputError(
                        f"{self.path.name}, line {record.first_line}: the row has {len(record.cells)} cells, "
                        f"but the header has {len(self.names)}. Complete or remove the row, "
                        f"and quote any cell that contains {self.delimiter!r}."
                    )
                yield record.first_line


def find_layout(path: Path, encoding: str) -> Layout:
    """Choose the delimiter that splits the first rows most evenly, and skip any titles."""
    head = _head(path, encoding)
    samples = {mark: list(islice(_records(iter(head), mark, path), SAMPLE_ROWS)) for mark in DELIMITERS}
    splitting = [mark for mark in DELIMITERS if _usual_width(samples[mark])[0] > 1]
    delimiter = max(splitting, key=lambda mark: _usual_width(samples[mark])[1], default=",")
    records = samples[delimiter]
    if not records:
        raise InputError(f"{path.name} is empty. It needs a header and at least one row.")

    width = _usual_width(records)[0]
    header = find_header(records, width)
    names = header.cells
    rows = [record for record in records if record.first_line > header.last_line]
    if not any(any(record.cells[min(width, len(names)) :]) for record in (header, *rows)):
        names = (names + [""] * width)[:width]  # Only the header, or only the rows, end in a delimiter.
    return Layout(path, encoding, delimiter, names, header.last_line)


def find_header(records: list[Record], width: int) -> Record:
    """The first row that is about as wide and as full as the data. The rows above it are titles."""
    fullest = max(record.filled for record in records if len(record.cells) == width)
    position = next(p for p, r in enumerate(records) if 2 * r.filled > fullest and len(r.cells) >= width - 1)
    # Numbers under a narrow row are data under a faulty header, which must be reported and not skipped.
    has_numbers = any(re.fullmatch(r"-?\d+([.,]\d+)?", cell) for cell in records[position].cells)
    return records[position - 1 if position and has_numbers and records[position - 1].filled > 1 else position]


def check_names(names: list[str], path: Path) -> None:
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


def unnamed_column(path: Path, position: int) -> InputError:
    return InputError(f"{path.name}: column {position + 1} has values but no name. Name or remove it.")


def _open(path: Path, encoding: str) -> TextIO:
    if path.suffix.lower() == ".gz":
        return gzip.open(path, "rt", encoding=encoding, newline="")
    return path.open(encoding=encoding, newline="")


def _head(path: Path, encoding: str) -> list[str]:
    lines: list[str] = []
    size = 0
    with _open(path, encoding) as file:
        while (size < SAMPLE_CHARACTERS or len(lines) < 10) and (line := file.readline(MAX_ROW_BYTES)):
            if "\0" in line:
                raise InputError(
                    f"{path.name}, line {len(lines) + 1}: the text holds a NUL character. "
                    "Remove it or, if the file is UTF-16, use --set encoding=utf-16."
                )
            if len(line) == MAX_ROW_BYTES:
                raise InputError(
                    f"{path.name}, line {len(lines) + 1}: the line is over {MAX_ROW_BYTES >> 20} MB long. "
                    "Give a table with one row on each line."
                )
            lines.append(line if lines else line.removeprefix("\ufeff"))
            size += len(line)
    return lines


def _records(lines: Iterator[str], delimiter: str, path: Path, *, strict: bool = False) -> Iterator[Record]:
    """The rows that are not empty, with their cells trimmed."""
    reader = csv.reader(lines, delimiter=delimiter, strict=strict)
    start = 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield Record(start, reader.line_num, cells)
            start = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{path.name}, line {start}: a quote is opened and not properly closed. Close or remove it."
        ) from None


def _usual_width(records: list[Record]) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it. Titles are narrow, so ties go wide."""
    widths = Counter(len(record.cells) for record in records)
    return max(widths.items(), key=lambda item: (item[1], item[0]), default=(0, 0))
