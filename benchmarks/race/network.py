"""The peers' network, data and evaluation. It imports nothing of fedfraud's."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

BANKS, ROUNDS, BATCH, RATE = 10, 20, 256, 0.002


class Network(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(nn.Linear(29, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 1))

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        return nn.functional.binary_cross_entropy_with_logits(self(x).squeeze(1), y)

    def metrics(self, x: Tensor, y: Tensor) -> dict:
        """pfl evaluates in its first round whatever it is told. This makes that free."""
        return {}


def load(folder: str, name: object) -> tuple[Tensor, Tensor]:
    arrays = np.load(Path(folder) / f"{name}.npz")
    return torch.from_numpy(arrays["x"]), torch.from_numpy(arrays["y"])


@torch.no_grad()
def report(network: Network, folder: str) -> None:
    from sklearn.metrics import average_precision_score

    x, y = load(folder, "test")
    print(f"average precision {average_precision_score(y, network(x).squeeze(1)):.4f}", flush=True)
