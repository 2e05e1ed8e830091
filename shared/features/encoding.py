"""The consortium's one encoding of table rows, and the surveys that it is derived from."""

import numpy as np
import torch
from torch import Tensor

from shared.features import evidence
from shared.features.blocks import in_blocks, tensor_blocks
from shared.features.categories import Category, with_folds
from shared.features.rows import number_names
from shared.features.scaling import Scaling, bands, constant, missing_flags, standardised, zero_filled
from shared.study.settings import Study
from shared.sums.release import Arrays, Declared, Release
from shared.sums.survey import Survey, labelled


class RowEncoding:
    def __init__(self, study: Study) -> None:
        numbers = number_names(study)
        self.scaling = Scaling(len(numbers))
        self.categories = [Category(study, index) for index in range(len(study.data.categorical))]
        self.names = numbers + [name for category in self.categories for name in category.names]
        self._incomplete = [index for index, name in enumerate(study.data.numeric) if name in study.data.incomplete]
        self._flags = len(self._incomplete) + sum(category.flags for category in self.categories)
        self._evidence = study.features.evidence
        self.width = len(self.names) * (1 + self._evidence) + self._flags
        owners = list(zip(study.data.categorical, self.categories, strict=True))
        features = numbers + [name for name, category in owners for _ in category.names]
        flagged = [numbers[index] for index in self._incomplete]
        flagged += [name for name, category in owners for _ in range(category.flags)]
        self.sources = features * (1 + self._evidence) + flagged
        """For each input, the numeric feature or the categorical column that it comes from."""
        self.surveys: list[Survey[Arrays]] = [_Ranges(self), _Moments(self)] + [_Evidence(self)] * self._evidence

    def plain(self, samples: Arrays, facts: Arrays, *, training: bool) -> np.ndarray:
        """The features in `names` on one scale, NaN where missing, and then the flags."""
        samples = with_folds(samples, training=training)
        return in_blocks(lambda batch: torch.cat(self.standardised(batch, facts), dim=1), samples)

    def inputs(self, samples: Arrays, facts: Arrays, *, training: bool) -> np.ndarray:
        return in_blocks(lambda batch: self.encoded(batch, facts), with_folds(samples, training=training))

    def encoded(self, batch: dict[str, Tensor], facts: Arrays) -> Tensor:
        """Shape (rows, `width`), all finite."""
        standard, flags = self.standardised(batch, facts)
        values = zero_filled(standard)
        parts = (
            [values * constant(facts["relevance"]), evidence.on_curves(standard, facts["evidence"])]
            if self._evidence
            else [values]
        )
        return torch.cat([*parts, flags], dim=1)

    def standardised(self, batch: dict[str, Tensor], facts: Arrays) -> tuple[Tensor, Tensor]:
        own = standardised(batch["numbers"], facts), missing_flags(batch["numbers"], self._incomplete)
        values, flags = zip(own, *(category.features(batch, facts) for category in self.categories), strict=True)
        return torch.cat(values, dim=1), torch.cat(flags, dim=1)


class _Ranges(Survey[Arrays]):
    """Roughly where each number lies, and which category buckets are in use."""

    def __init__(self, encoding: RowEncoding) -> None:
        self._scaling, self._categories = encoding.scaling, encoding.categories
        arrays = {"members": Declared((), sensitivity=0, limit=1), **self._scaling.ranges}
        for category in self._categories:
            arrays |= category.ranges
        self.release = Release("ranges", arrays, budget_share=0.05)

    def answer(self, subject: Arrays, facts: Arrays) -> Arrays:
        answer = {"members": np.array(1), **self._scaling.answer_ranges(subject["numbers"])}
        for category in self._categories:
            answer |= category.answer_ranges(subject)
        return answer

    def conclude(self, total: Arrays, facts: Arrays) -> Arrays:
        concluded = self._scaling.conclude_ranges(total) | bands(total["magnitudes"])
        for category in self._categories:
            concluded |= category.conclude_ranges(total)
        return concluded


class _Moments(Survey[Arrays]):
    """Means and spreads, now that the values can be bounded; overall and within each common category."""

    def __init__(self, encoding: RowEncoding) -> None:
        self._scaling, self._categories = encoding.scaling, encoding.categories
        arrays = dict(self._scaling.moments)
        for category in self._categories:
            arrays |= category.moments
        self.release = Release("moments", arrays, budget_share=0.05)

    def answer(self, subject: Arrays, facts: Arrays) -> Arrays:
        answer = self._scaling.answer_moments(subject["numbers"], facts)
        for category in self._categories:
            answer |= category.answer_moments(subject, facts)
        return answer

    def conclude(self, total: Arrays, facts: Arrays) -> Arrays:
        concluded = self._scaling.conclude_moments(total)
        for category in self._categories:
            concluded |= category.conclude_moments(total)
        return concluded

    def remarks(self, total: Arrays) -> list[str]:
        return [remark for category in self._categories for remark in category.remarks(total)]


class _Evidence(Survey[Arrays]):
    """Each feature's histogram for normal rows and for frauds."""

    def __init__(self, encoding: RowEncoding) -> None:
        self._encoding = encoding
        self.release = Release("evidence", evidence.declare(len(encoding.names)), budget_share=0.05)

    def answer(self, subject: Arrays, facts: Arrays) -> Arrays:
        samples, counts = with_folds(labelled(subject), training=True), np.zeros(self.release.arrays["classes"].shape)
        for batch in tensor_blocks(samples):
            counts += evidence.class_counts(self._encoding.standardised(batch, facts)[0], batch["label"])
        return {"classes": counts}

    def conclude(self, total: Arrays, facts: Arrays) -> Arrays:
        return evidence.conclude(total)
