"""The questions that a coordinator may ask, and the release that answers each."""

import math
from functools import cached_property, lru_cache

import numpy as np

from shared.detectors import build_detector
from shared.detectors.weights import get_weights, initial_network
from shared.privacy import histogram
from shared.privacy.budget import Budget
from shared.signals.periods import Periods
from shared.study.settings import Study
from shared.sums.money import MONEY
from shared.sums.release import MAX_ROWS, Arrays, Declared, Release, ReleaseError, bounded_sum
from shared.sums.scores import COARSE_BINS, FINE_BINS, RiskHistogram, declared_histogram

AGREE, CENSUS, TRAIN, VALIDATE, TEST = "agree", "census", "update", "validation", "test"
PUBLISH = "model"

MAX_WEIGHT_CHANGE = 32.0
"""No weight moves this far in one round of sound training."""
MAX_LOSS = 1_000.0


class Plan:
    """What both ends derive from the study's text."""

    def __init__(self, study_text: str) -> None:
        self.text = study_text
        self.study = Study.model_validate_json(study_text)
        self.detector = build_detector(self.study)

    @cached_property
    def releases(self) -> dict[str, Release]:
        """Every release of a run, by name, as it travels. Nothing else passes an institution's gate."""
        private = self.study.privacy.epsilon is not None
        return {name: release.noised() if private else release for name, release in self.exact_releases.items()}

    @cached_property
    def exact_releases(self) -> dict[str, Release]:
        size = get_weights(initial_network(self.detector)).size
        releases = self._open_releases(size) if self.study.privacy.epsilon is None else self._private_releases(size)
        if self.study.data.shared_entity:
            releases = [*releases * (not self.study.signals.refresh), Periods(self.study).release]
        return {release.name: release for release in releases}

    @cached_property
    def budget(self) -> Budget | None:
        return None if self.study.privacy.epsilon is None else Budget(self.study, self.exact_releases)

    def histogram(self, total: Arrays) -> RiskHistogram:
        """From the sum of the `validation` or the `test` release."""
        return histogram.spread_out(total["histogram"]) if self.budget else RiskHistogram(total["histogram"])

    def _private_releases(self, size: int) -> list[Release]:
        clip, counts = self.study.privacy.clip, {"histogram": declared_histogram(histogram.BINS)}
        return [
            Release(CENSUS, {"rows": Declared((1, 2), sensitivity=1)}, budget_share=0.02),
            Release(TRAIN, {"change": bounded_sum((size,), each=clip, sensitivity=clip)}, budget_share=1, sampled=True),
            Release(VALIDATE, counts, budget_share=0.1, part="validation"),
            Release(TEST, counts, budget_share=0.05, part="test"),
            *(survey.release for survey in self.detector.surveys),
        ]

    def _open_releases(self, size: int) -> list[Release]:
        detector = self.detector
        update = {
            # Each is multiplied by the institution's rows, so that the sums give weighted means.
            "change": bounded_sum((size,), each=MAX_WEIGHT_CHANGE, sensitivity=math.inf, fresh=True),
            "loss": bounded_sum((), each=MAX_LOSS, sensitivity=math.inf, fresh=True),
            "rows": Declared((), sensitivity=1, limit=MAX_ROWS),
            # Of the weights that were received: this saves an exchange in every round.
            "validation": declared_histogram(COARSE_BINS),
        }
        surveys = (*detector.surveys, detector.fitting, detector.closing, detector.breakdown)
        return [
            Release(CENSUS, {"rows": Declared((3, 2), sensitivity=1)}, budget_share=0.01),
            Release(TRAIN, update, budget_share=1),
            Release(VALIDATE, {"histogram": declared_histogram(FINE_BINS)}, budget_share=0.05, part="validation"),
            Release(TEST, {"histogram": declared_histogram(FINE_BINS)}, budget_share=0.05, part="test"),
            MONEY,
            *(survey.release for survey in surveys if survey),
        ]


@lru_cache(maxsize=4)
def plan_for(study_text: str) -> Plan:
    return Plan(study_text)


def check_update(release: Release, fixed: Arrays) -> None:
    """An update may move the mean no further than the rows that it claims allow."""
    if release.name == TRAIN and "rows" in fixed:
        rows = fixed["rows"] / release.arrays["rows"].scale
        if np.abs(fixed["change"]).max() / release.arrays["change"].scale > rows * MAX_WEIGHT_CHANGE:
            raise ReleaseError("its update is too large for its rows")
