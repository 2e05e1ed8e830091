"""What a detector supplies. Training, evaluation, storage and reports are the same for all of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from shared.study.settings import Study
from shared.sums.release import Arrays
from shared.sums.survey import Survey

Batch = dict[str, Tensor]
"""A network's inputs, and in training `label`. The first axis runs over samples."""

Examined = tuple[nn.Module, Batch]
"""The subject of a survey about a trained network: the network, and labelled samples."""

FRAUD_ODDS = "fraud_odds"
"""A fact that every run has: frauds for each normal row, in the consortium's training rows."""

_CHUNK = 1_024  # samples at a time outside training, so that activations stay in cache


@dataclass(frozen=True)
class Objective:
    """A loss, and the parameters that its own optimiser moves. A GAN has one for each player."""

    loss: Callable[[Any, Batch], Tensor]
    modules: tuple[str, ...] = ("",)
    """Names of the network's submodules. The empty name is the whole network."""


@dataclass(frozen=True)
class Stage:
    """A stretch of training. Each batch goes through the objectives in turn."""

    name: str
    objectives: Sequence[Objective]
    draw: Callable[[Any, Batch, int, np.random.Generator], np.ndarray]
    """From the network, the samples and a number of steps, one epoch's sample numbers: shape (steps, batch)."""
    local: Callable[[Any, Batch], Batch] | None = None
    """Makes the stage local: it runs once, and none of its weights leave the institution.

    Given the locally trained network and the training samples, this returns the samples for later stages.
    """


class Detector(ABC):
    """Everything here is shaped by the study alone, never by one institution's rows."""

    surveys: Sequence[Survey[Arrays]] = ()
    """Asked in order before training, about the training samples and their `label`."""
    fitting: Survey[Examined] | None = None
    """Asked about the training samples whenever the weights change, for facts that `risk` needs."""
    closing: Survey[Examined] | None = None
    """Asked about the test samples. It concludes with single numbers, which join the metrics."""

    def __init__(self, study: Study) -> None:
        self.study = study

    @abstractmethod
    def samples(self, table: pd.DataFrame, *, past: np.ndarray, wanted: np.ndarray) -> Arrays:
        """One sample for each `wanted` row. Only rows marked in `past` may serve as history."""

    @abstractmethod
    def encode(self, samples: Arrays, facts: Arrays, *, training: bool = False) -> Arrays:
        """The network's inputs. `training` says that these very samples were surveyed for the facts."""

    @abstractmethod
    def baseline_features(self, samples: Arrays, facts: Arrays, *, training: bool = False) -> np.ndarray:
        """The same information as a matrix, for gradient-boosted trees. NaN means missing."""

    @abstractmethod
    def network(self) -> nn.Module: ...

    @abstractmethod
    def stages(self) -> Sequence[Stage]: ...

    @abstractmethod
    def risk(self, network: Any, batch: Batch, facts: Arrays) -> Tensor:
        """Shape (samples,). Higher is more like fraud, on about the scale of a log-odds."""

    def sample_losses(self, network: Any, batch: Batch) -> Tensor:
        """Shape (samples,), for private training: each loss depends on its own sample alone."""
        raise NotImplementedError("This detector's settings should have refused an epsilon.")

    def embed(self, network: Any, batch: Batch) -> Tensor | None:
        """Shape (samples, d), for a detector that has an embedding to plot."""
        return None

    def risks(self, network: nn.Module, inputs: Batch, facts: Arrays) -> np.ndarray:
        with torch.inference_mode():
            return torch.cat([self.risk(network.eval(), batch, facts) for batch in chunks(inputs)]).cpu().numpy()


def chunks(inputs: Batch) -> Iterator[Batch]:
    """At least one chunk, even of no samples."""
    for tensors in zip(*(tensor.split(_CHUNK) for tensor in inputs.values()), strict=True):
        yield dict(zip(inputs, tensors, strict=True))


def as_batch(arrays: Arrays, device: torch.device | str = "cpu") -> Batch:
    return {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}
