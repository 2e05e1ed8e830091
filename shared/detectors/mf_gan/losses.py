"""The gradient penalty, and the weights that adapt to the losses."""

from collections.abc import Callable

import torch
from torch import Tensor

from shared.detectors.mf_gan.network import Views

_QUICK, _SLOW, _LEAST_SIZE = 0.5, 0.1, 0.05


def gradient_penalty(critic: Callable[[Views], Tensor], real: Views, fake: Views) -> Tensor:
    """Between real and generated windows, the square of how far the critic's slope passes 1."""
    first = next(iter(real.values()))
    share = torch.rand(len(first), device=first.device)
    between = {
        name: torch.lerp(view, fake[name].to(view), share.view(-1, *[1] * (view.dim() - 1))).requires_grad_()
        for name, view in real.items()
    }
    slopes = torch.autograd.grad(critic(between).sum(), list(between.values()), create_graph=True)
    return (torch.cat([slope.flatten(1) for slope in slopes], dim=1).norm(dim=1) - 1).relu().square().mean()


class AdaptiveSum:
    """A loss weighs its trend over its size: a quick moving average over the square of a slow one.

    So no loss wins by being large, and one that is rising gets more say. The averages start afresh in each round.
    """

    def __init__(self, *, adaptive: bool) -> None:
        self._adaptive = adaptive
        self._averages: tuple[Tensor, Tensor] | None = None

    def __call__(self, *losses: Tensor) -> Tensor:
        stacked = torch.stack([loss.float() for loss in losses])
        if not self._adaptive:
            return stacked.sum()
        sizes = stacked.detach().abs().clamp_min(_LEAST_SIZE)
        quick, slow = self._averages or (sizes, sizes)
        quick, slow = self._averages = quick.lerp(sizes, _QUICK), slow.lerp(sizes, _SLOW)
        weights = quick / slow.square()
        return stacked @ (weights / weights.mean())
