"""Hold a table to the data contract: give every column a role, then a type."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import ValidationError

from shared.errors import InputError
from shared.study.contract import UNIT_SECONDS, Contract
from shared.tables import kinds
from shared.tables.cells import PLACEHOLDERS, Column, Table, without
from shared.tables.codes import read_codes
from shared.tables.dates import read_dates, serial_days
from shared.tables.labels import read_labels
from shared.tables.numbers import read_numbers
from shared.tables.spelling import context, spellings

SEGMENT = " segment"
"""Where a conformed table has its segments. The column may have another role too, under its own name."""

_SINGLE_ROLES = ("label", "time", "amount", "case", "invoice")
_ROLES = (*_SINGLE_ROLES, "entities", "ignore")
LISTS = ("numeric", "dates", "categorical", "text", "files")


def resolve_contract(raw: pd.DataFrame, contract: Contract, others: Sequence[pd.DataFrame] = ()) -> Contract:
    """The contract with the file's own names, the kind of time, every other column in a list, and their spelling.

    `others` are the other banks' tables. A spelling on which they differ is not remembered.
    """
    table = Table(raw)
    roles = _claims(table, contract, _ROLES)
    shared = contract.shared_entity and table.names[table.position(contract.shared_entity)]
    if shared and roles.setdefault(shared, "shared_entity") not in ("entities", "shared_entity"):
        raise _two_roles(shared, roles[shared], "shared-entity")
    listed = _claims(table, contract, LISTS)
    for name, role in roles.items():
        if role == "amount" and listed.get(name, "numeric") != "numeric":
            raise _two_roles(name, role, listed[name])
    # A role outranks a list, so that --ignore and --entity work on a study that was already resolved.
    listed = {name: kind for name, kind in listed.items() if name not in roles}
    for position, name in enumerate(table.names):
        if name not in roles and name not in listed:
            declared = isinstance(raw.dtypes.iloc[position], pd.CategoricalDtype)
            kind = "categorical" if declared and raw.iloc[:, position].notna().any() else None
            listed[name] = kind or kinds.column_kind(table[name])

    settings: dict[str, Any] = {key: getattr(contract, key) for key in contract.model_fields_set}
    settings |= {role: name for name, role in roles.items() if role in _SINGLE_ROLES}
    settings |= {"shared_entity": shared} if shared else {}
    settings["entities"] = [name for name, role in roles.items() if role == "entities"]
    by_name = sorted((roles | listed).items(), key=lambda item: (item[0].casefold(), item[0]))
    for key in (*LISTS, "ignore"):
        settings[key] = [name for name, role in by_name if role == key]
    if contract.amount:
        settings["numeric"].insert(0, settings["amount"])
    if contract.time:
        time = table[contract.time]
        if not (contract.time_kind or "time_unit" in contract.model_fields_set) and serial_days(time) is not None:
            raise time.fault(
                np.ones(len(raw), bool),
                "may be a spreadsheet's date, or a number of seconds. Use --set time-kind=date, or time-kind=number.",
            )
        settings["time_kind"] = contract.time_kind or kinds.time_kind(time)
    try:
        resolved = Contract.model_validate(settings)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(reason[:1].upper() + reason[1:]) from None
    return resolved.model_copy(update={"spelling": spellings([table, *map(Table, others)], resolved)})


def conform(raw: pd.DataFrame, contract: Contract, *, need_label: bool) -> pd.DataFrame:
    """The resolved contract's inputs and label, typed, in the order of `raw`'s rows.

    Numbers are float64, times and dates float64 seconds, entities and categories Categoricals of text,
    and the label float32. NaN means missing, as does empty text.
    `need_label` is for training, and otherwise the rows are to be scored.
    """
    if need_label:  # One bank's spelling says nothing about another's.
        contract = contract.model_copy(update={"spelling": {}})
    table = Table(raw)
    typed: dict[str, Any] = {}
    for name in contract.inputs:
        if name == contract.time:
            typed[name] = _read_time(table, name, contract)
        elif name in contract.coded:
            entity = name not in contract.categorical
            typed[name] = read_codes(table[name], exact=entity, loose=not entity)
        elif name in contract.text:
            typed[name] = _read_text(table[name])
        elif name in contract.files:
            folder = Path(raw.attrs.get("folder", "."))
            typed[name] = pd.array([path and str(folder / path) for path in _read_text(table[name])], "str")
        elif name in contract.dates:
            typed[name] = _read_dates(table, name, contract, remedy="Fix it, or leave it empty.")
        else:
            typed[name] = _read_numbers(table, name, contract, remedy="Fix it, or leave it empty.")
    if contract.segment and need_label:
        typed[SEGMENT] = read_codes(table[contract.segment])
    if contract.case and need_label:
        typed[contract.case] = read_codes(table[contract.case], exact=True)
    if contract.label and (need_label or (contract.label_delay is not None and contract.label in table)):
        typed[contract.label] = read_labels(table[contract.label], contract)
    elif contract.label:
        typed[contract.label] = np.full(len(raw), np.nan, np.float32)
    return pd.DataFrame(typed, index=pd.RangeIndex(len(raw)), copy=False)


def categories(raw: pd.DataFrame, name: str) -> pd.Categorical:
    """One column as canonical text."""
    return read_codes(Table(raw)[name])


def _claims(table: Table, contract: Contract, settings: tuple[str, ...]) -> dict[str, str]:
    """Which of these settings names each column."""
    claims: dict[str, str] = {}
    for setting in settings:
        value = getattr(contract, setting) or ()
        for given in [value] if isinstance(value, str) else value:
            name = table.names[table.position(given)]
            if claims.setdefault(name, setting) != setting:
                raise _two_roles(name, claims[name], setting)
    return claims


def _two_roles(name: str, one: str, other: str) -> InputError:
    return InputError(f"The column {name!r} has two roles, {one} and {other}. Keep one.")


def _read_text(column: Column) -> pd.api.extensions.ExtensionArray:
    return pd.array(without(column.values.cast(pa.large_string()), PLACEHOLDERS).fill_null(""), "str")


def _read_numbers(table: Table, name: str, contract: Contract, *, remedy: str) -> np.ndarray:
    around = partial(context, table, name, contract, dates=False)
    return read_numbers(table[name], contract.decimal, remedy=remedy, context=around)


def _read_dates(table: Table, name: str, contract: Contract, *, remedy: str) -> np.ndarray:
    around = partial(context, table, name, contract, dates=True)
    short = contract.spelling.get(name, "").endswith("/yy")
    return read_dates(table[name], contract.day_first, remedy=remedy, context=around, short_years=short)


def _read_time(table: Table, name: str, contract: Contract) -> np.ndarray:
    column = table[name]
    if (contract.time_kind or kinds.time_kind(column)) == "date":
        seconds = _read_dates(table, name, contract, remedy="Fix it, or remove the row.")
    else:
        numbers = _read_numbers(table, name, contract, remedy="Fix it: this study's times are numbers.")
        seconds = numbers * UNIT_SECONDS[contract.time_unit]
    if (missing := np.isnan(seconds)).any():
        raise column.fault(missing, "gives the row no time. Fill it in, or remove the row.")
    return seconds
