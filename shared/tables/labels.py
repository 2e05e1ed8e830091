"""Labels as 1 (fraud), 0 (normal) or NaN (not known)."""

import re

import numpy as np

from shared.errors import InputError
from shared.study.contract import Contract
from shared.tables.cells import Column
from shared.tables.codes import canonical

_MEANINGS = {"fraud_labels": 1.0, "normal_labels": 0.0, "unlabelled": np.nan}
_LISTED = 8


def read_labels(column: Column, contract: Contract) -> np.ndarray:
    meanings = _meanings(contract)
    text, rows = canonical(column)
    values = [_key(value or "") for value in text.to_pylist()]
    unknown = np.array([value not in meanings for value in values], bool)[rows]
    if unknown.any():
        found = sorted(set(values) - {""})
        listed = ", ".join(value[:20] for value in found[:_LISTED]) + (", ..." if found[_LISTED:] else "")
        stray = values[rows[unknown.argmax()]][:20]
        raise column.fault(
            unknown,
            f"is not a known label (the column holds: {listed}).\nSay what it means with "
            f"--set unlabelled={stray}, --set fraud-labels=... or --set normal-labels=...",
        )
    return np.array([meanings[value] for value in values], np.float32)[rows]


def _meanings(contract: Contract) -> dict[str, float]:
    defaults = {"": np.nan, "na": np.nan}
    chosen: dict[str, str] = {}
    for setting, meaning in _MEANINGS.items():
        values = getattr(contract, setting)
        # A saved study spells out every list, so only a changed one counts as the user's choice.
        if values == Contract.model_fields[setting].default:
            defaults |= dict.fromkeys(map(_key, values), meaning)
            continue
        for value in map(_key, values):
            if chosen.setdefault(value, setting) != setting:
                both = f"{chosen[value]} and {setting}".replace("_", "-")
                raise InputError(f"The label {value!r} is in both {both}. Keep it in one.")
    return defaults | {value: _MEANINGS[setting] for value, setting in chosen.items()}


def _key(label: str) -> str:
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", label.strip().casefold())
