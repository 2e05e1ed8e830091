"""A release is what an institution sends for one question: named arrays, declared in advance.

Both ends build the declaration from the study. The gate holds an answer to it before the answer
leaves, and the coordinator before it joins the sum. Values travel as 64-bit fixed point, so a sum
is exact and does not depend on the order of the replies.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from shared.study.settings import MAX_MEMBERS

Arrays = dict[str, np.ndarray]

MAX_ROWS = 2**28
"""The most rows that one institution may stand for."""


class ReleaseError(ValueError):
    """An answer breaks its declaration. The text names the array, never a value."""


@dataclass(frozen=True)
class Declared:
    """One array of a release."""

    shape: tuple[int, ...]
    sensitivity: float
    """How far one row can move the array, as a Euclidean length. Infinite where nothing bounds it."""
    limit: float = MAX_ROWS
    """No cell of one institution's array is larger than this in size."""
    signed: bool = False
    fresh: bool = False
    """Whether it differs each time it is asked for. Other arrays are unmasked for only one cohort in a run."""

    @property
    def scale(self) -> float:
        """The finest power of two at which the largest consortium's sum still fits in 63 bits."""
        return 2.0 ** (62 - math.ceil(math.log2(self.limit * MAX_MEMBERS)))

    def admits(self, values: np.ndarray, scale: float) -> bool:
        # Written so that NaN fails both comparisons.
        top = self.limit * scale
        return not values.size or bool(values.min() >= (-top if self.signed else 0) and values.max() <= top)


def bounded_sum(shape: tuple[int, ...], *, each: float, sensitivity: float, fresh: bool = False) -> Declared:
    """Sums to which one row adds a value between `-each` and `each`."""
    return Declared(shape, sensitivity, limit=each * MAX_ROWS, signed=True, fresh=fresh)


@dataclass(frozen=True)
class Release:
    name: str
    arrays: Mapping[str, Declared]
    budget_share: float
    """This kind of release's weight when a privacy budget is divided."""
    part: str = "train"
    """Which rows it is about: `train`, `validation` or `test`."""
    sampled: bool = False
    """Whether it is made in every round, from a Poisson sample of units."""
    times: int = 1
    """Otherwise, how often it is made in a run."""

    def noised(self) -> "Release":
        """With noise, any cell can be negative, and no answer comes twice."""
        return replace(
            self, arrays={name: replace(each, signed=True, fresh=True) for name, each in self.arrays.items()}
        )

    def to_fixed_point(self, answer: Mapping[str, np.ndarray]) -> Arrays:
        self._check(answer, fixed=False)
        return {
            name: np.asarray(np.rint(np.multiply(answer[name], declared.scale, dtype=np.float64)), np.int64)
            for name, declared in self.arrays.items()
        }

    def check_fixed_point(self, reply: Mapping[str, np.ndarray]) -> None:
        self._check(reply, fixed=True)

    def total(self, replies: Iterable[Mapping[str, np.ndarray]]) -> Arrays:
        """The sum of fixed-point replies, as floats."""
        sums = {name: np.zeros(declared.shape, np.int64) for name, declared in self.arrays.items()}
        for reply in replies:
            for name in sums:
                sums[name] += reply[name]
        return self.to_floats(sums)

    def to_floats(self, fixed: Arrays) -> Arrays:
        return {name: np.asarray(values / self.arrays[name].scale) for name, values in fixed.items()}

    def admits_total(self, fixed: Arrays, members: int) -> bool:
        """Whether this many sound replies could have this sum."""
        return all(
            self.arrays[name].admits(values, self.arrays[name].scale * members) for name, values in fixed.items()
        )

    def _check(self, arrays: Mapping[str, np.ndarray], *, fixed: bool) -> None:
        if arrays.keys() != self.arrays.keys():
            raise ReleaseError(f"its {self.name} does not have the declared arrays")
        for name, declared in self.arrays.items():
            values = arrays[name]
            if values.shape != declared.shape or (fixed and values.dtype != np.int64):
                raise ReleaseError(f"its {name!r} has the wrong shape or type")
            if not declared.admits(values, declared.scale if fixed else 1):
                raise ReleaseError(f"its {name!r} is not finite, or is out of range")
