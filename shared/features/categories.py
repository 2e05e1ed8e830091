"""One encoding of a categorical column for all institutions. Only hash buckets leave, never a value's text.

A bucket that is common enough gets a *slot*, with statistics: how common it is, what its usual
measures are, and how often it is fraud. Every other bucket, seen or not, shares slot 0.
"""

import hashlib

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from shared.features.measures import SPREAD_FLOOR, measure_columns
from shared.features.scaling import constant, squash
from shared.study.contract import Contract
from shared.study.settings import Study
from shared.sums.release import Arrays, Declared, bounded_sum

_ASSUMED_DISTINCT, _MAX_SLOTS, _MAX_BUCKETS = 1_024, 2**15, 2**20
_BUCKETS_PER_VALUE = 64  # so that about one value in 64 shares its bucket
_MIN_BUCKETS = 2**14
_STAPLE_ROWS, _STAPLE_SHARE = 30, 0.01
FLAGGED_VALUES = 16
_MAX_MEASURE = 40.0
_FOLDS = 4
_PRIOR_FRAUDS = 2.0


def _distinct(name: str, contract: Contract) -> int:
    return max(1, contract.distinct.get(name, _ASSUMED_DISTINCT))


def bucket_count(name: str, contract: Contract) -> int:
    return min(max(_BUCKETS_PER_VALUE * _distinct(name, contract), _MIN_BUCKETS), _MAX_BUCKETS)


def hashed(column: pd.Series, contract: Contract) -> np.ndarray:
    """Each row's bucket. A missing value is a category of its own."""
    buckets = bucket_count(str(column.name), contract)
    digests = (hashlib.blake2b(text.encode(), digest_size=8).digest() for text in [*column.cat.categories, ""])
    return (np.frombuffer(b"".join(digests), ">u8") % buckets).astype(np.int32)[column.cat.codes.to_numpy()]


def _folds(count: int) -> np.ndarray:
    """Consecutive stretches, so that one burst of fraud falls in one fold."""
    return np.arange(count) * _FOLDS // max(count, 1)


class Category:
    def __init__(self, study: Study, index: int) -> None:
        contract, self._index = study.data, index
        name = self._name = contract.categorical[index]
        compared = list(measure_columns(contract))
        self._buckets, self._slots = (
            bucket_count(name, contract),
            1 + min(_distinct(name, contract), _MAX_SLOTS),
        )
        self._min_rows = study.features.min_category_rows
        self.flags = min(_distinct(name, contract), FLAGGED_VALUES)
        self.names = [f"{name}: rarity", f"{name}: fraud record"] + [
            f"{name}: {measure} against usual{unit}" for unit in ("", ", in spreads") for measure in compared
        ]
        shape, reach = (self._slots, len(compared)), len(compared) ** 0.5
        self.ranges = self._keyed(seen=Declared((self._buckets,), sensitivity=np.inf))
        self.moments = self._keyed(
            rows=Declared((self._slots,), sensitivity=1),
            labels=Declared((_FOLDS, 2, self._slots), sensitivity=np.inf),  # a new row shifts the folds
            present=Declared(shape, sensitivity=reach),
            sums=bounded_sum(shape, each=_MAX_MEASURE, sensitivity=reach * _MAX_MEASURE),
            squares=bounded_sum(shape, each=_MAX_MEASURE**2, sensitivity=reach * _MAX_MEASURE**2),
        )

    def _keyed(self, **arrays: object) -> dict:
        return {f"category{self._index}.{name}": array for name, array in arrays.items()}

    def _own(self, arrays: Arrays, *names: str) -> list[np.ndarray]:
        return [arrays[f"category{self._index}.{name}"] for name in names]

    def answer_ranges(self, samples: Arrays) -> Arrays:
        # Capped one short of the minimum, so that a value seen at one institution only, such as a customer's
        # number, gets no statistics unless it shares a bucket. A large share of the rows is no one person's.
        counts = np.bincount(samples["buckets"][:, self._index], minlength=self._buckets)
        staple = counts >= max(_STAPLE_ROWS, _STAPLE_SHARE * counts.sum())
        return self._keyed(seen=np.minimum(counts, self._min_rows - 1 + staple))

    def conclude_ranges(self, total: Arrays) -> Arrays:
        (seen,) = self._own(total, "seen")
        common = np.flatnonzero(seen >= self._min_rows - (total["members"] <= 1))
        kept = common[np.argsort(-seen[common], kind="stable")[: self._slots - 1]]
        return self._keyed(buckets=np.sort(kept).astype(np.int32))

    def _slot(self, buckets: Tensor, facts: Arrays) -> Tensor:
        (known,), slots = self._own(facts, "buckets"), np.zeros(self._buckets, np.int32)
        slots[known] = 1 + np.arange(len(known))
        return torch.from_numpy(slots).index_select(0, buckets[:, self._index]).long()

    def answer_moments(self, samples: Arrays, facts: Arrays) -> Arrays:
        slot, labelled = self._slot(torch.from_numpy(samples["buckets"]), facts).numpy(), ~np.isnan(samples["label"])
        values = np.clip(samples["measures"].astype(np.float64), -_MAX_MEASURE, _MAX_MEASURE)

        def by_slot(columns: np.ndarray) -> np.ndarray:
            sums = [np.bincount(slot, np.nan_to_num(column), self._slots) for column in columns.T]
            return np.reshape(sums, (columns.shape[1], self._slots)).T

        cells = (_folds(labelled.sum()) * 2 + samples["label"][labelled].astype(np.intp)) * self._slots + slot[labelled]
        return self._keyed(
            rows=np.bincount(slot, minlength=self._slots),
            labels=np.bincount(cells, minlength=_FOLDS * 2 * self._slots).reshape(_FOLDS, 2, -1),
            present=by_slot(~np.isnan(values)),
            sums=by_slot(values),
            squares=by_slot(values**2),
        )

    def conclude_moments(self, total: Arrays) -> Arrays:
        rows, labels, present, sums, squares = self._own(total, "rows", "labels", "present", "sums", "squares")
        # Slot 0 mixes unrelated values, and a mean over a row or two would give those rows away.
        count = np.where((present >= self._min_rows) & (np.arange(self._slots) > 0)[:, None], present, np.nan)
        usual = sums / count
        # Row k leaves fold k out, so that no training row's own label is in its feature. The last has all.
        normal, fraud = np.moveaxis(labels.sum(axis=0) - np.append(labels, 0 * labels[:1], axis=0), 1, 0)
        odds = fraud.sum(axis=1, keepdims=True) / np.maximum(normal.sum(axis=1, keepdims=True), 1)
        own_rows = np.append(0, rows[1:])
        return self._keyed(
            rarity=(np.log(np.maximum(own_rows.max(), 1) / np.maximum(own_rows, 1)) / 4).astype(np.float32),
            flag=np.where(own_rows > 0, np.argsort(np.argsort(-own_rows, kind="stable")), self.flags).astype(np.int32),
            record=np.log((fraud + _PRIOR_FRAUDS) / (normal * odds + _PRIOR_FRAUDS)).astype(np.float32),
            usual=usual.astype(np.float32),
            spread=(np.sqrt(np.maximum(squares / count - usual**2, 0)) + SPREAD_FLOOR).astype(np.float32),
        )

    def remarks(self, total: Arrays) -> list[str]:
        (rows,) = self._own(total, "rows")
        if (share := rows[0] / max(rows.sum(), 1)) < 0.3:
            return []
        return [
            f"{share:.0%} of rows have a {self._name!r} that is rare or at one bank only, and the model cannot use it. "
            "If it identifies a card or a customer, name it with --entity."
        ]

    def features(self, batch: dict[str, Tensor], facts: Arrays) -> tuple[Tensor, Tensor]:
        """The columns in `names`, and one flag for each of the commonest values."""
        slot, record = self._slot(batch["buckets"], facts), constant(self._own(facts, "record")[0])
        rarity, flag, usual, spread = (
            constant(fact)[slot] for fact in self._own(facts, "rarity", "flag", "usual", "spread")
        )
        seen, gap = record[batch["fold"], slot] if "fold" in batch else record[_FOLDS][slot], batch["measures"] - usual
        columns = [rarity[:, None], seen[:, None], squash(2 * gap), squash(gap / spread)]
        return torch.cat(columns, dim=1), (flag[:, None] == torch.arange(self.flags)).float()


def with_folds(samples: Arrays, *, training: bool) -> Arrays:
    """Say which fraud record each sample may see. Training samples must be all the labelled ones, in order."""
    return samples | {"fold": _folds(len(samples["numbers"]))} if training else samples
