"""A window as a matrix: a row with each field's level, and then the mean product of each pair of fields."""

import numpy as np
import torch
from torch import Tensor

from shared.features.blocks import in_blocks
from shared.features.ledger.encoding import LedgerEncoding
from shared.features.pretrained import resized
from shared.features.scaling import MAX_SQUASHED, MAX_STANDARD, constant, squash
from shared.sums.release import Arrays, Declared, Release, bounded_sum
from shared.sums.survey import Survey

_MEASURED_ROWS, _LEAST_SPREAD = 20_000, 0.05


class Relations(Survey[Arrays]):
    """The survey gives each cell a scale, so that a field which always wanders does not drown one that never does."""

    def __init__(self, encoding: LedgerEncoding, side: int) -> None:
        self._encoding, self.side, fields = encoding, side, len(encoding.fields)
        self._projection = torch.from_numpy(resized(np.eye(fields, dtype=np.float32), side) * (side / fields) ** 0.5)
        sums = bounded_sum((2, side * (1 + side)), each=MAX_SQUASHED**2, sensitivity=np.inf)
        self.release = Release("relations", {"sums": sums, "rows": Declared((), sensitivity=1)}, budget_share=0.05)

    def _cells(self, batch: dict[str, Tensor]) -> Tensor:
        """Later entries count for more. These are products and not correlations, so that a lasting shift shows."""
        weights = torch.arange(1.0, batch["window"].shape[1] + 1)
        mixed = batch["window"] @ self._projection
        weighted = mixed * (weights / weights.sum())[:, None]  # an empty place is zero, so a short series looks usual
        products = squash(weighted.transpose(1, 2) @ mixed).flatten(1)
        return torch.cat([weighted.sum(dim=1).clamp(-MAX_SQUASHED, MAX_SQUASHED), products], dim=1)

    def standard(self, inputs: Arrays, facts: Arrays) -> np.ndarray:
        mean, spread = constant(facts["relations"])
        return in_blocks(
            lambda batch: ((self._cells(batch) - mean) / spread).clamp(-MAX_STANDARD, MAX_STANDARD), inputs
        )

    def answer(self, subject: Arrays, facts: Arrays) -> Arrays:
        rows = len(subject["window"])
        some = {name: array[:: 1 + rows // _MEASURED_ROWS] for name, array in subject.items()}
        cells = in_blocks(self._cells, self._encoding.inputs(some, facts)).astype(np.float64)
        return {
            "sums": np.stack([cells.sum(axis=0), (cells**2).sum(axis=0)]) * rows / max(len(cells), 1),
            "rows": np.array(rows),
        }

    def conclude(self, total: Arrays, facts: Arrays) -> Arrays:
        mean, squares = total["sums"] / max(total["rows"], 1)
        return {
            "relations": np.stack([mean, np.sqrt(np.maximum(squares - mean**2, _LEAST_SPREAD**2))]).astype(np.float32)
        }
