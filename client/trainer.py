"""The one training loop, for every detector, strategy and engine."""

import math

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
) -> float:
    """Train in place through the given rounds, counted from 0. Returns the mean loss.

    An epoch has `steps` steps, or with none given is one pass over the samples.
    """
    labels = samples["label"]
    if not len(labels):
        return 0.0
    device, steps = samples["label"].device, steps or math.ceil(len(labels) / settings.batch_size)
    optimisers = [
        AdamW(
            [parameter for name in objective.modules for parameter in network.get_submodule(name).parameters()],
            weight_decay=settings.weight_decay,
            epsilon=settings.adam_epsilon,
        )
        for objective in stage.objectives
    ]
    anchors = [[parameter.detach().clone() for parameter in optimiser.parameters] for optimiser in optimisers]
    epochs = range(rounds.start * settings.local_epochs, rounds.stop * settings.local_epochs)
    # The rate falls over the whole run, so that it is the same however often the banks aggregate.
    fall = 1 / (settings.rounds * settings.local_epochs * steps) if settings.schedule == "linear" else 0
    total = torch.zeros((), device=device)

    network.train()
    with seeded(int(rng.integers(2**63)), device):
        for epoch in epochs:
            drawn = torch.from_numpy(stage.draw(network, samples, steps, rng)).to(device)
            for step, rows in enumerate(drawn, start=epoch * steps):
                batch = {name: tensor.index_select(0, rows) for name, tensor in samples.items()}
                for objective, optimiser, anchor in zip(stage.objectives, optimisers, anchors, strict=True):
                    loss = objective.loss(network, batch)
                    gradients = torch.autograd.grad(loss, optimiser.parameters, materialize_grads=True)
                    if proximal_mu:
                        gradients = tuple(
                            gradient.add(parameter.detach() - start, alpha=proximal_mu)
                            for gradient, parameter, start in zip(gradients, optimiser.parameters, anchor, strict=True)
                        )
                    optimiser.step(gradients, settings.learning_rate * (1 - step * fall))
                    total += loss.detach()
    return total.item() / (len(epochs) * steps)
