"""A rival for MF-GAN: an LSTM that rebuilds a window from its last state."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from client.trainer import train
from shared.detectors.interface import Batch, Objective, Stage, chunks
from shared.detectors.weights import seeded
from shared.seeds import stream
from shared.study.settings import Training

_STATE, _STEPS, _BATCH = 16, 600, 128


class _Autoencoder(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.reader, self.writer = (
            nn.LSTM(features, _STATE, batch_first=True),
            nn.LSTM(_STATE, _STATE, batch_first=True),
        )
        self.output = nn.Linear(_STATE, features)

    def forward(self, batch: Batch) -> Tensor:
        """Each step's mean squared error."""
        states = self.reader(batch["windows"])[0]
        return (self.output(self.writer(states[:, -1:].expand_as(states))[0]) - batch["windows"]).square().mean(dim=2)


def lstm_autoencoder(windows: np.ndarray, labels: np.ndarray, seed: int) -> Callable[[np.ndarray], np.ndarray]:
    with seeded(seed):
        network = _Autoencoder(windows.shape[2])
    normal = np.flatnonzero(labels == 0)
    stage = Stage(
        "rebuilding",
        [Objective(lambda net, batch: net(batch).mean())],
        lambda _, __, steps, rng: rng.choice(normal, (steps, _BATCH)),
    )
    samples = {"windows": torch.from_numpy(windows), "label": torch.from_numpy(labels)}
    train(
        network,
        stage,
        samples,
        Training(rounds=1, learning_rate=0.01, adam_epsilon=1e-8),
        stream(seed, "lstm"),
        rounds=range(1),
        steps=_STEPS,
    )

    @torch.inference_mode()
    def risks(windows: np.ndarray) -> np.ndarray:
        return (
            torch.cat([network(batch)[:, -1] for batch in chunks({"windows": torch.from_numpy(windows)})]).log().numpy()
        )

    return risks
