"""Dealing one table's rows to simulated banks.

What is dealt is a *unit*: a row, or all the rows of one entity. Every skewed partition sorts units
into kinds, and deals each kind to the banks in shares drawn from a Dirichlet distribution.
"""

import numpy as np
import pandas as pd

from client.split import in_training_period, labels_of
from shared.errors import InputError
from shared.features.measures import signed_log
from shared.seeds import stream
from shared.study.settings import MAX_MEMBERS, Study

_KINDS = 6
_CLUSTERED_ROWS = 20_000


def by_owner(values: pd.Categorical, what: str, banks: int | None) -> tuple[np.ndarray, list[str]]:
    """Each row's bank, and the banks' names: one for each value, or the values grouped into `banks`."""
    values = values.remove_unused_categories()
    names, codes = list(values.categories), values.codes.astype(np.intp)
    if (codes < 0).any():
        names, codes = [*names, "(empty)"], np.where(codes < 0, len(names), codes)
    if banks is not None and banks > len(names):
        raise InputError(f"{what} gives {len(names)} banks, not {banks}. Leave out --banks.")
    if banks in (None, len(names)):
        if len(names) > MAX_MEMBERS:
            raise InputError(f"{what} gives {len(names):,} banks, which is too many. Group them with --banks.")
        return codes, names
    assert banks is not None
    # The largest value first, each to the bank with the fewest rows so far.
    sizes, loads, bank_of = np.bincount(codes), np.zeros(banks), np.empty(len(names), np.intp)
    for value in np.argsort(-sizes, kind="stable"):
        bank_of[value] = loads.argmin()
        loads[bank_of[value]] += sizes[value]
    return bank_of[codes], bank_names(banks)


def bank_names(banks: int) -> list[str]:
    return [f"bank-{number:0{len(str(banks))}}" for number in range(1, banks + 1)]


def deal(table: pd.DataFrame, study: Study, banks: int) -> np.ndarray:
    """Each row's bank."""
    settings, rng = study.simulation, stream(study.seed, "partition")
    unit = _units(table, study)
    if banks > unit.max() + 1:
        raise InputError(
            f"{banks} banks are too many for {unit.max() + 1} rows or entities. Ask for fewer with --banks."
        )
    if settings.partition in (None, "iid"):
        return (rng.permutation(unit.max() + 1) % banks)[unit]

    # Kinds come from the training period where they can, so that later rows cannot move earlier ones.
    contract = study.data
    fitted = in_training_period(table[contract.time].to_numpy(), study) if contract.time else np.ones(len(table), bool)
    fraud = labels_of(table, study) == 1
    # An entity takes its kind from its first fraud, or else from its first row.
    order = np.lexsort((~fraud, ~fitted))
    typical = order[np.unique(unit[order], return_index=True)[1]]
    kind = _kinds(table, study, fraud, fitted)[typical]
    bounds = rng.dirichlet(np.full(banks, settings.alpha), 2 * _KINDS).cumsum(axis=1)
    draws, bank = rng.random(len(kind)), np.empty(len(kind), np.intp)
    for value in np.unique(kind):
        bank[kind == value] = np.searchsorted(bounds[value, :-1], draws[kind == value])
    # However skewed the draw, every bank gets a unit.
    for empty in np.setdiff1d(np.arange(banks), bank):
        bank[np.argmax(bank == np.bincount(bank).argmax())] = empty
    return bank[unit]


def _units(table: pd.DataFrame, study: Study) -> np.ndarray:
    """Numbered in order of appearance, so that how identifiers are spelt changes nothing."""
    rows = np.arange(len(table))
    if not (study.data.entities and study.simulation.whole_entities):
        return rows
    codes = table[study.data.entities[0]].cat.codes.to_numpy()
    return pd.factorize(np.where(codes >= 0, codes, -1 - rows))[0]


def _kinds(table: pd.DataFrame, study: Study, fraud: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    contract, partition = study.data, study.simulation.partition
    if partition in ("quantity", "label"):
        return fraud * int(partition == "label")
    if not contract.numeric:
        raise InputError(
            f"The {partition} partition clusters numeric columns, and there are none. Try --partition label."
        )
    points = signed_log(table[list(contract.numeric)].to_numpy(np.float32))
    known = pd.DataFrame(points[fitted][:: max(1, fitted.sum() // _CLUSTERED_ROWS)])
    points = np.nan_to_num((points - known.mean().to_numpy()) / (known.std().to_numpy() + 1e-9))
    groups = [~fraud, fraud] if partition == "fraud-type" else [np.ones(len(table), bool)]
    kinds = np.zeros(len(table), np.intp)
    for number, group in enumerate(groups):
        kinds[group] = number * _KINDS + _clusters(points[group], fitted[group], study.seed)
    return kinds


def _clusters(points: np.ndarray, fitted: np.ndarray, seed: int) -> np.ndarray:
    # Imported here because the other partitions should not wait for it.
    from scipy.cluster.vq import kmeans, vq

    sample = points[fitted][:: max(1, fitted.sum() // _CLUSTERED_ROWS)]
    if len(sample) < 2:
        return np.zeros(len(points), np.intp)
    centres, _ = kmeans(sample, min(_KINDS, len(sample)), iter=3, thresh=1e-3, rng=stream(seed, "clusters"))
    return vq(points, centres)[0]
