"""The questions that a coordinator may ask, and the release that answers each."""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property, lru_cache
from importlib.metadata import version
from typing import Any, Self

import numpy as np
import safetensors.numpy
from flwr.app import Array, ArrayRecord, ConfigRecord, MessageType, RecordDict

from shared.detectors import build_detector
from shared.detectors.weights import get_weights, initial_network
from shared.study.settings import Study
from shared.sums.money import MONEY
from shared.sums.release import MAX_ROWS, Arrays, Declared, Release, ReleaseError, bounded_sum
from shared.sums.scores import COARSE_BINS, FINE_BINS, declared_histogram

VERSION = version("fedfraud")

AGREE, CENSUS, TRAIN, VALIDATE, TEST = "agree", "census", "update", "validation", "test"

MAX_WEIGHT_CHANGE = 32.0
"""No weight moves this far in one round of sound training."""
MAX_LOSS = 1_000.0


class Refusal(StrEnum):
    """All that an institution says when it does not answer. Exception text may quote rows, so it stays."""

    UNKNOWN_REQUEST = "it does not understand the request"
    BAD_ANSWER = "its answer was not finite or out of range, and did not leave it"
    FAILED = "it failed; its own log says why"
    UNAVAILABLE = "it is unavailable"


class RefusedError(Exception):
    """Raised inside an institution to refuse a request, with the `Refusal` as its argument."""


class Plan:
    """What both ends derive from the study's text."""

    def __init__(self, study_text: str) -> None:
        self.text = study_text
        self.study = Study.model_validate_json(study_text)
        self.detector = build_detector(self.study)

    @cached_property
    def releases(self) -> dict[str, Release]:
        """Every release of a run, by name. Nothing else passes an institution's gate."""
        detector, size = self.detector, get_weights(initial_network(self.detector)).size
        update = {
            # Each is multiplied by the institution's rows, so that the sums give weighted means.
            "change": bounded_sum((size,), each=MAX_WEIGHT_CHANGE, sensitivity=math.inf),
            "loss": bounded_sum((), each=MAX_LOSS, sensitivity=math.inf),
            "rows": Declared((), sensitivity=1, limit=MAX_ROWS),
            # Of the weights that were received: this saves an exchange in every round.
            "validation": declared_histogram(COARSE_BINS),
        }
        surveys = (*detector.surveys, detector.fitting, detector.closing)
        releases = [
            Release(CENSUS, {"rows": Declared((3, 2), sensitivity=1)}, budget_share=0.01),
            Release(TRAIN, update, budget_share=1),
            Release(VALIDATE, {"histogram": declared_histogram(FINE_BINS)}, budget_share=0.05),
            Release(TEST, {"histogram": declared_histogram(FINE_BINS)}, budget_share=0.05),
            MONEY,
            *(survey.release for survey in surveys if survey),
        ]
        return {release.name: release for release in releases}


@lru_cache(maxsize=4)
def plan_for(study_text: str) -> Plan:
    return Plan(study_text)


@lru_cache(maxsize=2)
def unpack_facts(packed: bytes) -> Arrays:
    return safetensors.numpy.load(packed) if packed else {}


def pack_facts(facts: Arrays) -> bytes:
    return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in facts.items()})


@dataclass(frozen=True)
class Request:
    """One question. It carries all that is needed to answer it, so a restarted member can join in."""

    question: str
    study: str
    facts: bytes = b""
    """What the surveys before training concluded."""
    fitted: bytes = b""
    """The facts that belong to `weights`."""
    weights: np.ndarray | None = None
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def plan(self) -> Plan:
        return plan_for(self.study)

    @property
    def release(self) -> Release:
        return self.plan.releases[self.question]

    @property
    def message_type(self) -> str:
        if self.weights is None:
            return MessageType.QUERY
        return MessageType.TRAIN if self.question == TRAIN else MessageType.EVALUATE

    def config(self) -> ConfigRecord:
        fields: dict[str, Any] = {
            "question": self.question,
            "study": self.study,
            "facts": self.facts,
            "fitted": self.fitted,
        }
        return ConfigRecord(fields | self.options)

    def content(self) -> RecordDict:
        """Laid out as Flower's strategies lay out a training message."""
        arrays = {} if self.weights is None else {"weights": self.weights}
        return RecordDict({"arrays": to_record(arrays), "config": self.config()})

    @classmethod
    def read(cls, content: RecordDict) -> Self:
        options: dict[str, Any] = dict(content.config_records["config"])
        fields = {name: options.pop(name) for name in ("question", "study", "facts", "fitted")}
        return cls(**fields, weights=from_record(content.array_records["arrays"]).get("weights"), options=options)


def check_update(release: Release, fixed: Arrays) -> None:
    """An update may move the mean no further than the rows that it claims allow."""
    if release.name == TRAIN:
        rows = fixed["rows"] / release.arrays["rows"].scale
        if np.abs(fixed["change"]).max() / release.arrays["change"].scale > rows * MAX_WEIGHT_CHANGE:
            raise ReleaseError("its update is too large for its rows")


def to_record(arrays: Arrays) -> ArrayRecord:
    return ArrayRecord({name: Array(np.asarray(array)) for name, array in arrays.items()})


def from_record(record: ArrayRecord) -> Arrays:
    return {name: array.numpy() for name, array in record.items()}
