"""The consortium's one encoding of table rows, and the surveys that it is derived from."""

from collections.abc import Iterator

import numpy as np

from shared.features import evidence
from shared.features.categories import Category, with_folds
from shared.features.rows import number_names
from shared.features.scaling import Scaling, blocks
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
        self.surveys: list[Survey[Arrays]] = [_Ranges(self), _Moments(self)] + [_Evidence(self)] * self._evidence

    def plain(self, samples: Arrays, facts: Arrays, *, training: bool) -> np.ndarray:
        """The features in `names` on one scale, NaN where missing, and then the flags."""
        matrix = np.empty((len(samples["numbers"]), len(self.names) + self._flags), np.float32)
        for rows, standard, flags in self.standardised(samples, facts, training=training):
            matrix[rows] = np.hstack([standard, flags])
        return matrix

    def inputs(self, samples: Arrays, facts: Arrays, *, training: bool) -> np.ndarray:
        """Shape (rows, `width`), all finite."""
        matrix = np.empty((len(samples["numbers"]), self.width), np.float32)
        for rows, standard, flags in self.standardised(samples, facts, training=training):
            values = np.where(np.isnan(standard), 0, standard)
            parts = [values * facts["relevance"], evidence.weigh(standard, facts)] if self._evidence else [values]
            matrix[rows] = np.hstack([*parts, flags])
        return matrix

    def standardised(
        self, samples: Arrays, facts: Arrays, *, training: bool
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        samples = with_folds(samples, training=training)
        for rows in blocks(len(samples["numbers"])):
            block = {name: array[rows] for name, array in samples.items()}
            own = (
                self.scaling.standardised(block["numbers"], facts),
                np.isnan(block["numbers"][:, self._incomplete]),
            )
            values, flags = zip(own, *(category.features(block, facts) for category in self.categories), strict=True)
            yield rows, np.hstack(values), np.hstack(flags)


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
        concluded = self._scaling.conclude_ranges(total)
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
        samples, counts = labelled(subject), np.zeros(self.release.arrays["classes"].shape)
        for rows, standard, _ in self._encoding.standardised(samples, facts, training=True):
            counts += evidence.class_counts(standard, samples["label"][rows])
        return {"classes": counts}

    def conclude(self, total: Arrays, facts: Arrays) -> Arrays:
        return evidence.conclude(total)
