"""Which inputs raised a risk, by Captum's methods. It is imported late, since scoring alone does not need it."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from shared.detectors.interface import Batch, chunks
from shared.detectors.weights import in_threads, one_thread, seeded
from shared.sums.release import Arrays

if TYPE_CHECKING:
    from shared.model import Model

_STEPS, _PERMUTATIONS, _AT_A_TIME = 12, 8, 48


def contributions(model: "Model", inputs: Batch, names: Sequence[str]) -> Arrays:
    """Integrated gradients of the named inputs. Zero is the average sample, so they add up to the risk above that."""
    from captum.attr import IntegratedGradients

    others = [name for name in inputs if name not in names]

    def risk(*tensors: Tensor) -> Tensor:
        return model.detector.risk(model.network, dict(zip((*names, *others), tensors, strict=True)), model.facts)

    def of(batch: Batch) -> tuple[Tensor, ...]:
        varied, fixed = (tuple(batch[name] for name in group) for group in (names, others))
        if not len(varied[0]):
            return varied
        return IntegratedGradients(risk).attribute(varied, additional_forward_args=fixed or None, n_steps=_STEPS)

    found = zip(*in_threads(of, list(chunks(inputs, _AT_A_TIME))), strict=True)
    return {name: torch.cat(parts).detach().numpy() for name, parts in zip(names, found, strict=True)}


@one_thread()
def shapley_values(function: Callable[[Tensor, Tensor], Tensor], features: Tensor, context: Tensor) -> np.ndarray:
    """From sampled orders of the features, the same for every sample. They add up exactly."""
    from captum.attr import ShapleyValueSampling

    if not len(features):
        return features.numpy()
    with seeded(0):
        sampling = ShapleyValueSampling(function)
        return sampling.attribute(features, additional_forward_args=context, n_samples=_PERMUTATIONS).numpy()


@one_thread()
def activation_map(forward: Callable[[Batch], Tensor], layer: nn.Module, inputs: Batch, side: int) -> np.ndarray:
    """Grad-CAM at a convolution's output, stretched over an image of this `side`: shape (samples, side x side)."""
    from captum.attr import LayerAttribution, LayerGradCam

    def of(batch: Batch) -> Tensor:
        first = next(iter(batch.values()))
        if not len(first):
            return torch.zeros(0, side * side)
        heat = LayerGradCam(lambda _: forward(batch), layer).attribute(first, relu_attributions=True)
        return LayerAttribution.interpolate(heat, (side, side), "bilinear").flatten(1)

    return torch.cat(list(map(of, chunks(inputs, _AT_A_TIME)))).detach().numpy()
