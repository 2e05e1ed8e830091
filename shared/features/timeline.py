"""Sums over each entity's earlier rows, for all rows at once."""

import numpy as np
import pandas as pd


class Timeline:
    """Past rows sorted by entity and time. A *position* is an index into that order.

    For each wanted row, its entity's earlier rows lie between positions `first` and `now`. Rows at
    the same instant do not see each other, so the order of rows in a file changes nothing.
    """

    def __init__(self, entity: np.ndarray, time: np.ndarray, *, past: np.ndarray, wanted: np.ndarray) -> None:
        """`entity` holds codes, negative where missing. `past` is a mask and `wanted` lists rows."""
        self._moments, rank = np.unique(time, return_inverse=True)
        base = entity.astype(np.int64) * (len(self._moments) + 1)
        rows = np.flatnonzero(past & (entity >= 0))
        self.rows = rows[np.argsort((base + rank)[rows], kind="stable")]
        self._keys, self._entity = (base + rank)[self.rows], entity[self.rows]
        self._base, self._rank = base[wanted], rank[wanted]
        self._search_order = np.argsort(self._base + self._rank)
        self.first = self._position(self._base)
        self.now = self.before(0)

    def before(self, seconds: float, *, inclusive: bool = False) -> np.ndarray:
        """For each wanted row, the position that ends its entity's rows from over `seconds` earlier."""
        side = "right" if inclusive and seconds > 0 else "left"
        ranks = np.searchsorted(self._moments, self._moments - seconds, side=side)  # type: ignore[call-overload]
        return self._position(self._base + ranks[self._rank])

    def _position(self, keys: np.ndarray) -> np.ndarray:
        # Searching in sorted order is several times faster on large tables.
        positions = np.empty(len(keys), np.intp)
        positions[self._search_order] = np.searchsorted(self._keys, keys[self._search_order])
        return positions

    def running(self, values: np.ndarray) -> "RunningSum":
        # Restarting at each entity keeps one entity's huge amount out of another's rounding.
        sums = pd.Series(np.nan_to_num(values[self.rows].astype(np.float64))).groupby(self._entity).cumsum()
        return RunningSum(np.append(0, sums.to_numpy()), self.first)

    def so_far(self, values: np.ndarray, statistic: str, fewest: int = 1) -> np.ndarray:
        """The `median` or `mean` of the entity's earlier values. NaN where there are under `fewest`."""
        running = pd.Series(values[self.rows]).groupby(self._entity).expanding(fewest).agg(statistic).to_numpy()
        return np.append(running, np.nan)[np.where(self.now > self.first, self.now - 1, -1)]

    def in_order_of(self, ties: np.ndarray) -> np.ndarray:
        """The row at each position, if rows of one instant are sorted by `ties`."""
        return self.rows[np.lexsort((ties[self.rows], self._keys))]

    def latest(self, marked: np.ndarray, end: np.ndarray) -> np.ndarray:
        """The position of the entity's last marked row before `end`, or `first - 1` if there is none."""
        positions = np.maximum.accumulate(np.where(marked[self.rows], np.arange(len(self.rows)), -1))
        return np.maximum(np.append(-1, positions)[end], self.first - 1)

    def after(self, position: np.ndarray) -> np.ndarray:
        """The first position at a later instant than each given one. From `first - 1` that is `first`."""
        later = np.searchsorted(self._keys, self._keys, side="right")
        return np.append(0, later)[position + 1]

    def value_at(self, values: np.ndarray, position: np.ndarray, end: np.ndarray) -> np.ndarray:
        """`values` at each position that is one of the entity's rows before `end`, and NaN elsewhere."""
        valid = (position >= self.first) & (position < end)
        return np.append(values[self.rows], np.nan)[np.where(valid, position, -1)]


class RunningSum:
    def __init__(self, sums: np.ndarray, first: np.ndarray) -> None:
        self._sums, self._first = sums, first

    def until(self, end: np.ndarray) -> np.ndarray:
        return np.where(end > self._first, self._sums[end], 0)

    def between(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        return self.until(end) - self.until(start)
