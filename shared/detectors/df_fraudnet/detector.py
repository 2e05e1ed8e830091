"""DF-FraudNet, as the one training loop sees it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from shared.detectors.df_fraudnet import explaining
from shared.detectors.df_fraudnet.network import SEQUENCES, DFFraudNet, this_year
from shared.detectors.df_fraudnet.settings import Settings
from shared.detectors.explanation import Explanation
from shared.detectors.interface import Batch, Objective, Stage, as_batch
from shared.detectors.shortcut import Shortcut
from shared.detectors.statements import StatementDetector
from shared.errors import InputError
from shared.features.statements.layout import side_for, swap_search
from shared.features.text.wording import WORDING
from shared.study.settings import Study
from shared.sums.release import Arrays

if TYPE_CHECKING:
    from shared.model import Model


class Detector(StatementDetector):
    def __init__(self, study: Study) -> None:
        super().__init__(study)
        assert isinstance(study.detector, Settings)
        self.settings, others = study.detector, self.encoding.other_names
        widths = {"financial": side_for(self.encoding.kept) ** 2} | {name: len(others[name]) for name in others}
        widths["wording"] = min(widths["wording"], len(WORDING))
        self.widths = {name: width for name, width in widths.items() if width}
        if self.settings.acute == "none" and not self.widths.keys() & set(SEQUENCES):
            raise InputError("With acute=none the model needs financial columns or text, and the study has neither.")

    def arrange(self, correlations: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        spare = side_for(len(correlations)) ** 2 - len(correlations)
        return swap_search(np.pad(correlations, (0, spare)), rng)[0] if len(correlations) else np.zeros(0, np.int64)

    def encoded(self, batch: Batch, facts: Arrays) -> Batch:
        """The financial features are in the order of their pixels."""
        inputs = self.encoding.encoded(batch, facts) | {"reported": batch["reported"]}
        if "financial" in inputs:
            padded = functional.pad(inputs["financial"], (0, len(facts["layout"]) - self.encoding.kept))
            inputs["financial"] = padded.index_select(2, torch.tensor(facts["layout"]))
        if "wording" in inputs:
            inputs["wording"] = inputs["wording"][..., : len(WORDING)].contiguous()
        return inputs

    def as_inputs(self, by_feature: Arrays, facts: Arrays, spare: object) -> Arrays:
        """Something known of each modality's features, in the order of the network's inputs."""
        ordered = {name: np.asarray(by_feature[name])[:width] for name, width in self.widths.items()}
        if "financial" in ordered:
            ordered["financial"] = np.append(ordered["financial"], [spare] * len(facts["layout"]))[facts["layout"]]
        return ordered

    def domains(self, facts: Arrays) -> Arrays:
        domains = self.as_inputs(self.feature_domains(facts), facts, 0)
        return {
            name: np.tile(own, (self.encoding.years, 1)) if name in SEQUENCES else own for name, own in domains.items()
        }

    def flat(self, inputs: Arrays) -> np.ndarray:
        return torch.cat(list(this_year(as_batch(inputs), self.widths).values()), dim=1).numpy()

    def network(self) -> DFFraudNet:
        network = DFFraudNet(self.settings, self.widths, private=self.private)
        self.start_at_the_odds(*(head.get_submodule("3") for head in network.heads.values()))
        return network

    def stages(self) -> Sequence[Stage]:
        return [Stage("df-fraudnet", [Objective(self.loss)], self.batches.draw)]

    def loss(self, network: DFFraudNet, batch: Batch) -> Tensor:
        deep = network.deep_logits(batch)
        fit = functional.binary_cross_entropy_with_logits(
            network.fused(network.logits(batch, deep)), batch["label"], batch["weight"]
        )
        return fit + self.prior(
            [each for each in network.modules() if isinstance(each, Shortcut)], network.fused(deep), batch
        )

    def sample_losses(self, network: DFFraudNet, batch: Batch) -> Tensor:
        return functional.binary_cross_entropy_with_logits(network(batch), batch["label"], reduction="none")

    def risk(self, network: DFFraudNet, batch: Batch, facts: Arrays) -> Tensor:
        return network(batch)

    def outputs(self, network: DFFraudNet, batch: Batch, model: "Model") -> dict[str, Tensor]:
        logits = network.logits(batch)
        modules: Batch = {name: model.calibrated(logits[name]) for name in ("motive", "action") if name in logits}
        years = batch["reported"].sum(dim=1).int()
        return {
            "risk": network.fused(logits),
            **modules,
            "years": years,
            "short_history": years < self.study.statements.years,
        }

    def explain(self, model: "Model", samples: Arrays) -> Explanation:
        return explaining.explain(self, model, samples)
