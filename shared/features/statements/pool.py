"""The candidate ratios: classic ones, each column as it stands, each line item's growth, and each pair of items.

A *candidate* is a number. The study fixes how many there are, and the fact `items` which columns they stand for.
"""

import re
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from shared.detectors.interface import Domain
from shared.features.statements.classic import CLASSIC, Books, applies, growth, over
from shared.features.statements.columns import StatementColumns

_KINDS = {
    Domain.CASH_FLOW: r"cash.?(flow|in|out)|capital.?exp|现金流",
    Domain.LIQUIDITY: r"liab|debt|payable|equity|cash|interest|负债|借款|权益",
    Domain.PROFITABILITY: r"profit|income|earning|利润|收益",
}


class RatioPool:
    def __init__(self, columns: StatementColumns, max_items: int) -> None:
        self._columns = columns
        self._classic = [
            (name, domain, formula)
            for domain, formulas in CLASSIC.items()
            for name, formula in formulas.items()
            if applies(formula, columns.items)
        ]
        self.slots = min(max_items, sum(name not in columns.ready for name in columns.financial))
        """For line items, smallest mean first. An empty slot holds -1."""
        self._pairs = np.triu_indices(self.slots, 1)
        self._ends = np.cumsum([len(self._classic), len(columns.financial), self.slots, len(self._pairs[0])])
        self.size = int(self._ends[-1])
        self.columns = np.arange(*self._ends[:2])
        """The candidate that is each column as it stands."""

    def values(self, books: Tensor, items: np.ndarray, chosen: np.ndarray) -> Tensor:
        """From (samples, years + 1, columns) to (samples, years, chosen). NaN for missing, as for candidate -1."""
        books = torch.cat([books, torch.full_like(books[..., :1], torch.nan)], dim=-1)
        now, last, nothing = books[:, 1:], books[:, :-1], len(self._columns.financial)
        column = np.where(items < 0, nothing, items)
        kind, place = self._placed(np.where(chosen < 0, self._ends[0], chosen))
        place = np.where(chosen < 0, nothing, place)

        def taken(year: Tensor, columns: np.ndarray) -> Tensor:
            return year.index_select(-1, torch.from_numpy(columns.astype(np.int64)))

        both = Books(now, self._columns.items), Books(last, self._columns.items)
        grown, paired = column[place[kind == 2]], [column[side[place[kind == 3]]] for side in self._pairs]
        parts = [
            *(self._classic[index][2](*both)[..., None] for index in place[kind == 0]),
            taken(now, place[kind == 1]),
            growth(taken(now, grown), taken(last, grown)),
            # Over the denominator's size, or a loss would turn every ratio to profit upside down.
            over(taken(now, paired[0]), taken(now, paired[1]).abs()),
        ]
        return taken(torch.cat(parts, dim=-1), np.argsort(np.argsort(kind, kind="stable")))

    def names(self, items: np.ndarray, chosen: np.ndarray) -> list[str]:
        """Empty for candidate -1."""
        item = [self._columns.financial[index] if index >= 0 else "" for index in items]
        naming: Sequence = (
            lambda place: self._classic[place][0],
            lambda place: self._columns.financial[place],
            lambda place: f"growth of {item[place]}",
            lambda place: f"{item[self._pairs[0][place]]} / {item[self._pairs[1][place]]}",
        )
        placed = zip(chosen, *self._placed(chosen), strict=True)
        return [naming[kind](place) if candidate >= 0 else "" for candidate, kind, place in placed]

    def domains(self, items: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """A classic ratio's own. For the rest, the names of their items decide."""
        classic = {name: domain for name, domain, _ in self._classic}
        standard = {self._columns.financial[place]: item for item, place in self._columns.items.items()}

        def domain(name: str) -> Domain:
            words = " ".join(standard.get(part, part) for part in name.removeprefix("growth of ").split(" / "))
            return next((kind for kind, signs in _KINDS.items() if re.search(signs, words, re.I)), Domain.EFFICIENCY)

        return np.array([classic.get(name, domain(name)) for name in self.names(items, chosen)], np.int64)

    def exists(self, items: np.ndarray) -> np.ndarray:
        """Whether each candidate is free of empty slots."""
        filled = items >= 0
        return np.concatenate([np.ones(self._ends[1], bool), filled, filled[self._pairs[0]] & filled[self._pairs[1]]])

    def _placed(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each candidate's kind, and its place among those."""
        kind = np.searchsorted(self._ends, chosen, side="right")
        return kind, chosen - np.append(0, self._ends)[kind]
