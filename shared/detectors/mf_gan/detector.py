"""MF-GAN, as the one training loop sees it: first the GAN, and then the encoder against the frozen generator."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from shared.detectors import interface
from shared.detectors.explanation import Attribution, Explanation
from shared.detectors.interface import FRAUDS, Batch, Domain, Examined, Objective, Stage, as_batch, chunks
from shared.detectors.mf_gan.losses import AdaptiveSum, gradient_penalty
from shared.detectors.mf_gan.network import MFGan, Views
from shared.detectors.mf_gan.settings import Settings
from shared.detectors.sampling import draw_batches
from shared.detectors.weights import one_thread
from shared.features.ledger.encoding import LedgerEncoding
from shared.features.ledger.relations import Relations
from shared.study.settings import Study
from shared.sums.release import Arrays, Declared, Release, bounded_sum
from shared.sums.survey import Survey

if TYPE_CHECKING:
    from shared.model import Model

_LEAST_ERROR, _LARGEST_PART, _MEASURED_ROWS = 0.02, 1_000.0, 512
_FULL_ERROR, _BEYOND_FULL, _FRAUDS_TO_TRUST = 9.0, 0.05, 20


class Detector(interface.Detector):
    def __init__(self, study: Study) -> None:
        super().__init__(study)
        assert isinstance(study.detector, Settings)
        self.settings = study.detector
        self.encoding = LedgerEncoding(study, self.settings.window)
        self.block_rows = 10_000 if study.data.entities else None
        fields, self._context = len(self.encoding.fields), len(self.encoding.context) * self.settings.spatial_branch
        # A lasting shift in a measure is an anomaly. A vendor whose amounts are always round just has a habit.
        measures = float(np.mean(self.encoding.two_sided[:fields]))
        self.theta = 0.95 - 0.75 * measures if self.settings.theta is None else self.settings.theta
        self._relations = Relations(self.encoding, min(fields, self.settings.matrix_size))
        self._side = self._relations.side
        self.surveys, self.fitting = [*self.encoding.surveys, self._relations], PartScales(self)
        self._shapes: dict[str, tuple[int, ...]] = {"sequence": (fields, self.settings.window)}
        if self.settings.spatial_branch:
            self._shapes["matrix"] = (1, 1 + self._side + math.ceil(self._context / self._side), self._side)

    @property
    def sample_settings(self) -> object:
        return self.settings.window, self.settings.use_labels

    def own(self, table: pd.DataFrame, wanted: np.ndarray) -> Arrays:
        return self.encoding.own(table, wanted)

    def recall(self, table: pd.DataFrame, entity: str, *, past: np.ndarray, wanted: np.ndarray) -> Arrays:
        return self.encoding.recall(table, entity, past=past, wanted=wanted)

    def encode(self, samples: Arrays, facts: Arrays, *, training: bool = False) -> Arrays:
        inputs = self.encoding.inputs(samples, facts)
        return inputs | {"relations": self._relations.standard(inputs, facts)}

    def domains(self, facts: Arrays) -> Arrays:
        window = np.full((self.settings.window, len(self.encoding.fields)), Domain.PROFITABILITY)
        return {"window": window, "context": np.full(len(self.encoding.context), Domain.NON_FINANCIAL)}

    def flat(self, inputs: Arrays) -> np.ndarray:
        return _entry(as_batch(inputs)).numpy()

    def sequences(self, inputs: Arrays) -> np.ndarray:
        return np.concatenate(
            [inputs["window"], inputs["context"][:, None].repeat(self.settings.window, axis=1)], axis=2
        )

    def readable(self, inputs: Arrays, facts: Arrays) -> pd.DataFrame:
        return self.encoding.readable(self.flat(inputs), facts)

    def network(self) -> MFGan:
        return MFGan(self.settings, self._shapes, len(self.encoding.names))

    def views(self, batch: Batch) -> Views:
        views = {"sequence": batch["window"].transpose(1, 2).contiguous()}
        if "matrix" in self._shapes:
            cells = torch.cat([batch["relations"], batch["context"]], dim=1)
            spare = math.prod(self._shapes["matrix"]) - cells.shape[1]
            views["matrix"] = functional.pad(cells, (0, spare)).view(-1, *self._shapes["matrix"])
        return views

    def stages(self) -> Sequence[Stage]:
        weighed = partial(AdaptiveSum, adaptive=self.settings.adaptive_weights)
        players = [
            Objective(self._critic_loss, ("critic",), momentum=0.5),
            Objective(partial(self._generator_loss, weighed()), ("generator",), momentum=0.5),
        ]
        readers = [
            Objective(partial(self._encoder_loss, weighed()), ("encoder",)),
            Objective(_label_loss, ("label_head",)),
        ]
        return [Stage("gan", players, self._draw_normal), Stage("encoder", readers, self._draw_both)]

    def _draw_normal(self, network: MFGan, samples: Batch, steps: int, rng: np.random.Generator) -> np.ndarray:
        labels = samples["label"].cpu().numpy()
        normal = np.flatnonzero(labels == labels.min())
        return normal[draw_batches(labels[normal], steps, rng, size=self.study.training.batch_size, frauds=0)]

    def _draw_both(self, network: MFGan, samples: Batch, steps: int, rng: np.random.Generator) -> np.ndarray:
        size = 2 * self.study.training.batch_size  # these steps are cheap
        return draw_batches(
            samples["label"].cpu().numpy(),
            steps,
            rng,
            size=size,
            frauds=size // 4 * (self.study.training.balance != "none"),
        )

    def _noise(self, batch: Batch) -> Tensor:
        return torch.randn(len(batch["label"]), self.settings.latent_size, device=batch["label"].device)

    def _critic_loss(self, network: MFGan, batch: Batch) -> Tensor:
        with torch.no_grad():
            real, fake = self.views(batch), network.generated(self._noise(batch))
        of_real, of_fake = network.realness({name: torch.cat([real[name], fake[name]]) for name in real}).chunk(2)
        if self.settings.architecture == "dcgan":
            return (functional.softplus(-of_real) + functional.softplus(of_fake)).mean()
        few = [{name: view[: 1 + len(view) // 4] for name, view in views.items()} for views in (real, fake)]
        return (of_fake - of_real).mean() + self.settings.penalty_weight * gradient_penalty(network.realness, *few)

    def _generator_loss(self, weighed: AdaptiveSum, network: MFGan, batch: Batch) -> Tensor:
        real, fake = self.views(batch), network.generated(self._noise(batch))
        if self.settings.architecture == "dcgan":
            return functional.softplus(-network.realness(fake)).mean()
        with torch.no_grad():  # makes the loss a distance, whose size means something
            level = network.realness(real).mean()
        # Matching each cell's mean and spread keeps a short, federated game from drifting or collapsing.
        gaps = [
            (fake[name].mean(dim=0) - view.mean(dim=0)).square() + (_spread(fake[name]) - _spread(view)).square()
            for name, view in real.items()
        ]
        return weighed(level - network.realness(fake).mean(), *(gap.mean() for gap in gaps))

    def _encoder_loss(self, weighed: AdaptiveSum, network: MFGan, batch: Batch) -> Tensor:
        real, normal = self.views(batch), 1 - batch["label"]
        errors = ((view - real[name]).square().flatten(1).mean(dim=1) for name, view in network.rebuilt(real).items())
        return weighed(*((error * normal).mean() for error in errors))

    def field_errors(self, network: MFGan, views: Views) -> tuple[Tensor, Tensor]:
        """The error of each of the entry's own fields and context, and the mean squared one of the relations."""
        gaps = {name: views[name] - view for name, view in network.rebuilt(views).items()}
        fields, relations = gaps["sequence"][..., -1], None
        if "matrix" in gaps:
            relations, context = gaps["matrix"].flatten(1).tensor_split([self._side * (1 + self._side)], dim=1)
            fields = torch.cat([fields, context[:, : self._context]], dim=1)
        two_sided = torch.tensor(self.encoding.two_sided[: fields.shape[1]], device=fields.device)
        errors = torch.where(two_sided, fields, fields.relu()).square()
        # One rare flag is usually an accident. Several odd fields together are what a scheme looks like.
        errors = errors.clamp_max(_FULL_ERROR) + _BEYOND_FULL * errors
        if relations is None:
            return errors, errors.mean(dim=1)
        levels, products = relations.square().tensor_split([self._side], dim=1)
        return errors, (levels.mean(dim=1) + products.mean(dim=1)) / 2

    def parts(self, network: MFGan, batch: Batch) -> Tensor:
        """Shape (samples, 3): the entry's error, the logarithm of the matrix's, and the critic's doubt.

        One anomaly spoils the matrix of every window that it is in, and the logarithm keeps those from the top.
        """
        views = self.views(batch)
        fields, relations = self.field_errors(network, views)
        doubt = -network.realness(views) if self.settings.critic_weight else torch.zeros_like(relations)
        return torch.stack([fields.mean(dim=1), (relations + _LEAST_ERROR).log(), doubt], dim=1)

    def risk(self, network: MFGan, batch: Batch, facts: Arrays) -> Tensor:
        theta, critic, parts = self.theta, self.settings.critic_weight, self.parts(network, batch)
        mean, spread = parts.new_tensor(facts["part scales"])
        risk = ((parts - mean) / spread) @ parts.new_tensor([(1 - critic) * theta, (1 - critic) * (1 - theta), critic])
        risk, frauds = risk.abs() if self.settings.two_sided else risk, facts[FRAUDS].item()
        return risk + frauds / (frauds + _FRAUDS_TO_TRUST) * network.label_head(_entry(batch))[:, 0] if frauds else risk

    @one_thread()
    @torch.no_grad()
    def explain(self, model: "Model", samples: Arrays) -> Explanation:
        assert isinstance(model.network, MFGan)
        batches = chunks(as_batch(self.encode(samples, model.facts)))
        errors = torch.cat([self.field_errors(model.network, self.views(batch))[0] for batch in batches]).numpy()
        names = self.encoding.names[: errors.shape[1]]
        return Explanation(Attribution.summed(names, errors, self.encoding.shown_values(samples)))


def _entry(batch: Batch) -> Tensor:
    return torch.cat([batch["window"][:, -1], batch["context"]], dim=1)


def _spread(view: Tensor) -> Tensor:
    return (view.var(dim=0, correction=0) + 1e-4).sqrt()


def _label_loss(network: MFGan, batch: Batch) -> Tensor:
    """An institution with no known anomaly leaves the head alone: its zeros mean "not examined"."""
    loss = functional.binary_cross_entropy_with_logits(network.label_head(_entry(batch))[:, 0], batch["label"])
    return loss * batch["label"].max()


class PartScales(Survey[Examined]):
    """The mean and spread of each part of the score over normal entries, which put the parts on one scale."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        sums = bounded_sum((2, 3), each=_LARGEST_PART**2, sensitivity=math.inf, fresh=True)
        self.release = Release(
            "part scales", {"sums": sums, "rows": Declared((), sensitivity=1, fresh=True)}, budget_share=0.05
        )

    @torch.inference_mode()
    def answer(self, subject: Examined, facts: Arrays) -> Arrays:
        network, samples = subject
        assert isinstance(network, MFGan)
        normal = (samples["label"] == 0).nonzero()[:, 0]
        if not len(normal):
            return {"sums": np.zeros((2, 3)), "rows": np.array(0)}
        rows = normal[:: 1 + len(normal) // _MEASURED_ROWS]
        found = self._detector.parts(network.eval(), {name: tensor[rows] for name, tensor in samples.items()})
        parts = found.double().clamp(-_LARGEST_PART, _LARGEST_PART).cpu().numpy()
        return {
            "sums": len(normal) * np.stack([parts.mean(axis=0), (parts**2).mean(axis=0)]),
            "rows": np.array(len(normal)),
        }

    def conclude(self, total: Arrays, facts: Arrays) -> Arrays:
        mean, squares = total["sums"] / max(total["rows"], 1)
        return {"part scales": np.stack([mean, np.sqrt(np.maximum(squares - mean**2, 1e-4))]).astype(np.float32)}
