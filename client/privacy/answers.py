"""An institution's answers in a private run, before the gate adds noise. One unit moves each by a bounded amount."""

from functools import cached_property

import numpy as np
import torch

from client.privacy.clipping import clipped_sum, ghost_clipped_sum
from client.privacy.units import UnitSampler, capped
from client.split import Part, Samples
from shared.detectors.interface import FRAUD_ODDS, FRAUDS, Batch, as_batch
from shared.detectors.weights import initial_network, pick_device, set_weights
from shared.plan import CENSUS, TEST, TRAIN, VALIDATE
from shared.privacy.histogram import private_counts
from shared.protocol import Refusal, RefusedError, Request, unpack_facts
from shared.signals.periods import SIGNALS
from shared.sums.release import Arrays
from shared.sums.survey import labelled


def _forms(facts: Arrays) -> dict[str, object]:
    return {name: (array.shape, array.dtype) for name, array in facts.items()}


class PrivateAnswers:
    """Serves the requests that share one study and one set of facts."""

    def __init__(self, request: Request, samples: Samples) -> None:
        self._plan, self._facts, self._samples = request.plan, unpack_facts(request.facts), samples
        self._device = pick_device(self._plan.study.training.device)
        self._network = initial_network(self._plan.detector).to(self._device)
        self._sampler: tuple[float, UnitSampler] | None = None

    def answer(self, request: Request) -> Arrays:
        detector, question = self._plan.detector, request.question
        if question == CENSUS:
            labels = self._bounded(Part.TRAIN)["label"]
            return {"rows": np.array([[(labels == label).sum() for label in (0, 1)]])}
        for survey in detector.surveys:
            if question == survey.release.name:
                return survey.answer(self._bounded(Part.TRAIN), self._facts)
        assert request.weights is not None
        self._check_facts()
        set_weights(self._network, request.weights)
        if question == TRAIN:
            return {"change": -self._gradient(float(request.options["normal-rate"]))}
        samples = self._bounded({VALIDATE: Part.VALIDATION, TEST: Part.TEST}[question])
        risks = detector.risks(
            self._network, as_batch(detector.encode(samples, self._facts), self._device), self._facts
        )
        return {"histogram": private_counts(risks, samples["label"])}

    def _check_facts(self) -> None:
        """Misshapen facts would fail for some numbers of rows and not others, and the failure would tell."""
        if _forms(self._facts) != self._expected_forms:
            raise RefusedError(Refusal.UNKNOWN_REQUEST)

    @cached_property
    def _expected_forms(self) -> dict[str, object]:
        facts = {FRAUD_ODDS: np.ones(1), FRAUDS: np.ones(1)}
        facts |= {SIGNALS: np.ones(1)} if self._plan.study.data.shared_entity else {}
        for survey in self._plan.detector.surveys:
            facts |= survey.conclude(survey.release.total([]), facts)
        return _forms(facts)

    def _bounded(self, part: Part) -> Arrays:
        study = self._plan.study
        return (
            capped(self._samples[part], study.privacy.rows_per_entity) if study.data.entities else self._samples[part]
        )

    @cached_property
    def _inputs(self) -> Batch:
        samples = labelled(self._samples[Part.TRAIN])
        return as_batch(self._plan.detector.encode(samples, self._facts) | {"label": samples["label"]}, self._device)

    def _gradient(self, normal_rate: float) -> np.ndarray:
        privacy = self._plan.study.privacy
        if self._sampler is None or self._sampler[0] != normal_rate:
            samples = labelled(self._samples[Part.TRAIN])
            sampler = UnitSampler(
                samples["unit"], samples["label"], rate=privacy.sampling_rate, normal_rate=normal_rate
            )
            self._sampler = normal_rate, sampler
        rows = torch.from_numpy(self._sampler[1].draw()).to(self._device)
        batch = {name: tensor.index_select(0, rows) for name, tensor in self._inputs.items()}
        clipping = ghost_clipped_sum if self._plan.detector.linear else clipped_sum
        return clipping(self._network.train(), self._plan.detector.sample_losses, batch, privacy.clip).cpu().numpy()
