"""SFG-2DCNN, as the one training loop sees it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from shared.detectors.attribution import activation_map, contributions
from shared.detectors.explanation import Attribution, Explanation
from shared.detectors.interface import Batch, Objective, Stage, as_batch
from shared.detectors.sfg_2dcnn.network import SpatialNetwork, focal_losses
from shared.detectors.sfg_2dcnn.settings import Settings
from shared.detectors.statements import StatementDetector
from shared.features.statements.layout import chain, side_for
from shared.features.text.wording import NAMES, TONE
from shared.seeds import stream
from shared.study.settings import Study
from shared.sums.release import Arrays

if TYPE_CHECKING:
    from shared.model import Model

_ORDER = ("financial", "wording", "indicators", "semantic")
_TONE = np.array([NAMES.index(name) for name in TONE])


class Detector(StatementDetector):
    def __init__(self, study: Study) -> None:
        super().__init__(study)
        assert isinstance(study.detector, Settings)
        self.settings, others = study.detector, self.encoding.other_names
        self._widths = {name: len(others[name]) if name in others else self.encoding.kept for name in _ORDER}
        self.side = side_for(
            sum(len(_TONE) if name == "wording" else width for name, width in self._widths.items() if width)
        )

    @property
    def graph_inputs(self) -> dict[str, list[str]]:
        encoding = self.encoding
        books = {"books": encoding.columns.financial} if encoding.kept else {}
        years = {"reported": [f"{back} years ago" for back in reversed(range(encoding.years))]}
        return books | years | {name: encoding.other_names[name] for name in encoding.places}

    def arrange(self, correlations: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return chain(correlations)

    def _pixels(self, facts: Arrays) -> np.ndarray:
        """The feature-topology map: each pixel's place among the modalities' features. Spare ones follow the last."""
        ends, chosen = np.cumsum([0, *self._widths.values()]), {"financial": facts["layout"], "wording": _TONE}
        parts = zip(ends, self._widths.items(), strict=False)
        pixels = np.concatenate([start + chosen.get(name, np.arange(width)) for start, (name, width) in parts if width])
        if self.settings.layout == "shuffled":
            pixels = stream(self.study.seed, "shuffled layout").permutation(pixels)
        return np.pad(pixels, (0, self.side**2 - len(pixels)), constant_values=ends[-1])

    def _by_pixel(self, by_feature: dict, facts: Arrays, spare: object) -> np.ndarray:
        return np.concatenate([*(by_feature[name] for name in _ORDER if name in by_feature), [spare]])[
            self._pixels(facts)
        ]

    def encoded(self, batch: Batch, facts: Arrays) -> Batch:
        inputs = self.encoding.encoded(batch, facts)
        # This year counts for half, and the mean of the window for the rest.
        reported = batch["reported"][..., None]
        now = [
            (each[:, -1] + (each * reported).sum(dim=1) / reported.sum(dim=1)) / 2 if each.dim() == 3 else each
            for each in (inputs[name] for name in _ORDER if name in inputs)
        ]
        return {
            "pixels": functional.pad(torch.cat(now, dim=1), (0, 1)).index_select(1, torch.tensor(self._pixels(facts)))
        }

    def domains(self, facts: Arrays) -> Arrays:
        return {"pixels": self._by_pixel(self.feature_domains(facts), facts, 0)}

    def flat(self, inputs: Arrays) -> np.ndarray:
        return inputs["pixels"]

    def network(self) -> SpatialNetwork:
        network = SpatialNetwork(self.settings, self.side)
        self.start_at_the_odds(network.head)
        return network

    def stages(self) -> Sequence[Stage]:
        return [Stage("sfg-2dcnn", [Objective(self.loss)], self.batches.draw)]

    def loss(self, network: SpatialNetwork, batch: Batch) -> Tensor:
        deep = network.deep_logits(batch)
        fit = (self._focal(deep + network.linear_term(batch), batch) * batch["weight"]).mean()
        return fit + self.prior([network.shortcut] if network.shortcut else [], deep, batch)

    def sample_losses(self, network: SpatialNetwork, batch: Batch) -> Tensor:
        return self._focal(network(batch), batch)

    def _focal(self, logits: Tensor, batch: Batch) -> Tensor:
        """Scaled to start level with a cross-entropy, so that the priors and the clipping bound mean the same."""
        gamma, alpha = self.settings.focal_gamma, self.settings.focal_alpha
        return 2 ** (1 + gamma) * focal_losses(logits, batch["label"], gamma=gamma, alpha=alpha)

    def risk(self, network: SpatialNetwork, batch: Batch, facts: Arrays) -> Tensor:
        return network(batch)

    def explain(self, model: "Model", samples: Arrays) -> Explanation:
        network, facts, inputs = model.network, model.facts, as_batch(self.encode(samples, model.facts))
        assert isinstance(network, SpatialNetwork)
        names, values = (
            self._by_pixel(self.encoding.names(facts), facts, "").tolist(),
            self.encoding.shown_values(samples, facts),
        )
        reasons = Attribution.summed(names, contributions(model, inputs, ["pixels"])["pixels"], values)
        if self.settings.network != "cnn":
            return Explanation(reasons)
        heat = activation_map(network, network.activation, inputs, self.side)
        return Explanation(reasons, {"activation": Attribution(names, heat, values, self.side)})
