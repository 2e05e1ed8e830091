"""The Siamese detector, as the one training loop sees it."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from shared.detectors.interface import Batch, Objective, Stage, chunks
from shared.detectors.rows import RowDetector
from shared.detectors.sampling import Batches, add_hard_rows
from shared.detectors.siamese.centroids import Alignment, Prototypes, prototype_risk
from shared.detectors.siamese.losses import (
    contrastive_loss,
    entropy_loss,
    paired_rows,
    prototype_losses,
    sparsity_loss,
    squared_distances,
)
from shared.detectors.siamese.network import SiameseNetwork
from shared.detectors.siamese.settings import Settings
from shared.study.settings import Study
from shared.sums.release import Arrays


class Detector(RowDetector):
    linear = True

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        assert isinstance(study.detector, Settings)
        self.settings = study.detector
        self._batches = Batches(study.training)
        self._private = study.privacy.epsilon is not None
        if self._private:
            return
        self.closing = Alignment(self.settings.embedding_size)
        if self.settings.scoring == "prototypes":
            self.fitting = Prototypes(self.settings.embedding_size)

    def network(self) -> SiameseNetwork:
        learn_prototypes = self._private and self.settings.contrastive_weight > 0
        network = SiameseNetwork(self.settings, self.encoding.width, learn_prototypes=learn_prototypes)
        if self._private and network.head is not None:
            # Start at the sampled odds. Clipped gradients would spend the few rounds on finding them, and in
            # doing so teach the network that unusual rows are the most normal of all.
            torch.nn.init.constant_(network.head.bias, -math.log(self.study.privacy.normals_per_fraud))
        return network

    def encode(self, samples: Arrays, facts: Arrays, *, training: bool = False) -> Arrays:
        inputs = super().encode(samples, facts, training=training)
        if training:
            inputs["weight"] = self._batches.weights(samples["label"], facts)
        return inputs

    def stages(self) -> Sequence[Stage]:
        return [Stage("siamese", [Objective(self.loss)], self.draw)]

    def draw(self, network: SiameseNetwork, samples: Batch, steps: int, rng: np.random.Generator) -> np.ndarray:
        labels = samples["label"].cpu().numpy()
        batches = self._batches.draw(network, samples, steps, rng)
        if self.settings.scoring == "head":

            def risks(rows: np.ndarray) -> np.ndarray:
                parts = chunks({"rows": torch.from_numpy(rows).to(samples["label"].device)})
                inputs = ({"numbers": samples["numbers"].index_select(0, part["rows"])} for part in parts)
                return torch.cat([self.risk(network, batch, {}) for batch in inputs]).cpu().numpy()

            with torch.no_grad():
                add_hard_rows(batches, labels, risks, rng, count=self.settings.hard_rows_per_batch)
        return batches

    def loss(self, network: SiameseNetwork, batch: Batch) -> Tensor:
        settings, labels, embeddings = self.settings, batch["label"], network(batch)
        terms = []
        if settings.scoring == "head":
            terms.append(
                functional.binary_cross_entropy_with_logits(network.logits(embeddings), labels, batch.get("weight"))
            )
        if settings.contrastive_weight or settings.entropy_weight:
            rows, frauds = paired_rows(labels)
            squared = squared_distances(network.points(embeddings.index_select(0, rows)))
            if settings.contrastive_weight:
                terms.append(settings.contrastive_weight * contrastive_loss(squared, frauds, settings.margin))
            if settings.entropy_weight:
                terms.append(settings.entropy_weight * entropy_loss(squared, settings.bandwidth))
        if settings.sparsity_weight:
            terms.append(settings.sparsity_weight * sparsity_loss(network.hidden.weight))
        return sum(terms[1:], terms[0])

    def sample_losses(self, network: SiameseNetwork, batch: Batch) -> Tensor:
        settings, labels, embeddings = self.settings, batch["label"], network(batch)
        losses = torch.zeros_like(labels)
        if settings.scoring == "head":
            losses = functional.binary_cross_entropy_with_logits(network.logits(embeddings), labels, reduction="none")
        if settings.contrastive_weight:
            squared = network.squared_to_prototypes(embeddings)
            losses = losses + settings.contrastive_weight * prototype_losses(squared, labels, settings.margin)
        return losses

    def risk(self, network: SiameseNetwork, batch: Batch, facts: Arrays) -> Tensor:
        if self.settings.scoring == "head":
            return network.logits(network(batch))
        if self._private:
            to_normal, to_fraud = network.squared_to_prototypes(network(batch)).T
            return 4 * (to_normal - to_fraud)
        return prototype_risk(network.points(network(batch)), facts["prototypes"])

    def embed(self, network: SiameseNetwork, batch: Batch) -> Tensor:
        return network.points(network(batch))
