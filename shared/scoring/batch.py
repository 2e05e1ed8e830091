"""Scoring a frame, or a file of any size."""

import math
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from shared.errors import InputError
from shared.progress import Progress
from shared.scoring.drift import Drift
from shared.scoring.reading import Reading
from shared.scoring.spill import Spill
from shared.sums.release import Arrays
from shared.tables.cells import Table, loose
from shared.tables.witnesses import witnesses

if TYPE_CHECKING:
    from shared.model import Model

Block = tuple[pd.DataFrame, pd.DataFrame, Arrays]
"""The user's columns that are kept, the conformed rows, and their samples."""
Blocks = Callable[[], Iterable[Block]]


def block_of(model: "Model", kept: pd.DataFrame, table: pd.DataFrame) -> Block:
    return kept, table, model.detector.samples(table, past=np.ones(len(table), bool), wanted=np.arange(len(table)))


def scored(
    model: "Model", blocks: Blocks, progress: Progress, *, explain: bool, budget: float | None, until: float | None
) -> Iterator[pd.DataFrame]:
    """Each block's kept columns, and then its scores."""
    if until is not None:
        if not 0 < until < math.inf:
            raise InputError(f"A clip's start is a share such as 0.3, or a number of seconds, and not {until:g}.")
        blocks = partial(_cut, model, blocks, until)
    alerts = None if budget is None else _within(budget, np.concatenate([model.risks(block[2]) for block in blocks()]))
    drift, start, stale = Drift(model.detector.watched, model.facts), 0, None
    for kept, table, samples in blocks():
        scores = model.scores(samples)
        if alerts is not None:
            scores["alert"], start = alerts[start : start + len(table)] & scores["score"].notna(), start + len(table)
        if explain:
            scores = scores.join(_reasons(model, table, samples, scores["alert"].to_numpy()))
        drift.add(table)
        stale = stale or model.staleness(table)
        kept = kept.rename(columns={name: f"input_{name}" for name in scores})
        yield pd.concat([kept.reset_index(drop=True), scores], axis=1)
    for warning in filter(None, (stale, drift.warning())):
        progress.note(warning)


def _cut(model: "Model", blocks: Blocks, until: float) -> Iterator[Block]:
    return ((kept, table, model.detector.cut(samples, until)) for kept, table, samples in blocks())


def _within(budget: float, risks: np.ndarray) -> np.ndarray:
    """The riskiest rows: a share of them, or from 1 up a number. Of rows that tie, the earlier come first."""
    if not 0 < budget < math.inf:
        raise InputError(f"An alert budget is a share such as 0.01, or a number of alerts, and not {budget:g}.")
    count = min(len(risks), int(budget if budget >= 1 else round(budget * len(risks), 6)))
    if not count:
        return np.zeros(len(risks), bool)
    lowest = np.partition(risks, -count)[-count]
    alerts = risks > lowest
    alerts[np.flatnonzero(risks == lowest)[: count - alerts.sum()]] = True
    return alerts


def _reasons(model: "Model", table: pd.DataFrame, samples: Arrays, alerts: np.ndarray) -> pd.DataFrame:
    rows = np.flatnonzero(alerts | model.detector.explains_every_row)
    explanation = model.explain({name: array[rows] for name, array in samples.items()})
    return model.in_own_terms(explanation, table.iloc[rows]).table().set_axis(rows)


@contextmanager
def file_blocks(
    model: "Model", reading: Reading, path: Path, keep: Sequence[str] | None, scratch: Path
) -> Iterator[Blocks]:
    """A file that needs more than one block, and has histories, waits in a private folder under `scratch`."""
    size = model.detector.block_rows
    first = list(islice(reading.blocks(path, size), 2))
    names = _kept_names(first[0], reading, keep)
    if len(first) == 1:
        whole = [block_of(model, first[0].iloc[:, names], reading.conformed(first[0]))]
        yield lambda: whole
        return
    del first
    shown = witnesses(reading.blocks(path, size), reading.contract)

    def tables() -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        for raw in reading.blocks(path, size):
            joined = pd.concat(chain([raw], [shown])) if raw.select_dtypes("str").size else raw
            joined.attrs = raw.attrs
            yield raw.iloc[:, names], reading.conformed(joined).iloc[: len(raw)]

    if not model.study.data.entities:
        yield lambda: (block_of(model, *both) for both in tables())
        return
    try:
        with (
            tempfile.TemporaryDirectory(prefix=".fedfraud-", dir=scratch) as folder,
            closing(Spill(model.detector, tables(), Path(folder))) as spill,
        ):
            yield lambda: spill
    except sqlite3.OperationalError as error:
        raise InputError(f"Cannot keep the rows in {scratch} while their history is worked out: {error}.") from None


def _kept_names(raw: pd.DataFrame, reading: Reading, keep: Sequence[str] | None) -> list[int]:
    """By position. Unless they are named: the entities, the time, and whatever the model does not read."""
    table, contract = Table(raw), reading.contract
    if keep:
        return list(dict.fromkeys(map(table.position, keep)))
    read = (*contract.numeric, *contract.categorical, *contract.dates, *contract.text, contract.label or "")
    unkept = set(map(loose, read))
    nested = raw.iloc[:100].map(pd.api.types.is_list_like).any().to_numpy()
    return [place for place, name in enumerate(table.names) if loose(name) not in unkept and not nested[place]]
