"""What a detector supplies. Training, evaluation, storage and reports are the same for all of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from shared.detectors.explanation import Explanation
from shared.errors import InputError
from shared.study.settings import Study
from shared.sums.release import Arrays
from shared.sums.survey import Survey

if TYPE_CHECKING:
    from shared.model import Model

Batch = dict[str, Tensor]
"""A network's inputs, and in training `label` and `progress`, from 0 to 1. The first axis runs over samples."""

Examined = tuple[nn.Module, Batch]
"""The subject of a survey about a trained network: the network, and labelled samples."""

FRAUD_ODDS = "fraud_odds"
"""A fact that every run has: frauds for each normal row, in the consortium's training rows."""

FRAUDS = "frauds"
"""Another: how many frauds those rows have."""

CALIBRATION = "calibration"
"""A fact that only the conclusion of `closing` has: the slope, the intercept and the cut."""
UNREADABLE = "unreadable"
"""Samples may have this array. One that it marks is left out of training, and gets no score."""

_CHUNK = 1_024


class Domain(IntEnum):
    """Kinds of feature. The first four are financial."""

    PROFITABILITY = 0
    LIQUIDITY = 1
    EFFICIENCY = 2
    CASH_FLOW = 3
    NON_FINANCIAL = 4
    SEMANTIC = 5
    TONE = 6


@dataclass(frozen=True)
class Objective:
    """A loss, and the parameters that its own optimiser moves. A GAN has one for each player."""

    loss: Callable[[Any, Batch], Tensor]
    modules: tuple[str, ...] = ("",)
    """Names of the network's submodules. The empty name is the whole network."""
    rate: float = 1.0
    """Multiplies the learning rate."""
    momentum: float = 0.9


@dataclass(frozen=True)
class Stage:
    """A stretch of training. Each batch goes through the objectives in turn."""

    name: str
    objectives: Sequence[Objective]
    draw: Callable[[Any, Batch, int, np.random.Generator], np.ndarray]
    """From the network, the samples and a number of steps, one epoch's sample numbers: shape (steps, batch)."""


class Detector(ABC):
    """Everything here is shaped by the study alone, never by one institution's rows."""

    surveys: Sequence[Survey[Arrays]] = ()
    """Asked in order before training, about the training samples and their `label`."""
    fitting: Survey[Examined] | None = None
    """Asked about the training samples whenever the weights change, for facts that `risk` needs."""
    closing: Survey[Examined] | None = None
    """Asked about the test samples. It concludes with single numbers, which join the metrics."""
    breakdown: Survey[Arrays] | None = None
    """Like `closing`, but about any model's `risk` for each test sample."""
    linear = False
    """Whether the network is only linear layers, each used once. Private training is then much quicker."""
    block_rows: int | None = 100_000
    """How many rows of a file are scored at a time. None where a row's history is the whole file."""
    chunk_rows = _CHUNK
    """Samples in one pass outside training: so few that activations stay in cache."""
    explains_every_row = False
    """Whether rows that are not alerts get an explanation too."""

    def __init__(self, study: Study) -> None:
        self.study = study

    @property
    def sample_settings(self) -> object:
        """Those of the detector's own settings on which its samples depend."""
        return None

    @property
    def watched(self) -> list[str]:
        """The columns whose drift is watched. The fact `bands` starts with theirs."""
        return list(self.study.data.numeric)

    @property
    def graph_inputs(self) -> dict[str, list[str]]:
        """For a detector that has an ONNX form: the arrays of a sample that it reads, with their columns' names."""
        return {}

    @property
    def reporting(self) -> list[Survey[Any]]:
        return [survey for survey in (self.closing, self.breakdown) if survey is not None]

    def samples(self, table: pd.DataFrame, *, past: np.ndarray, wanted: np.ndarray) -> Arrays:
        """One sample for each `wanted` row. Only rows marked in `past` may serve as history."""
        recalled = (self.recall(table, entity, past=past, wanted=wanted) for entity in self.study.data.entities)
        return side_by_side([self.own(table, wanted), *recalled])

    @abstractmethod
    def own(self, table: pd.DataFrame, wanted: np.ndarray) -> Arrays:
        """The part of each sample that follows from its own row."""

    def recall(self, table: pd.DataFrame, entity: str, *, past: np.ndarray, wanted: np.ndarray) -> Arrays:
        """The part that follows from the rows with the same `entity`, so a large file can be taken in pieces."""
        return {}

    def cut(self, samples: Arrays, until: float) -> Arrays:
        """Each sample's beginning: so many seconds or, below 1, that share."""
        raise InputError(
            f"Only videos can be cut short, and this is a {self.study.detector.name} model. Leave out --until."
        )

    def restated(self, table: pd.DataFrame) -> np.ndarray:
        """Which rows a later one takes the place of."""
        return np.zeros(len(table), bool)

    def marks(self, training: Arrays) -> Arrays:
        """What an institution notes about its training samples, taken together."""
        return {}

    @abstractmethod
    def encode(self, samples: Arrays, facts: Arrays, *, training: bool = False) -> Arrays:
        """The network's inputs. `training` says that these very samples were surveyed for the facts."""

    def encoded(self, batch: Batch, facts: Arrays) -> Batch:
        """The same in torch alone, which is what lets it be exported."""
        raise NotImplementedError("This detector has no graph inputs.")

    def domains(self, facts: Arrays) -> Arrays:
        """For each input that can be synthesised, the `Domain` of each of one sample's values."""
        return {}

    @abstractmethod
    def flat(self, inputs: Arrays) -> np.ndarray:
        """The inputs as a matrix, for models that take nothing else."""

    def sequences(self, inputs: Arrays) -> np.ndarray:
        """The same with a second axis for time."""
        return self.flat(inputs)[:, None]

    def readable(self, inputs: Arrays, facts: Arrays) -> pd.DataFrame | None:
        """Inputs spelt out for a person, where that can be done."""
        return None

    def baseline_features(self, samples: Arrays, facts: Arrays, *, training: bool = False) -> np.ndarray:
        """The same for gradient-boosted trees, to which NaN means missing."""
        return self.flat(self.encode(samples, facts, training=training))

    def formulas(self, samples: Arrays) -> Arrays:
        """Risks by well-known formulas, to compare with. NaN where one does not apply."""
        return {}

    @abstractmethod
    def network(self) -> nn.Module: ...

    @abstractmethod
    def stages(self) -> Sequence[Stage]: ...

    @abstractmethod
    def risk(self, network: Any, batch: Batch, facts: Arrays) -> Tensor:
        """Shape (samples,). Higher is more like fraud, on about the scale of a log-odds."""

    def outputs(self, network: Any, batch: Batch, model: "Model") -> dict[str, Tensor]:
        """The `risk`, and any other columns of the scores."""
        return {"risk": self.risk(network, batch, model.facts)}

    @abstractmethod
    def explain(self, model: "Model", samples: Arrays) -> Explanation: ...

    def sample_losses(self, network: Any, batch: Batch) -> Tensor:
        """Shape (samples,), for private training: each loss depends on its own sample alone."""
        raise NotImplementedError("This detector's settings should have refused an epsilon.")

    def embed(self, network: Any, batch: Batch) -> Tensor | None:
        """Shape (samples, d), for a detector that has an embedding to plot."""
        return None

    def risks(self, network: nn.Module, inputs: Batch, facts: Arrays) -> np.ndarray:
        with torch.inference_mode():
            return (
                torch.cat([self.risk(network.eval(), batch, facts) for batch in chunks(inputs, self.chunk_rows)])
                .cpu()
                .numpy()
            )


def side_by_side(parts: Sequence[Arrays]) -> Arrays:
    """Arrays of one name are joined along their second axis."""
    pieces = {name: [part[name] for part in parts if name in part] for each in parts for name in each}
    return {name: each[0] if len(each) == 1 else np.concatenate(each, axis=1) for name, each in pieces.items()}


def chunks(inputs: Batch, size: int = _CHUNK) -> Iterator[Batch]:
    """At least one chunk, even of no samples."""
    for tensors in zip(*(tensor.split(size) for tensor in inputs.values()), strict=True):
        yield dict(zip(inputs, tensors, strict=True))


def as_batch(arrays: Arrays, device: torch.device | str = "cpu") -> Batch:
    return {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}
