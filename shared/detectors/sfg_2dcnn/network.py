"""The spatial detector. At a `width` of 1, with no positions or shortcut, it is the paper's Table 4."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from shared.detectors.interface import Batch
from shared.detectors.sfg_2dcnn.settings import Settings
from shared.detectors.shortcut import Shortcut

_CHANNELS = (64, 64, 128, 128, 192, 192)
_DILATED_LAYER = 3


def _spacing(kernel: int, dilation: int) -> dict[str, Any]:
    """The image keeps its size. ONNX Runtime needs a dilated layer's padding as a number."""
    return {"dilation": dilation, "padding": "same" if dilation == 1 else kernel - 1}


class SpatialNetwork(nn.Module):
    def __init__(self, settings: Settings, side: int) -> None:
        super().__init__()
        sizes = [max(2, round(channels * settings.width)) for channels in _CHANNELS]
        self._shape = {"cnn": (1, side, side), "cnn-1d": (1, side * side), "mlp": (side * side,)}[settings.network]
        convolution = nn.Conv2d if settings.network == "cnn" else nn.Conv1d
        self.layers = nn.ModuleList(
            nn.Linear(before, after)
            if settings.network == "mlp"
            else convolution(before, after, settings.kernel, **_spacing(settings.kernel, 1 + (index == _DILATED_LAYER)))
            for index, (before, after) in enumerate(pairwise([self._shape[0], *sizes]))
        )
        for layer in self.layers:  # torch's own start lets a signal fade over six layers with no normalisation
            nn.init.kaiming_normal_(layer.get_parameter("weight"), nonlinearity="relu")
        placed = settings.positions and settings.network != "mlp"
        self.positions = nn.Parameter(0.5 * torch.randn(sizes[0], *self._shape[1:])) if placed else None
        self.activation, self.dropout, self.head = nn.ReLU(), nn.Dropout(settings.dropout), nn.Linear(sizes[-1], 1)
        self.shortcut = Shortcut(side * side) if settings.shortcut else None

    def forward(self, batch: Batch) -> Tensor:
        """Logits of shape (samples,), from `pixels` of shape (samples, side x side)."""
        return self.deep_logits(batch) + self.linear_term(batch)

    def linear_term(self, batch: Batch) -> Tensor | float:
        return self.shortcut(batch["pixels"]).sum(dim=1) if self.shortcut else 0.0

    def deep_logits(self, batch: Batch) -> Tensor:
        maps = self.layers[0](batch["pixels"].view(-1, *self._shape))
        maps = maps if self.positions is None else maps + self.positions
        if maps.is_cuda and maps.dim() == 4:
            maps = maps.contiguous(memory_format=torch.channels_last)
        for layer in self.layers[1:]:
            maps = layer(maps.relu())
        maps = self.activation(maps)
        return self.head(self.dropout(maps.flatten(2).mean(dim=2) if maps.dim() > 2 else maps))[:, 0]


def focal_losses(logits: Tensor, labels: Tensor, *, gamma: float, alpha: float) -> Tensor:
    wrong = logits.float() * (1 - 2 * labels)
    # (1 - p)^gamma through its logarithm, whose gradient stays finite where p rounds to 1.
    easing = (gamma * functional.logsigmoid(wrong)).exp()
    return (alpha * labels + (1 - alpha) * (1 - labels)) * easing * functional.softplus(wrong)
