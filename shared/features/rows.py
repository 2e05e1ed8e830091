"""A row's features before any encoding: its own numbers, its calendar, its history and its categories."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from shared.features.categories import hashed
from shared.features.history import Columns, history_features, in_plain_units
from shared.features.measures import measures
from shared.signals.features import signal_names, with_signals
from shared.study.contract import DAY, Contract
from shared.study.settings import Study
from shared.sums.release import Arrays


def number_names(study: Study) -> list[str]:
    """The names of the numeric features. They follow from the study alone."""
    contract = study.data
    own = [name for name, _ in _own_numbers(with_signals(no_rows(contract), None, study), study, np.empty(0, np.intp))]
    return own + [name for entity in contract.entities for name in _recalled_names(study, entity)]


def own_features(table: pd.DataFrame, study: Study, wanted: np.ndarray) -> Arrays:
    """`numbers` (NaN where missing), `buckets` of the categories, and the `measures` compared within them."""
    contract = study.data
    buckets = [hashed(table[name], contract)[wanted] for name in contract.categorical]
    compared = [values[wanted] for values in measures(table, contract).values()] if buckets else []
    return {
        "numbers": as_matrix((values for _, values in _own_numbers(table, study, wanted)), len(wanted)),
        "buckets": as_matrix(buckets, len(wanted), np.int32),
        "measures": as_matrix(compared, len(wanted)),
    }


def recalled_features(
    table: pd.DataFrame, study: Study, entity: str, *, past: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    columns = history_features(table, study, entity, past=past, wanted=wanted)
    return as_matrix((values for _, values in columns), len(wanted))


def shown_values(study: Study, samples: Arrays) -> Arrays:
    """Each numeric feature as an analyst would read it."""
    named = zip(number_names(study), samples["numbers"].T, strict=True)
    return {name: values if name in study.data.numeric else in_plain_units(name, values) for name, values in named}


def as_matrix(columns: Iterable[np.ndarray], rows: int, kind: type = np.float32) -> np.ndarray:
    # Narrowed column by column, so that a large table is never held in double precision.
    narrowed: list[np.ndarray] = [column.astype(kind) for column in columns]
    return np.array(narrowed, kind).reshape(len(narrowed), rows).T


def no_rows(contract: Contract) -> pd.DataFrame:
    return pd.DataFrame(
        {name: pd.Categorical([]) if name in contract.coded else np.empty(0) for name in contract.columns}
    )


def _recalled_names(study: Study, entity: str) -> list[str]:
    nothing = np.empty(0, np.intp)
    columns = history_features(no_rows(study.data), study, entity, past=nothing.astype(bool), wanted=nothing)
    return [name for name, _ in columns]


def _own_numbers(table: pd.DataFrame, study: Study, wanted: np.ndarray) -> Columns:
    for name in (*study.data.numeric, *signal_names(study)):
        yield name, table[name].to_numpy()[wanted]
    yield from _calendar(table, study.data, wanted)


def _calendar(table: pd.DataFrame, contract: Contract, wanted: np.ndarray) -> Columns:
    """Only what repeats, or is an age: a raw time would teach the model its training period."""
    days = table[contract.time].to_numpy()[wanted] / DAY if contract.time_kind == "date" else None
    if days is not None:
        yield f"{contract.time}: time of day, sine", np.sin(2 * np.pi * (days % 1))
        yield f"{contract.time}: time of day, cosine", np.cos(2 * np.pi * (days % 1))
        yield f"{contract.time}: day of week", (np.floor(days) + 3) % 7  # the epoch was a Thursday
    for name in contract.dates:
        dates = table[name].to_numpy()[wanted] / DAY
        yield (name, dates) if days is None else (f"days since {name}", days - dates)
