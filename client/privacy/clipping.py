"""The sum of per-sample gradients, each clipped. It is a flat vector in the order of the network's parameters."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, func, nn
from torch.autograd.graph import get_gradient_edge

from shared.detectors.interface import Batch, chunks

_VALUES_AT_A_TIME = 1 << 24


class _Losses(nn.Module):
    def __init__(self, network: nn.Module, losses: Callable[[Any, Batch], Tensor]) -> None:
        super().__init__()
        self.network, self._losses = network, losses

    def forward(self, sample: Batch) -> Tensor:
        return self._losses(self.network, {name: tensor[None] for name, tensor in sample.items()})[0]


def clipped_sum(network: nn.Module, losses: Callable[[Any, Batch], Tensor], samples: Batch, bound: float) -> Tensor:
    """For any network. Each sample goes through it as a batch of one, so none can reach another's gradient."""
    whole = _Losses(network, losses)
    parameters = {name: parameter.detach() for name, parameter in whole.named_parameters()}
    gradient = func.grad(lambda values, sample: func.functional_call(whole, values, (sample,)))
    total = torch.zeros_like(nn.utils.parameters_to_vector(parameters.values()), dtype=torch.float64)
    for batch in chunks(samples, max(1, _VALUES_AT_A_TIME // len(total))) if len(samples["label"]) else ():
        found = func.vmap(gradient, in_dims=(None, 0), randomness="different")(parameters, batch)
        each = torch.cat([part.flatten(1) for part in found.values()], dim=1)
        factors, sound = _factors(each.norm(dim=1) + 1e-18, bound)
        total += factors[sound] @ (each if sound.all() else each[sound])
    return total


def _factors(lengths: Tensor, bound: float) -> tuple[Tensor, Tensor]:
    """What each gradient is multiplied by, with a margin for rounding in single precision, and which are finite."""
    return (bound * (1 - 1e-4) / lengths).clamp_max(1), lengths.isfinite()


def ghost_clipped_sum(
    network: nn.Module, losses: Callable[[Any, Batch], Tensor], samples: Batch, bound: float
) -> Tensor:
    """For linear layers only, and far quicker: a gradient's length is found without forming the gradient.

    Opacus's ghost mode then runs a second backward pass. Weighting the saved inputs and output gradients needs none.
    """
    layers = [module for module in network.modules() if isinstance(module, nn.Linear)]
    if sum(len(list(layer.parameters())) for layer in layers) != len(list(network.parameters())):
        raise TypeError("Ghost clipping needs every parameter to be in a linear layer of its own.")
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
    # The margin covers gradients too small for their squares to be held.
    lengths = torch.stack(
        [
            (out.norm(dim=1) + 1e-18) * (inputs.norm(dim=1).square() + (layer.bias is not None)).sqrt()
            for layer, inputs, out in passes
        ]
    ).norm(dim=0)
    factors, sound = _factors(lengths, bound)
    spoilt = not sound.all()
    for layer, inputs, out in passes:
        weighted = out * factors[:, None]
        if spoilt:  # one row must not be able to spoil the sum, or to show itself by doing so
            weighted, inputs = weighted[sound], inputs[sound]
        sums[layer.weight] += weighted.T @ inputs
        if layer.bias is not None:
            sums[layer.bias] += weighted.sum(dim=0)
