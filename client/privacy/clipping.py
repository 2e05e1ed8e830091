"""The sum of per-sample gradients, each clipped, from one forward and one backward pass.

This is ghost clipping: each sample's gradient length is found without forming the gradient. Opacus's ghost
mode then runs a second backward pass; weighting the layers' saved inputs and output gradients needs none.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import get_gradient_edge

from shared.detectors.interface import Batch, chunks


def clipped_sum(network: nn.Module, losses: Callable[[Any, Batch], Tensor], samples: Batch, bound: float) -> Tensor:
    """A flat vector in the order of the network's parameters. `losses` gives one loss for each sample."""
    layers = [module for module in network.modules() if isinstance(module, nn.Linear)]
    if sum(len(list(layer.parameters())) for layer in layers) != len(list(network.parameters())):
        raise TypeError("Clipping needs every parameter to be in a linear layer of its own.")
    sums = {parameter: torch.zeros_like(parameter, dtype=torch.float64) for parameter in network.parameters()}
    for batch in chunks(samples):
        if len(batch["label"]):
            _add_clipped(sums, _passes(network, layers, losses, batch), bound)
    return torch.cat([total.flatten() for total in sums.values()])


def _passes(
    network: nn.Module, layers: list[nn.Linear], losses: Callable[[Any, Batch], Tensor], batch: Batch
) -> list[tuple[nn.Linear, Tensor, Tensor]]:
    """Each layer that was used, with its input and the gradient at its output."""
    calls: list[tuple[Any, Tensor, Any]] = []

    def record(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        calls.append((layer, inputs[0].detach(), get_gradient_edge(output)))

    hooks = [layer.register_forward_hook(record) for layer in layers]
    try:
        each = losses(network, batch)
    finally:
        for hook in hooks:
            hook.remove()
    shapes = {each.shape, *(inputs.shape[:-1] for _, inputs, _ in calls)}
    if len({layer for layer, _, _ in calls}) < len(calls) or shapes != {batch["label"].shape}:
        raise TypeError("Clipping needs each layer to be used once, on one vector for each sample.")
    gradients = torch.autograd.grad(each.sum(), [edge for _, _, edge in calls], allow_unused=True)
    return [(layer, inputs, out) for (layer, inputs, _), out in zip(calls, gradients, strict=True) if out is not None]


@torch.no_grad()
def _add_clipped(sums: dict[Any, Tensor], passes: list[tuple[nn.Linear, Tensor, Tensor]], bound: float) -> None:
    # One sample's gradient in a linear layer is an outer product, so its length is a product of two lengths.
    # The margins cover rounding in single precision, and gradients too small for their squares to be held.
    lengths = torch.stack(
        [
            (out.norm(dim=1) + 1e-18) * (inputs.norm(dim=1).square() + (layer.bias is not None)).sqrt()
            for layer, inputs, out in passes
        ]
    ).norm(dim=0)
    factors = (bound * (1 - 1e-4) / lengths).clamp_max(1)
    sound = lengths.isfinite()
    spoilt = not sound.all()
    for layer, inputs, out in passes:
        weighted = out * factors[:, None]
        if spoilt:  # one row must not be able to spoil the sum, or to show itself by doing so
            weighted, inputs = weighted[sound], inputs[sound]
        sums[layer.weight] += weighted.T @ inputs
        if layer.bias is not None:
            sums[layer.bias] += weighted.sum(dim=0)
