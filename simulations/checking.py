"""`fedfraud check`: a profile of an export, what looks wrong in it, and a study to start from."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.compute as pc
import tomli_w

from shared.errors import InputError
from shared.study.contract import Contract
from shared.study.files import override
from shared.study.settings import Study
from shared.tables import kinds
from shared.tables.cells import Table
from shared.tables.columns import LISTS, conform, resolve_contract
from shared.tables.labels import read_labels
from shared.tables.reader import read_table
from shared.tables.suspicions import Suspicion, suspicions

# A role's patterns run from the surest to the vaguest.
_LABEL = (r"fraud|misstate", r"label|target|anomal|chargeback", r"class|flag|insp|outcome")
_YEAR = r"year"
_TIME = (r"^f(iscal)?[ _]?year$", r"time|date|posted|booked", rf"{_YEAR}|^step$|^t$|period")
_NOT_THE_TIME = r"birth|dob|expir|open|found|listing|since"
_AMOUNT = (r"amount|amt|betrag", r"^val(ue)?$|^sum$|^total$")
_ENTITY = (
    r"customer|card|account|acct|terminal|merchant|vendor|supplier|payee|client|user|seller"
    r"|firm|company|symbol|ticker|gvkey|cik|series|chan_"
)
_IDENTIFIER = r"(^|[ _])(id|key|no|nr|num|number|ref|uuid)$"
_CASE = r"aaer|^case"
_MOST_ENTITIES = 2


@dataclass(frozen=True)
class Checked:
    rows: int
    profile: list[list[str]]
    """A header, and a row for each column."""
    suspicions: list[Suspicion]
    draft: str | None


def check_file(path: Path, study: Study, *, guess: bool) -> Checked:
    raw = read_table(path, study.data)
    table, stated = Table(raw), study.model_dump(exclude_unset=True)
    guessed = _guesses(table, study.data) if guess else {}
    study = override(study, guessed)
    contract = resolve_contract(raw, study.data)
    rows = conform(raw, contract, need_label=True)
    found = suspicions(rows, contract)
    if not guess:
        return Checked(len(raw), _profile(table, contract), found, None)
    needed = (None, contract.time, contract.amount, contract.case, contract.invoice, *contract.entities)
    ignored = list(dict.fromkeys([*study.data.ignore, *(each.column for each in found if each.column not in needed)]))
    roles = study.data.model_dump(exclude_unset=True, exclude_none=True) | {"ignore": ignored}
    draft = stated | {"format": 1, "data": {key: value for key, value in roles.items() if value not in ([], ())}}
    draft |= {"detector": {"name": guessed["detector"]}} if "detector" in guessed else {}
    draft["simulation"] = stated.get("simulation", {}) | {"data": str(path.absolute())}
    return Checked(len(raw), _profile(table, contract), found, tomli_w.dumps(draft))


def _guesses(table: Table, stated: Contract) -> dict[str, Any]:
    """From the columns' names, where their values agree. What the user has said stands."""
    taken = {table.names[table.position(name)] for name in (*stated.columns, *stated.ignore)}
    distinct = {name: _distinct(table, name) for name in table.names if name not in taken}

    def take(patterns: Sequence[str], fits: Callable[[str], object], most: int = 1) -> list[str]:
        # The shortest name is the plainest: TX_FRAUD before TX_FRAUD_SCENARIO.
        names = list(distinct) if most > 1 else sorted(distinct, key=len)
        chosen = [name for each in patterns for name in names if re.search(each, name, re.I) and fits(name)][:most]
        for name in chosen:
            del distinct[name]
        return chosen

    def kind(name: str) -> str:
        return kinds.column_kind(table[name])

    def tells_the_time(name: str) -> bool:
        whole = distinct[name] > 1 and not table[name].values.null_count
        return whole and kind(name) in ("dates", "numeric") and not re.search(_NOT_THE_TIME, name, re.I)

    rows, guesses = len(table.frame), dict[str, Any]()
    for role, patterns, fits in (
        ("label", _LABEL, lambda name: 2 <= distinct[name] <= 3),
        ("time", _TIME, tells_the_time),
        ("amount", _AMOUNT, lambda name: kind(name) == "numeric"),
        ("invoice", [r"^inv(oice)?[ _]?(n|id|$)"], lambda name: distinct[name] > 20),
        ("case", [_CASE], lambda name: table[name].values.null_count > rows / 2),
    ):
        if getattr(stated, role) is None and (chosen := take(patterns, fits)):
            guesses[role] = chosen[0]
    if "label" in guesses and not _are_labels(table, guesses["label"], stated):
        guesses["unlabelled"] = _strange_labels(table, guesses["label"], stated)
    if not stated.entities:
        guesses["entities"] = take(
            [_ENTITY], lambda name: 20 < distinct[name] < 0.8 * rows and _is_code(table, name), _MOST_ENTITIES
        )
    guesses["ignore"] = [
        *stated.ignore,
        *take([f"{_IDENTIFIER}|{_ENTITY}"], lambda name: distinct[name] >= 0.8 * rows and _is_code(table, name), 100),
    ]
    if re.search(_YEAR, guesses.get("time", ""), re.I) and kind(guesses["time"]) == "numeric":
        keys = [table.position(name) for name in (guesses["time"], *(stated.entities or guesses["entities"])[:1])]
        annual = len(keys) > 1 and table.frame.iloc[:, keys].duplicated().mean() < 0.1
        guesses |= {"time-unit": "year"} | ({"detector": "df-fraudnet"} if annual else {})
    elif not (stated.label or "label" in guesses):
        guesses["detector"] = "mf-gan"
    return guesses


def _distinct(table: Table, name: str) -> int:
    return pc.count_distinct(table[name].values).as_py()


def _is_code(table: Table, name: str) -> bool:
    """Text or whole numbers, and by its name no measure such as `customer_age`."""
    sample = pd.to_numeric(kinds.sample_of(table[name]).values.to_pandas().astype("str"), errors="coerce").dropna()
    return not re.search(r"(^|[ _])(age|count|limit|balance|score|days|rate|type)$", name, re.I) and bool(
        (sample % 1 == 0).all()
    )


def _are_labels(table: Table, name: str, contract: Contract) -> bool:
    try:
        read_labels(table[name], contract)
    except InputError:
        return False
    return True


def _strange_labels(table: Table, name: str, contract: Contract) -> list[str]:
    """Beside a known word for each class, a third value means "not known yet". Otherwise the user must say."""
    values = [str(value) for value in table[name].values.drop_null().unique().to_pylist()]
    strange = [value for value in values if value.casefold() not in (*contract.fraud_labels, *contract.normal_labels)]
    return strange if len(values) - len(strange) == 2 and not strange[0].isdigit() else []


def _profile(table: Table, contract: Contract) -> list[list[str]]:
    roles = {name: kind for kind in (*LISTS, "ignore", "entities") for name in getattr(contract, kind)}
    roles |= {getattr(contract, role): role for role in ("label", "time", "amount", "case", "invoice")}
    rows = [["Column", "Read as", "Empty", "Distinct", "For example"]]
    for name in table.names:
        try:
            values = table[name].values
        except InputError:
            rows.append([name, roles[name], "", "", ""])
            continue
        examples = ", ".join(str(value)[:24] for value in values.drop_null()[:1_000].unique()[:2].to_pylist())
        empty = values.null_count / len(values)
        rows.append(
            [name, roles[name].replace("entities", "entity"), f"{empty:.1%}", f"{_distinct(table, name):,}", examples]
        )
    return rows
