"""The encoding for private runs. It comes from one noisy survey of counts, and from no label."""

import numpy as np
import torch
from torch import Tensor

from shared.features.blocks import in_blocks
from shared.features.categories import FLAGGED_VALUES, bucket_count
from shared.features.rows import number_names
from shared.features.scaling import Scaling, constant, missing_flags, standardised, zero_filled
from shared.study.settings import Study
from shared.sums.release import Arrays, Declared, Release
from shared.sums.survey import Survey

_NORMAL_SPREAD = 0.45  # of normally distributed values, once squashed by the width that the ranges give


class PrivateEncoding(Survey[Arrays]):
    """Numbers are scaled by their median and typical distance from it. A category flags its commonest values."""

    def __init__(self, study: Study) -> None:
        contract = study.data
        self.names = number_names(study)
        self._scaling = Scaling(len(self.names))
        self._incomplete = [index for index, name in enumerate(contract.numeric) if name in contract.incomplete]
        self._buckets = {
            f"category{index}": bucket_count(name, contract) for index, name in enumerate(contract.categorical)
        }
        flagged = [name for name in contract.categorical for _ in range(FLAGGED_VALUES)]
        self.sources = self.names + [self.names[index] for index in self._incomplete] + flagged
        self.width = len(self.sources)
        counts = {key: Declared((buckets,), sensitivity=1) for key, buckets in self._buckets.items()}
        self.release = Release("ranges", self._scaling.ranges | counts, budget_share=0.08)
        self.surveys: list[Survey[Arrays]] = [self]

    def answer(self, subject: Arrays, facts: Arrays) -> Arrays:
        return self._scaling.answer_ranges(subject["numbers"]) | {
            key: np.bincount(column, minlength=buckets)
            for (key, buckets), column in zip(self._buckets.items(), subject["buckets"].T, strict=True)
        }

    def conclude(self, total: Arrays, facts: Arrays) -> Arrays:
        concluded = self._scaling.conclude_ranges(total)
        concluded |= {"mean": 0 * concluded["centre"], "spread": np.full_like(concluded["centre"], _NORMAL_SPREAD)}
        for key in self._buckets:
            commonest = np.argsort(-total[key], kind="stable")[:FLAGGED_VALUES]
            concluded[key] = np.where(total[key][commonest] > 0, commonest, -1).astype(np.int32)
        return concluded

    def plain(self, samples: Arrays, facts: Arrays, *, training: bool) -> np.ndarray:
        return in_blocks(lambda batch: self._with_gaps(batch, facts), samples)

    def inputs(self, samples: Arrays, facts: Arrays, *, training: bool) -> np.ndarray:
        return in_blocks(lambda batch: self.encoded(batch, facts), samples)

    def encoded(self, batch: dict[str, Tensor], facts: Arrays) -> Tensor:
        return zero_filled(self._with_gaps(batch, facts))

    def _with_gaps(self, batch: dict[str, Tensor], facts: Arrays) -> Tensor:
        numbers, keys = batch["numbers"], enumerate(self._buckets)
        flags = ((batch["buckets"][:, index, None] == constant(facts[key])).float() for index, key in keys)
        return torch.cat([standardised(numbers, facts), missing_flags(numbers, self._incomplete), *flags], dim=1)
