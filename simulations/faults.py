"""Banks that drop out or send bad updates, to show what quorums and robust strategies buy."""

from collections.abc import Sequence

import numpy as np

from client.institution import Institution
from client.split import Samples
from shared.detectors.interface import Batch
from shared.plan import MAX_WEIGHT_CHANGE, TRAIN, Plan
from shared.protocol import Refusal, RefusedError, Request
from shared.seeds import stream
from shared.study.settings import Study
from shared.sums.release import Arrays


def faulty_names(study: Study, names: Sequence[str]) -> list[str]:
    order = stream(study.seed, "faulty").permutation(len(names))
    return sorted(names[index] for index in order[: study.simulation.faulty_banks])


def as_simulated(bank: Institution, study: Study, names: Sequence[str]) -> Institution:
    """The bank, with the faults that the study gives it among the banks in `names`."""
    faulty = bank.name in faulty_names(study, names)
    return _UnreliableBank(bank, study, faulty=faulty) if faulty or study.simulation.dropout else bank


class _UnreliableBank(Institution):
    """Only its training is affected. Its statistics and evaluation stay true, so that the damage can be measured."""

    def __init__(self, bank: Institution, study: Study, *, faulty: bool) -> None:
        super().__init__(bank.name, bank.table, bank.site)
        self._bank, self._settings, self._seed = bank, study.simulation, study.seed
        self._fault = study.simulation.fault if faulty else None

    def samples(self, plan: Plan) -> Samples:
        self._bank.signals = self.signals
        return self._bank.samples(plan)

    def answer(self, request: Request) -> Arrays:
        if request.question != TRAIN:
            return super().answer(request)
        rng = stream(self._seed, "dropout", self.name, request.options["stage"], request.options["server-round"])
        if rng.random() < self._settings.dropout:
            raise RefusedError(Refusal.UNAVAILABLE)
        update = super().answer(request)
        if self._fault == "scaled-updates":
            # Kept just inside what the gate allows, since a refused update would do no harm.
            limit = 0.99 * MAX_WEIGHT_CHANGE * update.get("rows", np.inf)
            update["change"] = (update["change"] * self._settings.fault_scale).clip(-limit, limit)
        return update

    def _training_inputs(self, request: Request) -> Batch:
        inputs = super()._training_inputs(request)
        return inputs | {"label": 1 - inputs["label"]} if self._fault == "flipped-labels" else inputs
