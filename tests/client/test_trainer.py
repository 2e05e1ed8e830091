import copy

import numpy as np
import pytest
import torch

from client.split import Part
from client.trainer import train
from server.rounds import epoch_steps
from shared.detectors.interface import Objective, Stage, as_batch
from shared.detectors.weights import get_weights, initial_network
from shared.plan import plan_for
from shared.progress import Progress
from shared.seeds import stream
from shared.study.settings import Training
from simulations.engines import embedded


@pytest.mark.parametrize(("strategy", "mu"), [("fedavgm", 0), ("fedavg", 0), ("fedprox", 0.5)])
def test_one_bank_federated_equals_plain_training(consortium_of, strategy, mu):
    """The plain side is a textbook loop on torch's own AdamW, with the proximal term written as a loss."""
    consortium = consortium_of(banks=1, rounds=3, local_epochs=2, keep="last", strategy=strategy, proximal_mu=0.5)
    study, (bank,) = consortium.study, consortium.banks
    federated = embedded.run(study, [bank], Progress()).model

    detector, samples = federated.detector, bank.samples(plan_for(study.for_members()))[Part.TRAIN]
    inputs = as_batch(detector.encode(samples, federated.facts, training=True) | {"label": samples["label"]})
    network, (stage,) = initial_network(detector), detector.stages()
    steps, done = epoch_steps(study.training, rows=len(samples["label"]), frauds=samples["label"].sum(), members=1), 0
    for round_ in (1, 2, 3):
        optimiser, start = (
            torch.optim.AdamW(
                network.parameters(), weight_decay=study.training.weight_decay, eps=study.training.adam_epsilon
            ),
            copy.deepcopy(network),
        )
        rng = stream(study.seed, "train", bank.name, 0, round_)
        rng.integers(2**63)
        for rows in (rows for _ in range(2) for rows in stage.draw(network, inputs, steps, rng)):
            optimiser.param_groups[0]["lr"] = study.training.learning_rate * (1 - done / (6 * steps))
            loss = detector.loss(network, {name: tensor[rows] for name, tensor in inputs.items()})
            for now, then in zip(network.parameters(), start.parameters(), strict=True):
                loss = loss + mu / 2 * (now - then.detach()).square().sum()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            done += 1
    assert np.abs(get_weights(network) - get_weights(initial_network(detector))).max() > 0.01
    np.testing.assert_allclose(get_weights(federated.network), get_weights(network), atol=2e-5)


def test_each_objective_moves_only_its_own_modules():
    network = torch.nn.ModuleDict({name: torch.nn.Linear(1, 1, bias=False) for name in ("up", "down", "still")})
    before = get_weights(network)

    def total(network, batch):
        return sum(layer(batch["x"]).mean() for layer in network.values())

    objectives = [Objective(lambda *both: -total(*both), ("up",)), Objective(total, ("down",))]
    stage = Stage("players", objectives, lambda network, samples, steps, rng: np.zeros((steps, 2), int))
    samples = {"x": torch.ones(4, 1), "label": torch.zeros(4)}
    train(network, stage, samples, Training(weight_decay=0), np.random.default_rng(0), rounds=range(1), steps=3)
    assert np.sign(get_weights(network) - before).tolist() == [1, -1, 0]
