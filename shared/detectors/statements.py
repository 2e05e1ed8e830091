"""The base of detectors whose sample is a firm's year."""

import math
from abc import abstractmethod

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from shared.detectors.interface import FRAUDS, Batch, Detector, Domain
from shared.detectors.sampling import Batches
from shared.detectors.shortcut import Shortcut, shrinkage
from shared.detectors.statement_settings import StatementSettings
from shared.features.blocks import tensor_blocks
from shared.features.statements import classic
from shared.features.statements.encoding import StatementEncoding
from shared.features.statements.gray import gray_samples
from shared.features.statements.private import Centres
from shared.features.statements.screening import statement_surveys
from shared.features.statements.windows import years_of
from shared.study.settings import Study
from shared.sums.release import Arrays
from shared.sums.yearly import Yearly
from shared.tables.times import moment

_DOMAINS = {"indicators": Domain.NON_FINANCIAL, "wording": Domain.TONE, "semantic": Domain.SEMANTIC}


class StatementDetector(Detector):
    explains_every_row = True
    block_rows = 10_000

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self.encoding, self.batches = StatementEncoding(study), Batches(study.training)
        self.private = study.privacy.epsilon is not None
        self.surveys = (
            [Centres(self.encoding, self.arrange)] if self.private else statement_surveys(self.encoding, self.arrange)
        )
        tested_from = moment(study.split.test_from, study.data) if study.data.time and study.split.test_from else 0
        self.breakdown = Yearly(int(years_of(np.array(tested_from), study.data)))

    @property
    def watched(self) -> list[str]:
        return self.encoding.columns.financial

    @abstractmethod
    def arrange(self, correlations: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The fact `layout`, from the size of each pair of ratios' correlation."""

    @abstractmethod
    def encoded(self, batch: Batch, facts: Arrays) -> Batch:
        """The network's inputs, for a block of samples."""

    def own(self, table: pd.DataFrame, wanted: np.ndarray) -> Arrays:
        return self.encoding.own(table, wanted)

    def recall(self, table: pd.DataFrame, entity: str, *, past: np.ndarray, wanted: np.ndarray) -> Arrays:
        is_firm = self.encoding.has_history and entity == self.study.data.entities[0]
        return self.encoding.recall(table, wanted) if is_firm else {}

    def restated(self, table: pd.DataFrame) -> np.ndarray:
        contract = self.study.data
        if not self.encoding.has_history:
            return super().restated(table)
        firms = table[contract.entities[0]]
        keys = firms.to_frame("firm").assign(year=years_of(table[contract.time].to_numpy(), contract))
        return (keys.duplicated(keep="last") & firms.notna()).to_numpy()

    def marks(self, training: Arrays) -> Arrays:
        # Which rows a forest isolates depends on all the others.
        if self.private or self.study.statements.gray == "ignore":
            return {}
        return {"gray": gray_samples(training["books"], training["label"], self.study.seed)}

    def encode(self, samples: Arrays, facts: Arrays, *, training: bool = False) -> Arrays:
        parts = [self.encoded(batch, facts) for batch in tensor_blocks(samples)]
        inputs = {name: np.concatenate([part.pop(name).numpy() for part in parts]) for name in list(parts[0])}
        if training:
            gray = samples.get("gray", np.zeros(len(samples["label"]), bool))
            kept = ~(gray & (self.study.statements.gray == "drop"))
            inputs |= {
                "weight": self.batches.weights(samples["label"], facts) * kept,
                "gray": (gray & kept).astype(np.float32),
                "frauds": np.full(len(gray), facts[FRAUDS].item(), np.float32),
            }
        return inputs

    def start_at_the_odds(self, *last_layers: nn.Module) -> None:
        """Of fraud in a batch. Otherwise the first of the few steps go on learning that frauds are rare."""
        training = self.study.training
        frauds = min(training.frauds_per_batch, training.batch_size // 2)
        odds = training.synthetic_ratio if training.synthesises else frauds / (training.batch_size - frauds)
        for layer in last_layers:
            nn.init.constant_(
                layer.get_parameter("bias"),
                math.log(1 / self.study.privacy.normals_per_fraud if self.private else odds),
            )

    def prior(self, shortcuts: list[Shortcut], deep: Tensor, batch: Batch) -> Tensor | float:
        settings = self.study.detector
        assert isinstance(settings, StatementSettings)
        if not shortcuts:
            return 0.0
        return shrinkage(
            shortcuts, deep, batch["frauds"][0], linear=settings.linear_prior, network=settings.network_prior
        )

    def feature_domains(self, facts: Arrays) -> Arrays:
        """Of the features in each modality."""
        domains = {name: np.full(len(self.encoding.other_names[name]), _DOMAINS[name]) for name in self.encoding.places}
        return (
            {"financial": self.encoding.pool.domains(facts["items"], facts["ratios"])} if self.encoding.kept else {}
        ) | domains

    def formulas(self, samples: Arrays) -> Arrays:
        items, books = self.encoding.columns.items, torch.from_numpy(samples["books"])
        both = classic.Books(books[:, -1], items), classic.Books(books[:, -2], items)
        signed = {"Beneish M-score": (classic.beneish, 1), "Altman Z-score": (classic.altman, -1)}
        return {
            name: sign * formula(*both).numpy()
            for name, (formula, sign) in signed.items()
            if classic.applies(formula, items)
        }
