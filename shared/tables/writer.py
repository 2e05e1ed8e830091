"""Writing a table, a block at a time. The file appears whole or not at all, and text in it stays text."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from shared.errors import InputError
from shared.tables.arrow import from_frame

_FORMULA, _NUMBER = r"^[\s\x{feff}]*[=+\-@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}]|^[\t\r]", r"^[+-][\d.]+(e[+-]?\d+)?$"


def inert(text: pa.Array) -> pa.Array:
    """A spreadsheet would run `=...` as a formula. Signed numbers stay numbers."""
    risky = pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER))
    return (
        pc.if_else(risky, pc.replace_substring_regex(text, "(?s)^(.*)$", r"'\1"), text)
        if pc.any(risky).as_py()
        else text
    )


def check_writable(out: Path, *, overwrite: bool) -> None:
    if out.is_dir():
        raise InputError(f"{out} is a folder. Give --out a file name, such as {out / 'result.csv'}.")
    if out.exists() and not overwrite:
        raise InputError(f"{out} already exists. Choose another --out, or add --overwrite.")


def write_table(blocks: Iterable[pd.DataFrame], out: Path) -> None:
    """Parquet, TSV or CSV, and gzipped, by the name's ending."""
    partial, endings = out.with_name(f".{out.name}.partial"), [each.lower() for each in out.suffixes[-2:]]
    if {".xlsx", ".xls", ".json"} & set(endings[-1:]):
        raise InputError(f"Cannot write {out.suffix} files. Give --out a name that ends in .csv or .parquet.")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            file = stack.enter_context(
                pa.output_stream(partial, compression="gzip" if endings[-1:] == [".gz"] else None)
            )
            writer = None
            for number, block in enumerate(blocks):
                table = from_frame(block)
                if endings[-1:] == [".parquet"]:
                    writer = writer or stack.enter_context(parquet.ParquetWriter(file, table.schema))
                    writer.write_table(table.cast(writer.schema))
                else:
                    _write_text(table, file, "\t" if ".tsv" in endings else ",", header=not number)
        partial.replace(out)
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror or error}.") from None
    finally:
        if partial.exists():
            partial.unlink()


def _write_text(table: pa.Table, file: pa.NativeFile, delimiter: str, *, header: bool) -> None:
    if nested := [field.name for field in table.schema if pa.types.is_nested(field.type)]:
        raise InputError(f"The column {nested[0]!r} holds lists or records. Give --out a name that ends in .parquet.")
    if header:
        names = inert(pa.array(table.column_names)).to_pylist()
        file.write(pd.DataFrame(columns=names).to_csv(sep=delimiter, index=False, lineterminator="\n").encode())
    columns = [
        column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
        for column in table.columns
    ]
    columns = [
        inert(each) if pa.types.is_large_string(each.type) or pa.types.is_string(each.type) else each
        for each in columns
    ]
    csv.write_csv(
        pa.table(columns, table.column_names), file, csv.WriteOptions(include_header=False, delimiter=delimiter)
    )
