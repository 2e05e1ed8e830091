"""Choosing between two readings of a column, such as `1,234` or `03/04/2024`, without guessing."""

from dataclasses import dataclass

import numpy as np

from shared.tables.cells import Column


@dataclass(frozen=True)
class Readings:
    """Each row's value under two conventions, NaN where it is not valid under that one."""

    first: np.ndarray
    second: np.ndarray
    present: np.ndarray

    @property
    def unreadable(self) -> np.ndarray:
        return self.present & np.isnan(self.first) & np.isnan(self.second)

    @property
    def ambiguous(self) -> np.ndarray:
        return ~np.isnan(self.first) & ~np.isnan(self.second) & (self.first != self.second)

    @property
    def evidence(self) -> set[bool]:
        """True if some row can be read only the first way, and False if some only the second."""
        return {first for first in (True, False) if self._only(first).any()}

    def _only(self, first: bool) -> np.ndarray:
        valid, invalid = (self.first, self.second) if first else (self.second, self.first)
        return ~np.isnan(valid) & np.isnan(invalid)

    def settle(self, column: Column, first: bool | None, *, question: str, setting: str) -> np.ndarray:
        """One value for each row. Ambiguous rows follow the setting `first`, or else the other rows."""
        if self.ambiguous.any():
            evidence = self.evidence
            if len(evidence) == 2:
                rarer = min(self._only(True), self._only(False), key=np.sum)
                raise column.fault(rarer, "is spelt unlike the rest of the column. Spell them all one way.")
            if first is None and not evidence:
                raise column.fault(self.ambiguous, question)
            if first is not None and evidence == {not first}:
                raise column.fault(self._only(not first), f"contradicts {setting}. Change one of them.")
            first = True in evidence if first is None else first
        chosen, other = (self.first, self.second) if first else (self.second, self.first)
        return np.where(np.isnan(chosen), other, chosen)
