"""The one training loop, for every detector, strategy and engine."""

import math
from contextlib import nullcontext

import numpy as np
import torch
from torch import nn

from client.optimiser import AdamW
from shared.detectors.interface import Batch, Stage
from shared.detectors.weights import seeded
from shared.study.settings import Training


def train(
    network: nn.Module,
    stage: Stage,
    samples: Batch,
    settings: Training,
    rng: np.random.Generator,
    *,
    rounds: range,
    steps: int = 0,
    proximal_mu: float = 0.0,
    rate_share: float = 1.0,
) -> np.ndarray:
    """Train in place through the given rounds, counted from 0. Returns mean losses, of shape (epochs, objectives).

    An epoch has `steps` steps, or with none given is one pass over the samples.
    """
    labels = samples["label"]
    if not len(labels):
        return np.zeros((1, len(stage.objectives)))
    device, steps = samples["label"].device, steps or math.ceil(len(labels) / settings.batch_size)
    optimisers = [
        AdamW(
            [parameter for name in objective.modules for parameter in network.get_submodule(name).parameters()],
            weight_decay=settings.weight_decay,
            epsilon=settings.adam_epsilon,
            momentum=objective.momentum,
        )
        for objective in stage.objectives
    ]
    anchors = [[parameter.detach().clone() for parameter in optimiser.parameters] for optimiser in optimisers]
    epochs = range(rounds.start * settings.local_epochs, rounds.stop * settings.local_epochs)
    # The rate falls over the whole run, so that it is the same however often the banks aggregate.
    all_steps = settings.rounds * settings.local_epochs * steps
    fall = 1 / all_steps if settings.schedule == "linear" else 0
    progress = torch.linspace(0, 1, all_steps, device=device)
    losses = torch.zeros(len(epochs), len(stage.objectives), device=device)
    precision = torch.autocast("cuda", torch.bfloat16) if settings.mixed_precision and labels.is_cuda else nullcontext()

    network.train()
    with seeded(int(rng.integers(2**63)), device):
        for epoch, totals in zip(epochs, map(list, losses), strict=True):
            drawn = torch.from_numpy(stage.draw(network, samples, steps, rng)).to(device)
            for step, rows in enumerate(drawn, start=epoch * steps):
                batch = {name: tensor.index_select(0, rows) for name, tensor in samples.items()}
                batch["progress"], rate = progress[step], settings.learning_rate * rate_share * (1 - step * fall)
                for objective, optimiser, anchor, total in zip(
                    stage.objectives, optimisers, anchors, totals, strict=True
                ):
                    with precision:
                        loss = objective.loss(network, batch)
                    gradients = torch.autograd.grad(loss, optimiser.parameters, materialize_grads=True)
                    if proximal_mu:
                        gradients = tuple(
                            gradient.add(parameter.detach() - start, alpha=proximal_mu)
                            for gradient, parameter, start in zip(gradients, optimiser.parameters, anchor, strict=True)
                        )
                    if settings.max_gradient:
                        factor = (settings.max_gradient / nn.utils.get_total_norm(gradients)).clamp_max(1)
                        gradients = tuple(gradient * factor for gradient in gradients)
                    optimiser.step(gradients, rate * objective.rate)
                    total += loss.detach()
    return losses.cpu().numpy().astype(np.float64) / steps
