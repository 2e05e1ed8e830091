"""The generator's two branches, the critic and the encoder.

A *view* is a window seen one way: `sequence` of shape (samples, fields, window), or `matrix` of shape
(samples, 1, rows, side), which has the fields' relations and then the entry's context.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from shared.detectors.mf_gan.settings import Settings

Views = dict[str, Tensor]
Shapes = Mapping[str, tuple[int, ...]]

_HIDDEN, _CRITIC_BLOCKS = 64, 4


def _convolution(shape: tuple[int, ...], before: int, after: int, kernel: int = 3) -> nn.Module:
    return (nn.Conv1d if len(shape) == 2 else nn.Conv2d)(before, after, kernel, padding=kernel // 2)


class Branch(nn.Module):
    """Preparation, extraction by a regional residual module, and fusion into a view."""

    def __init__(self, settings: Settings, shape: tuple[int, ...]) -> None:
        super().__init__()
        channels, self._linked = settings.channels, settings.architecture == "mf-gan"
        self._start = (channels, *shape[1:])
        self.spread = nn.Linear(settings.latent_size, math.prod(self._start))
        self.preparation = _convolution(shape, channels, channels)
        self.blocks = nn.ModuleList(_convolution(shape, channels, channels) for _ in range(settings.blocks))
        self.weighting = _convolution(shape, channels * (settings.blocks if self._linked else 1), channels, 1)
        self.fusion = _convolution(shape, channels, shape[0], 1)
        # A convolution treats all places alike, and each place in the matrix has a usual value of its own.
        self.usual = nn.Parameter(torch.zeros(shape))

    def forward(self, codes: Tensor) -> Tensor:
        shallow = maps = functional.elu(self.preparation(self.spread(codes).view(-1, *self._start)))
        regions = []
        for block in self.blocks:
            regions.append(maps := functional.elu(block(maps)) + maps * self._linked)
        deep = self.weighting(torch.cat(regions, dim=1)) + shallow if self._linked else self.weighting(maps)
        return self.fusion(functional.leaky_relu(deep, 0.2)) + self.usual


class DenseTrunk(nn.Module):
    """Four blocks that each feed all later ones, squeezed by a 1 x 1 convolution and refined by four more."""

    def __init__(self, settings: Settings, shape: tuple[int, ...]) -> None:
        super().__init__()
        channels, self._linked = settings.channels, settings.architecture == "mf-gan"
        reads = [shape[0], *(channels * (block if self._linked else 1) for block in range(1, _CRITIC_BLOCKS + 1))]
        self.blocks = nn.ModuleList(_convolution(shape, size, channels) for size in reads[:-1])
        self.squeeze = _convolution(shape, reads[-1], channels, 1)
        self.refining = nn.ModuleList(_convolution(shape, channels, channels) for _ in range(_CRITIC_BLOCKS))
        self.verdict = nn.Linear(channels * math.prod(shape[1:]), 1)
        for layer in (*self.blocks, *self.refining):
            nn.init.kaiming_normal_(layer.get_parameter("weight"), nonlinearity="linear")

    def forward(self, view: Tensor) -> Tensor:
        found: list[Tensor] = []
        for block in self.blocks:
            found.append(functional.elu(block(view)))
            view = torch.cat(found, dim=1) if self._linked else found[-1]
        maps = self.squeeze(view)
        for layer in self.refining:
            maps = functional.elu(layer(maps))
        return self.verdict(maps.flatten(1))[:, 0]


class MFGan(nn.Module):
    def __init__(self, settings: Settings, shapes: Shapes, entry_size: int) -> None:
        super().__init__()
        self.generator = nn.ModuleDict({name: Branch(settings, shape) for name, shape in shapes.items()})
        self.critic = nn.ModuleDict({name: DenseTrunk(settings, shape) for name, shape in shapes.items()})
        seen = sum(map(math.prod, shapes.values()))
        self.encoder = nn.Sequential(nn.Linear(seen, _HIDDEN), nn.ELU(), nn.Linear(_HIDDEN, settings.latent_size))
        self.label_head = nn.Sequential(nn.Linear(entry_size, _HIDDEN), nn.ELU(), nn.Linear(_HIDDEN, 1))

    def generated(self, codes: Tensor) -> Views:
        return {name: branch(codes) for name, branch in self.generator.items()}

    def realness(self, views: Views) -> Tensor:
        return torch.stack([trunk(views[name]) for name, trunk in self.critic.items()]).sum(dim=0)

    def rebuilt(self, views: Views) -> Views:
        """The code stays where the generator was trained, so it cannot be stretched to fit an anomaly."""
        codes = self.encoder(torch.cat([view.flatten(1) for view in views.values()], dim=1))
        return self.generated(2 * codes.tanh())
