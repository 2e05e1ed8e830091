"""A row's features before any encoding: its own numbers, its calendar, its history and its categories."""

import numpy as np
import pandas as pd

from shared.features.categories import hashed
from shared.features.history import Columns, history_features
from shared.features.measures import measures
from shared.study.contract import DAY, Contract
from shared.study.settings import Study
from shared.sums.release import Arrays


def number_names(study: Study) -> list[str]:
    """The names of the numeric features. They follow from the study alone."""
    contract, nothing = study.data, np.empty(0, np.intp)
    empty = pd.DataFrame(
        {name: pd.Categorical([]) if name in contract.entities else np.empty(0) for name in contract.columns}
    )
    return [name for name, _ in _numbers(empty, study, past=nothing.astype(bool), wanted=nothing)]


def row_features(table: pd.DataFrame, study: Study, *, past: np.ndarray, wanted: np.ndarray) -> Arrays:
    """`numbers` (NaN where missing), `buckets` of the categories, and the `measures` compared within them."""
    contract = study.data
    # Filled column by column, so that a large table is never held in double precision.
    numbers = np.empty((len(wanted), len(number_names(study))), np.float32, order="F")
    for index, (_, values) in enumerate(_numbers(table, study, past=past, wanted=wanted)):
        numbers[:, index] = values
    buckets = [hashed(table[name], contract)[wanted] for name in contract.categorical]
    compared = [values[wanted] for values in measures(table, contract).values()] if buckets else []
    return {
        "numbers": numbers,
        "buckets": np.array(buckets, np.int32).reshape(len(buckets), len(wanted)).T,
        "measures": np.array(compared, np.float32).reshape(len(compared), len(wanted)).T,
    }


def _numbers(table: pd.DataFrame, study: Study, *, past: np.ndarray, wanted: np.ndarray) -> Columns:
    for name in study.data.numeric:
        yield name, table[name].to_numpy()[wanted]
    yield from _calendar(table, study.data, wanted)
    yield from history_features(table, study, past=past, wanted=wanted)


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
