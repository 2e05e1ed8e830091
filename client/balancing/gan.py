"""SMOTE-FraudGAN, and the basic GAN that it is compared with. Both go through the one training loop."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from client.balancing.networks import FRAUD, GRAY, NORMAL, Gan, modalities
from client.balancing.smote import smote
from client.trainer import train
from shared.detectors.interface import Batch, Objective, Stage, chunks
from shared.detectors.weights import seeded
from shared.study.settings import Synthesis, Training

_FEWEST_STEPS, _FEWEST_SMOOTHED, _MOST_OTHERS = 4, 256, 4_096
_RAMP = 0.3
_BANDWIDTHS = (0.25, 1.0, 4.0)
_MARGIN = 1.05  # keeps real values off the flat ends of tanh


def joint_mmd(real: Tensor, fake: Tensor, groups: Sequence[np.ndarray]) -> Tensor:
    """The squared MMD under the product of one Gaussian kernel for each modality, averaged over three bandwidths.

    A modality's own bandwidth is its real rows' mean squared distance, times the number of modalities.
    """
    both, exponent = torch.cat([real, fake]).float(), real.new_zeros((), dtype=torch.float32)
    for columns in groups:
        own = both[:, columns]
        scaled = own / (2 * len(groups) * own[: len(real)].detach().var(dim=0, correction=0).sum()).sqrt().clamp_min(
            1e-3
        )
        lengths = scaled.square().sum(dim=1)
        exponent = exponent + lengths[:, None] + lengths - 2 * scaled @ scaled.T
    signs = torch.cat([both.new_full((len(real),), 1 / len(real)), both.new_full((len(fake),), -1 / len(fake))])
    return torch.stack([signs @ torch.exp(-exponent / bandwidth) @ signs for bandwidth in _BANDWIDTHS]).mean()


class _Game:
    """A batch has its frauds first, then normal rows and gray samples, each a condition of its own."""

    def __init__(self, settings: Synthesis, domains: np.ndarray, *, joint: bool) -> None:
        self._settings, self._groups, self._joint = settings, modalities(domains), joint
        size = settings.gan_batch_size
        self._shares = {FRAUD: size * 5 // 8, NORMAL: size // 4, GRAY: size // 8} if joint else {FRAUD: size}

    def draw(self, network: Gan, samples: Batch, steps: int, rng: np.random.Generator) -> np.ndarray:
        rows = {kind: np.flatnonzero(samples["label"].cpu().numpy() == kind) for kind in self._shares}
        return np.hstack([rng.choice(own, (steps, self._shares[kind])) for kind, own in rows.items() if len(own)])

    def discriminators(self, network: Gan, batch: Batch) -> Tensor:
        real, classes = batch["values"], batch["label"]
        with torch.no_grad():
            fake = _with_gaps(network(classes)[0], batch)
        of_real, of_fake = network.verdicts(torch.cat([real, fake]), classes.repeat(2)).chunk(2)
        loss = (functional.softplus(-of_real) + functional.softplus(of_fake)).mean()
        return loss + self._tasks(network, real, classes) if self._joint else loss

    def generators(self, network: Gan, batch: Batch) -> Tensor:
        settings, classes, progress = self._settings, batch["label"], batch["progress"]
        fake, code = network(classes)
        fake = _with_gaps(fake, batch)
        loss = functional.softplus(-network.verdicts(fake, classes)).mean()
        if not self._joint:
            return loss
        frauds = self._shares[FRAUD]
        alignment = joint_mmd(batch["values"][:frauds], fake[:frauds], self._groups)
        # If the code can be read back from the sample, the two share information. This raises a bound on it.
        lost_code = functional.mse_loss(network.code_reader(fake), code) / 2
        return (
            loss
            + settings.joint_mmd_weight * (progress / _RAMP).clamp_max(1) * alignment
            + settings.diversity_weight * ((progress - 1) / _RAMP + 1).clamp_min(0) * lost_code
            + settings.multi_task_weight * self._tasks(network, fake, classes)
        )

    def _tasks(self, network: Gan, samples: Tensor, classes: Tensor) -> Tensor:
        told, rebuilt = network.discriminators["tasks"](samples).split([3, samples.shape[1]], dim=1)
        return functional.cross_entropy(told, classes) + self._settings.cycle_weight * (samples - rebuilt).abs().mean()


def _with_gaps(fake: Tensor, batch: Batch) -> Tensor:
    """A modality that the real sample lacks is blank in its counterpart too, so that no adversary wins by that."""
    return torch.where(batch["present"], fake, batch["values"])


def _present(rows: np.ndarray, domains: np.ndarray) -> np.ndarray:
    present = np.empty(rows.shape, bool)
    for columns in modalities(domains):
        present[:, columns] = rows[:, columns].any(axis=1, keepdims=True)
    return present


def gan_samples(
    rows: dict[int, np.ndarray],
    domains: np.ndarray,
    donors: np.ndarray,
    settings: Synthesis,
    rng: np.random.Generator,
    *,
    joint: bool,
    device: torch.device,
) -> tuple[np.ndarray, np.ndarray]:
    """A synthetic fraud for each of `donors`, the real fraud whose modalities it has. Also each epoch's two losses."""
    frauds, present = rows[FRAUD], _present(rows[FRAUD], domains)[donors]
    others = {kind: rng.permutation(rows[kind])[:_MOST_OTHERS] for kind in (NORMAL, GRAY)} if joint else {}
    if joint and settings.presmooth:
        frauds = np.vstack([frauds, smote(frauds, max(len(frauds), _FEWEST_SMOOTHED - len(frauds)), rng)])
    values = np.vstack([frauds, *others.values()])
    labels = np.repeat([FRAUD, *others], [len(frauds), *map(len, others.values())])
    centre, reach = (values.max(axis=0) + values.min(axis=0)) / 2, _MARGIN * np.ptp(values, axis=0) / 2
    arrays = {
        "values": (values - centre) / np.maximum(reach, 1e-6),
        "present": _present(values, domains),
        "label": labels,
    }

    game, rate = _Game(settings, domains, joint=joint), settings.generator_rate
    objectives = [
        Objective(game.discriminators, ("discriminators",), settings.discriminator_rate / rate, momentum=0.5),
        Objective(game.generators, ("generators", "code_reader"), momentum=0.5),
    ]
    training = Training(
        rounds=1,
        local_epochs=settings.gan_epochs,
        learning_rate=rate,
        weight_decay=1e-5,
        adam_epsilon=1e-8,
        mixed_precision=False,
    )
    with seeded(int(rng.integers(2**63)), device):
        network = Gan(domains, settings.gan_width, joint=joint, split=settings.generators == "by-domain").to(device)
        samples = {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}
        steps = max(_FEWEST_STEPS, math.ceil(len(frauds) / settings.gan_batch_size))
        losses = train(
            network, Stage("gan", objectives, game.draw), samples, training, rng, rounds=range(1), steps=steps
        )
        with torch.no_grad():
            wanted = chunks({"classes": torch.full((len(donors),), FRAUD, device=device)})
            made = torch.cat([network.eval()(batch["classes"])[0] for batch in wanted]).cpu().numpy()
    return np.where(present, centre + reach * made, 0), losses
