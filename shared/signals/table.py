"""The summed table and the key to it, as a member keeps them. They are never part of a model's bundle."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import safetensors
import safetensors.numpy

from shared.errors import InputError
from shared.masking.masks import digest
from shared.storage import write_atomically
from shared.study.contract import Contract
from shared.study.settings import Study
from shared.sums.release import Arrays

TABLE_FORMAT = 1
FOLDER, _KEY = "signals", "key"
CELLS = ("period", "bucket", "payments", "frauds")


def buckets_of(column: pd.Series, key: bytes, buckets: int) -> np.ndarray:
    """By a keyed hash, so that whoever lacks the key cannot look a name up. -1 where the value is missing."""
    digests = (hashlib.blake2b(text.encode(), digest_size=8, key=key).digest() for text in column.cat.categories)
    return np.append((np.frombuffer(b"".join(digests), ">u8") % buckets).astype(np.int64), -1)[
        column.cat.codes.to_numpy()
    ]


def filled_cells(total: Arrays, first: int) -> Arrays:
    """Of a summed stretch of the table that starts at period `first`."""
    counts = {name: np.rint(values).astype(np.int64) for name, values in total.items()}
    periods, buckets = (counts["payments"] | counts["frauds"]).nonzero()
    return {"period": periods + first, "bucket": buckets.copy()} | {
        name: each[periods, buckets] for name, each in counts.items()
    }


def read_key(folder: Path) -> bytes | None:
    return (folder / _KEY).read_bytes() if (folder / _KEY).exists() else None


def keep_key(folder: Path, key: bytes) -> None:
    folder.mkdir(mode=0o700, exist_ok=True)
    if key != read_key(folder):
        write_atomically(folder / _KEY, key, private=True)


def _path(folder: Path, study: Study) -> Path:
    """Exact counts in a private run's features would fall outside its epsilon, so the two kinds are kept apart."""
    return folder / ("noisy.safetensors" if study.privacy.epsilon else "table.safetensors")


def _terms(contract: Contract, key: bytes) -> str:
    """Two tables with the same terms can be joined."""
    shape = (
        contract.shared_entity,
        contract.seconds(contract.signal_period),
        contract.signal_buckets,
        contract.delay_seconds,
    )
    return json.dumps([*shape, hashlib.sha256(b"terms" + key).hexdigest()])


@dataclass(frozen=True, eq=False)
class SignalTable:
    key: bytes
    cells: Arrays
    """Those that are not empty."""
    periods: range

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SignalTable) and self._checksum == other._checksum

    def __hash__(self) -> int:
        return hash(self._checksum)

    @cached_property
    def _checksum(self) -> bytes:
        return digest(self.key, repr(self.periods), *(self.cells[name].tobytes() for name in CELLS))

    @staticmethod
    def load(folder: Path, study: Study) -> "SignalTable | None":
        """None if there is none, or it was made with another key or shape. It is read again only when it changes."""
        if not (path := _path(folder, study)).exists() or (key := read_key(folder)) is None:
            return None
        status = path.stat()
        return _loaded(path, _terms(study.data, key), key, status.st_mtime_ns, status.st_ino)

    def joined(self, cells: Arrays, periods: range) -> Self:
        """The new periods replace their old selves. Old ones that would be left beyond a gap are dropped."""
        if periods.start > self.periods.stop or periods.stop < self.periods.start:
            return type(self)(self.key, cells, periods)
        kept = (self.cells["period"] < periods.start) | (self.cells["period"] >= periods.stop)
        whole = range(min(self.periods.start, periods.start), max(self.periods.stop, periods.stop))
        return type(self)(self.key, {name: np.append(self.cells[name][kept], cells[name]) for name in CELLS}, whole)

    def save(self, folder: Path, study: Study) -> None:
        keep_key(folder, self.key)
        about = {
            "format": TABLE_FORMAT,
            "terms": _terms(study.data, self.key),
            "start": self.periods.start,
            "stop": self.periods.stop,
        }
        packed = safetensors.numpy.save(self.cells, {key: str(value) for key, value in about.items()})
        write_atomically(_path(folder, study), packed, private=True)

    def of_buckets(self, buckets: np.ndarray) -> Arrays:
        starts, ends = (np.searchsorted(self._by_bucket[1], buckets, side) for side in ("left", "right"))
        sizes = ends - starts
        rows = self._by_bucket[0][np.repeat(starts - sizes.cumsum() + sizes, sizes) + np.arange(sizes.sum())]
        return {name: values[rows] for name, values in self.cells.items()}

    @cached_property
    def _by_bucket(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self.cells["bucket"], kind="stable")
        return order, self.cells["bucket"][order]


@lru_cache(maxsize=2)
def _loaded(path: Path, terms: str, key: bytes, *unchanged: int) -> "SignalTable | None":
    try:
        with safetensors.safe_open(path, "numpy") as file:
            about = file.metadata()
            if about["format"] != str(TABLE_FORMAT):
                raise InputError(f"The signals in {path.parent} have format {about['format']}. Upgrade fedfraud.")
            cells, periods = (
                {name: file.get_tensor(name) for name in CELLS},
                range(int(about["start"]), int(about["stop"])),
            )
            return SignalTable(key, cells, periods) if about["terms"] == terms else None
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError):
        raise InputError(f"{path} is damaged. Remove it, and ask the coordinator to refresh with --whole.") from None
