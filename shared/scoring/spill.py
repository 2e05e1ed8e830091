"""Samples for a file that does not fit in memory. Rows wait on disk, and history is worked out entity by entity."""

import io
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import safetensors.numpy

from shared.detectors.interface import Detector, side_by_side
from shared.sums.release import Arrays
from shared.tables.arrow import from_frame, to_frame

_ROW = " row"  # no column's name starts with a space


class Spill:
    """Holds blocks of (the columns to keep, the conformed rows), and gives them back with their samples."""

    def __init__(self, detector: Detector, blocks: Iterable[tuple[pd.DataFrame, pd.DataFrame]], folder: Path) -> None:
        self._detector, self._store = detector, sqlite3.connect(folder / "rows.sqlite", isolation_level=None)
        self._store.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
            "CREATE TABLE pieces (key TEXT, piece BLOB); CREATE INDEX by_key ON pieces (key);"
        )
        self._ends = [0]
        for number, (kept, table) in enumerate(blocks):
            self._add(f"kept {number}", _packed(kept))
            self._add(f"rows {number}", _packed(table))
            self._ends.append(self._ends[-1] + len(table))
        self._blocks = range(len(self._ends) - 1)
        for entity in detector.study.data.entities:
            self._regroup(entity)
            for group in self._blocks:
                self._recall(entity, group)

    def __iter__(self) -> Iterator[tuple[pd.DataFrame, pd.DataFrame, Arrays]]:
        for number in self._blocks:
            table = self._frame(f"rows {number}")
            parts = [self._detector.own(table, np.arange(len(table)))]
            for entity in self._detector.study.data.entities:
                pieces = list(map(safetensors.numpy.load, self._pieces(f"history {number} {entity}")))
                order = np.argsort(np.concatenate([piece.pop(_ROW) for piece in pieces]))
                parts.append({name: np.concatenate([piece[name] for piece in pieces])[order] for name in pieces[0]})
            yield self._frame(f"kept {number}").reindex(table.index), table, side_by_side(parts)

    def close(self) -> None:
        self._store.close()

    def _regroup(self, entity: str) -> None:
        """Into as many groups as there are blocks, with each entity's rows in one."""
        for number in self._blocks:
            table = self._frame(f"rows {number}").set_axis(range(*self._ends[number : number + 2]))
            hashes = pd.util.hash_pandas_object(table[entity], index=False).to_numpy() % len(self._blocks)
            groups = np.where(table[entity].isna(), number, hashes).astype(np.intp)
            plain = table.astype(dict.fromkeys(table.select_dtypes("category"), "str"))
            for group, rows in plain.assign(**{_ROW: table.index}).groupby(groups):
                self._add(f"group {group} {entity}", _packed(rows))

    def _recall(self, entity: str, group: int) -> None:
        key, contract = f"group {group} {entity}", self._detector.study.data
        if not self._pieces(key):
            return
        table = self._frame(key).astype(dict.fromkeys(contract.coded, "category"))
        self._store.execute("DELETE FROM pieces WHERE key = ?", (key,))
        rows = table.pop(_ROW).to_numpy()
        recalled = self._detector.recall(
            table.set_axis(rows), entity, past=np.ones(len(rows), bool), wanted=np.arange(len(rows))
        )
        cuts = np.searchsorted(rows, self._ends)
        for number, start, end in zip(self._blocks, cuts, cuts[1:], strict=False):
            piece = {name: np.ascontiguousarray(array[start:end]) for name, array in (recalled | {_ROW: rows}).items()}
            self._add(f"history {number} {entity}", safetensors.numpy.save(piece))

    def _add(self, key: str, piece: bytes) -> None:
        self._store.execute("INSERT INTO pieces VALUES (?, ?)", (key, piece))

    def _pieces(self, key: str) -> list[bytes]:
        return [
            piece for (piece,) in self._store.execute("SELECT piece FROM pieces WHERE key = ? ORDER BY rowid", (key,))
        ]

    def _frame(self, key: str) -> pd.DataFrame:
        return to_frame(pa.concat_tables(pa.ipc.open_stream(piece).read_all() for piece in self._pieces(key)))


def _packed(frame: pd.DataFrame) -> bytes:
    table, packed = from_frame(frame), io.BytesIO()
    with pa.ipc.new_stream(packed, table.schema) as writer:
        writer.write_table(table)
    return packed.getvalue()
