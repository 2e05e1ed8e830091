"""How one institution's export differs from the consortium's data contract. It never leaves the institution."""

import re
from typing import Annotated, Any, Literal

import pandas as pd
from pydantic import Field

from shared.errors import InputError, suggestion
from shared.study.contract import Contract, TimeUnit
from shared.study.section import Names, Section
from shared.tables.cells import Table
from shared.tables.codes import read_codes
from shared.tables.columns import conform

_SPELLING = ("encoding", "sheet", "decimal", "day_first", "time_unit", "fraud_labels", "normal_labels", "unlabelled")
_NAMING = (
    "label",
    "time",
    "amount",
    "entities",
    "numeric",
    "categorical",
    "dates",
    "text",
    "files",
    "case",
    "segment",
    "invoice",
    "shared_entity",
)


class ColumnMapping(Section):
    columns: dict[str, str] = {}  # noqa: RUF012
    """Our name for each of the contract's columns, where it differs."""
    units: dict[str, Annotated[float, Field(gt=0)]] = {}  # noqa: RUF012
    """What our numbers are multiplied by to give the contract's, such as 0.01 for cents."""
    values: dict[str, dict[str, str]] = {}  # noqa: RUF012
    """For a categorical column, the contract's value for each of ours that differs."""
    encoding: str = "utf-8"
    """The text encoding of our CSV file."""
    sheet: str | None = None
    """Which sheet of our workbook to read."""
    decimal: Literal[".", ","] | None = None
    """Our decimal mark, where the file leaves it ambiguous."""
    day_first: bool | None = None
    """Whether our 03/04/2024 is in April, where the file leaves it ambiguous."""
    time_unit: TimeUnit | None = None
    """What 1 means in our time column, if it holds numbers. Where the contract has dates, they count from 1970."""
    fraud_labels: Names | None = None
    """Our label values that mean fraud."""
    normal_labels: Names | None = None
    """Our label values that mean no fraud."""
    unlabelled: Names | None = None
    """Our label values that mean "not known yet"."""

    def check(self, contract: Contract) -> None:
        tables = {
            "columns": (*contract.columns, contract.segment or ""),
            "units": contract.numeric,
            "values": contract.categorical,
        }
        for table, known in tables.items():
            for name in getattr(self, table):
                if name not in known:
                    raise InputError(f"[{table}] cannot map {name!r} under this contract. {suggestion(name, known)}")
        for name in self.values:
            self._renamed(name)
        ours = [self.columns.get(name, name).casefold() for name in contract.columns]
        if twice := [name for name in ours if ours.count(name) > 1]:
            raise InputError(f"[columns] gives the column {twice[0]!r} to two of the contract's. Give each its own.")

    def own(self, contract: Contract) -> Contract:
        """The contract in our names and spelling, so that a message about a cell speaks of our file."""

        def ours(names: Any) -> Any:
            return tuple(map(ours, names)) if isinstance(names, tuple) else self.columns.get(names, names)

        spelling = {key: getattr(self, key) for key in _SPELLING if getattr(self, key) is not None}
        if self.time_unit:
            spelling["time_kind"] = "number"
        # How the coordinator's own sample spelt its numbers and dates says nothing about ours.
        unknown: dict[str, Any] = {"sheet": None, "decimal": None, "day_first": None, "spelling": {}}
        return contract.model_copy(update=unknown | spelling | {key: ours(getattr(contract, key)) for key in _NAMING})

    def in_our_names(self, text: str) -> str:
        if not self.columns:
            return text
        names = "|".join(map(re.escape, sorted(self.columns, key=len, reverse=True)))
        # Only where a feature's name has a column's: at its start, or after one of its joints.
        return re.sub(
            rf"(?:^|(?<=: )|(?<=/ )|(?<=of )|(?<=per )|(?<=since ))({names})(?!\w)",
            lambda found: self.columns[found[1]],
            text,
        )

    def conform(self, raw: pd.DataFrame, own: Contract, contract: Contract, *, need_label: bool) -> pd.DataFrame:
        """Our rows, read by our `own` form of the contract, in the contract's names, units and values."""
        names = dict(zip(own.columns, contract.columns, strict=True))
        table = conform(raw, own, need_label=need_label).rename(columns=names)
        for name, factor in self.units.items():
            # Dividing gives 12.34 for 1234 cents exactly, which multiplying by 0.01 does not always.
            table[name] = table[name] / (1 / factor) if factor < 1 else table[name] * factor
        for name in self.values:
            text = table[name].astype("str")
            table[name] = text.map(self._renamed(name)).fillna(text).astype("str").astype("category")
        return table

    def _renamed(self, name: str) -> dict[str, str]:
        """Spelt as the reader spells categories."""
        values = self.values[name]
        pairs = Table(pd.DataFrame({"ours": list(values), "theirs": list(values.values())}, dtype="str"))
        ours, theirs = (pd.Series(read_codes(pairs[side], loose=True)) for side in pairs.names)
        if (unclear := ours.isna() | theirs.isna() | ours.duplicated()).any():
            raise InputError(
                f"[values] cannot map {list(values)[unclear.argmax()]!r} of {name}: one side reads as an empty cell, "
                "or it is another of the values in a different letter case."
            )
        return dict(zip(ours, theirs, strict=True))
