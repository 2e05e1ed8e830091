"""What a file shows of its decimal mark and day order, for the cells that could be read two ways."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import pyarrow.compute as pc

from shared.study.contract import Contract, Spelling
from shared.tables import kinds
from shared.tables.cells import Column, Table
from shared.tables.dates import date_readings, has_short_years
from shared.tables.numbers import number_readings

_FIRST: tuple[Spelling, ...] = ("1.5", "dd/mm/yyyy", "dd/mm/yy")
"""The spellings of a `Readings.first`."""
_NEIGHBOURS = 20


def spellings(tables: Sequence[Table], contract: Contract) -> dict[str, Spelling]:
    """Each column's spelling, where the files or the settings show exactly one."""
    found: dict[str, Spelling] = {}
    for name in spelt_alike(contract, dates=False):
        shown = _shown((table[name] for table in tables if name in table), dates=False)
        if not shown and contract.decimal:
            shown = {contract.decimal == "."}
        if len(shown) == 1:
            found[name] = "1.5" if True in shown else "1,5"
    for name in spelt_alike(contract, dates=True):
        columns = [table[name] for table in tables if name in table]
        shown = _shown(columns, dates=True)
        if not shown and contract.day_first is not None:
            shown = {contract.day_first}
        if len(shown) == 1 and any(map(has_short_years, columns)):
            found[name] = "dd/mm/yy" if True in shown else "mm/dd/yy"
        elif len(shown) == 1:
            found[name] = "dd/mm/yyyy" if True in shown else "mm/dd/yyyy"
    return found


def context(table: Table, name: str, contract: Contract, *, dates: bool) -> set[bool]:
    """The readings that the file's other columns point to or, if they show nothing, the training data."""
    names = spelt_alike(contract, dates=dates)
    usual = {other: contract.spelling[other] in _FIRST for other in names if other in contract.spelling}
    # A column that was spelt unlike this one in training says nothing about it.
    others = [other for other in names if name not in usual or usual.get(other, usual[name]) == usual[name]]
    shown = _shown((table[other] for other in others[:_NEIGHBOURS] if other != name), dates=dates)
    return shown or {usual[other] for other in others if other in usual}


def spelt_alike(contract: Contract, *, dates: bool) -> tuple[str, ...]:
    time = (contract.time,) if contract.time and (contract.time_kind == "date") == dates else ()
    return (*time, *(contract.dates if dates else contract.numeric))


def _shown(columns: Iterable[Column], *, dates: bool) -> set[bool]:
    read, shown = date_readings if dates else number_readings, set[bool]()
    for column in columns:
        if column.is_text and len(column.values):
            spelt = column.values if column.typed is None else column.values.filter(~column.typed)
            text = replace(column, values=spelt, typed=None)
            shown |= read(kinds.sample_of(text)).evidence or read(_marked(text, dates=dates)).evidence
    return shown


def _marked(column: Column, *, dates: bool) -> Column:
    """Leaves out whole numbers, which show nothing and are slow to read."""
    return column if dates else replace(column, values=column.values.filter(pc.invert(pc.utf8_is_digit(column.values))))
