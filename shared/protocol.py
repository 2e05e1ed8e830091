"""What travels between the coordinator and an institution: requests, records and refusals."""

from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from importlib.metadata import version
from typing import Any, Self

import numpy as np
import safetensors.numpy
from flwr.app import Array, ArrayRecord, ConfigRecord, MessageType, RecordDict

from shared.masking.masks import digest
from shared.plan import TRAIN, Plan, plan_for
from shared.sums.release import Arrays, Release

VERSION = version("fedfraud")


class Refusal(StrEnum):
    """All that an institution says when it does not answer. Exception text may quote rows, so it stays."""

    UNKNOWN_REQUEST = "it does not understand the request"
    BAD_ANSWER = "its answer was not finite or out of range, and did not leave it"
    FAILED = "it failed; its own log says why"
    UNAVAILABLE = "it is unavailable"
    UNREADABLE = "its reply cannot be read"
    UNSAFE_MASKING = "it was asked to mask or unmask in a way that is not safe"
    FOREIGN_APP = "it runs only its own installed code, and this is another app"
    ROSTER = "it has pinned another roster"
    CONTRACT = "it has agreed to another data contract"
    DETECTOR = "its policy does not allow this detector"
    RESOURCE = "its policy does not list the encoder or dictionary that the study names"
    SHARED_COLUMN = "its policy does not list the shared entity's column"
    NO_SIGNALS = "it lacks the key or the table of the consortium's signals"
    UNMASKED = "its policy requires secure aggregation"
    SINGLE_UPDATES = "its policy does not let a strategy see its own update"
    EPSILON = "its policy requires differential privacy, with a smaller epsilon or delta"
    COLLUDERS = "its policy requires that more colluders be tolerated"
    COHORT = "its policy requires a larger cohort"
    BUDGET = "its privacy budget would be passed"


class RefusedError(Exception):
    """Raised inside an institution to refuse a request, with the `Refusal` as its argument."""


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

    @property
    def digest(self) -> bytes:
        weights = b"" if self.weights is None else self.weights.tobytes()
        return digest(self.question, self.study, self.facts, self.fitted, weights, repr(sorted(self.options.items())))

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


def to_record(arrays: Arrays) -> ArrayRecord:
    return ArrayRecord({name: Array(np.asarray(array)) for name, array in arrays.items()})


def from_record(record: ArrayRecord) -> Arrays:
    return {name: array.numpy() for name, array in record.items()}


def payload_bytes(content: RecordDict) -> int:
    """A message's size, less a few hundred bytes of framing."""
    values = [value for record in content.config_records.values() for value in record.values()]
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    arrays = sum(record.count_bytes() for record in content.array_records.values())
    return arrays + sum(len(item) for item in items if isinstance(item, str | bytes))
