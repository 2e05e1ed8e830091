"""The quantities that are compared with what is usual for an entity or a category."""

import numpy as np
import pandas as pd

from shared.study.contract import Contract

_MAX_COLUMNS = 4
SPREAD_FLOOR = 0.1
"""Added to a usual spread, so that a history with no variation does not make every change huge."""


def signed_log(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * np.log1p(np.abs(values))


def measure_columns(contract: Contract) -> dict[str, tuple[str, str | None]]:
    """Each measure's name, with its column and the column that it is divided by, if any.

    A narrow table also gets the amount against each other number: price per unit, amount per item.
    """
    if not contract.numeric:
        return {}
    first = contract.amount or contract.numeric[0]
    others = [name for name in contract.numeric if name != first]
    if len(others) >= _MAX_COLUMNS:
        return {first: (first, None)} if contract.amount else {}
    return {name: (name, None) for name in (first, *others)} | {f"{first} per {name}": (first, name) for name in others}


def measures(table: pd.DataFrame, contract: Contract) -> dict[str, np.ndarray]:
    """The measures on a log scale, where a ratio is a difference."""
    return {
        name: signed_log(table[column].to_numpy()) - (signed_log(table[per].to_numpy()) if per else 0)
        for name, (column, per) in measure_columns(contract).items()
    }
