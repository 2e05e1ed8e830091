"""Firm-years in a private run. Noise would drown screening, so the study alone picks the ratios and their scales."""

import numpy as np

from shared.features.blocks import tensor_blocks
from shared.features.scaling import MAX_SQUASHED, squashed, zero_filled
from shared.features.statements.encoding import StatementEncoding
from shared.features.statements.screening import Arranging
from shared.seeds import stream
from shared.sums.release import Arrays, Declared, Release, bounded_sum
from shared.sums.survey import Survey

_ITEM_WIDTH, _RATIO_WIDTH = 1e4, 0.3
_ITEM_SPREAD, _RATIO_SPREAD, _RATIO_REACH = 2.0, 0.8, 6.0


class Centres(Survey[Arrays]):
    """The one survey: the mean of each feature that is used, once squashed into a fixed range."""

    def __init__(self, encoding: StatementEncoding, arranging: Arranging) -> None:
        self._encoding, columns, pool = encoding, encoding.columns, encoding.pool
        unpaired = [place for place, name in enumerate(columns.financial) if name in columns.ready]
        paired = np.setdiff1d(list(columns.items.values()) or range(len(columns.financial)), unpaired)[: pool.slots]
        items = np.pad(paired, (0, pool.slots - len(paired)), constant_values=-1).astype(np.int64)
        real = np.flatnonzero(pool.exists(items))[: encoding.kept]
        ratios = np.pad(real, (0, encoding.kept - len(real)), constant_values=-1)

        is_item = np.isin(np.arange(encoding.features), pool.columns[paired.astype(np.intp)])
        self._used = np.append(real, np.arange(pool.size, encoding.features))
        self._reach = np.where(is_item, MAX_SQUASHED, _RATIO_REACH)[self._used]
        self._fixed = {
            "items": items,
            "ratios": ratios,
            "layout": arranging(np.zeros((encoding.kept, encoding.kept)), stream(encoding.study.seed, "layout")),
            "centre": np.zeros(encoding.features, np.float32),
            "width": np.where(is_item, _ITEM_WIDTH, _RATIO_WIDTH).astype(np.float32),
            "spread": np.where(is_item, _ITEM_SPREAD, _RATIO_SPREAD).astype(np.float32),
        }
        sums = bounded_sum(self._used.shape, each=1, sensitivity=len(self._used) ** 0.5)
        self.release = Release("centres", {"sums": sums, "rows": Declared((), sensitivity=1)}, budget_share=0.08)

    def answer(self, subject: Arrays, facts: Arrays) -> Arrays:
        sums = np.zeros(len(self._used))
        for batch in tensor_blocks(subject):
            values = zero_filled(squashed(self._encoding.this_year(batch, self._fixed), self._fixed)).numpy()
            sums += np.clip(values[:, self._used] / self._reach, -1, 1).sum(axis=0)
        return {"sums": sums, "rows": np.array(len(subject["books"]))}

    def conclude(self, total: Arrays, facts: Arrays) -> Arrays:
        mean = np.zeros(self._encoding.features, np.float32)
        mean[self._used] = self._reach * np.clip(total["sums"] / max(total["rows"], 1), -1, 1)
        return self._fixed | {"mean": mean}
