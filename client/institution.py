"""One institution's rows, and its answer to each question. The gate decides what of that leaves."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from torch import nn

from client.balancing import balanced
from client.privacy.answers import PrivateAnswers
from client.privacy.units import row_draws, unit_numbers
from client.signals import held_table, own_counts
from client.site import Site
from client.split import PARTS, Part, Samples, learnable_labels, split_rows
from client.trainer import train
from shared.detectors.interface import UNREADABLE, Batch, as_batch
from shared.detectors.weights import (
    get_weights,
    initial_network,
    one_thread,
    pick_device,
    set_weights,
)
from shared.plan import CENSUS, MAX_LOSS, TEST, TRAIN, VALIDATE, Plan
from shared.protocol import Refusal, RefusedError, Request, unpack_facts
from shared.seeds import stream
from shared.signals.features import with_signals
from shared.signals.periods import SIGNALS
from shared.signals.table import SignalTable
from shared.sums.money import MONEY, fraud_money, in_halves, rounded
from shared.sums.release import Arrays
from shared.sums.scores import COARSE_BINS, FINE_BINS, RiskHistogram
from shared.sums.survey import labelled


@dataclass
class _Session:
    """What is kept between the messages of one run. All of it can be rebuilt from a request."""

    study: str
    facts: bytes
    network: nn.Module
    inputs: dict[Part, Batch] = field(default_factory=dict)
    training: Batch | None = None
    private: PrivateAnswers | None = None


class Institution:
    def __init__(self, name: str, table: pd.DataFrame, site: Site | None = None) -> None:
        """`table` conforms to the data contract. `name` seeds this institution's random choices."""
        self.name, self.table, self.site = name, table, site
        self.signals: SignalTable | None = None
        """What the features are made with. A request says whether that is the consortium's table, or none."""
        self._samples: tuple[object, Samples] | None = None
        self._session: _Session | None = None

    def samples(self, plan: Plan) -> Samples:
        study = plan.study
        tables = (study.data, study.split, study.features, study.statements, self.signals)
        key = (*tables, study.detector.name, plan.detector.sample_settings, study.seed, study.privacy.epsilon is None)
        if self._samples is None or self._samples[0] != key:
            self._samples = key, self._make_samples(plan)
        return self._samples[1]

    def _make_samples(self, plan: Plan) -> Samples:
        contract = plan.study.data
        parts = split_rows(self.table, plan.study, self.name)
        # With no time column test rows lie among the others, and must not be history for them.
        # A private run holds out whole entities instead.
        private = plan.study.privacy.epsilon is not None
        past = np.ones(len(parts), bool) if contract.time or private else parts != Part.TEST
        rows = [np.flatnonzero(parts == part) for part in PARTS]
        if contract.time:  # in time order, whatever the file's
            rows = [part[np.argsort(self.table[contract.time].to_numpy()[part], kind="stable")] for part in rows]
        wanted = np.concatenate(rows)
        arrays = plan.detector.samples(with_signals(self.table, self.signals, plan.study), past=past, wanted=wanted)
        arrays |= {"label": learnable_labels(self.table, plan.study, parts)[wanted], "row": wanted}
        if UNREADABLE in arrays:
            readable = ~arrays.pop(UNREADABLE)
            rows = [own[np.isin(own, wanted[readable])] for own in rows]
            arrays, wanted = {name: array[readable] for name, array in arrays.items()}, wanted[readable]
        if private and contract.entities:
            arrays["draw"] = row_draws(self.table, plan.study)[wanted]
        if private:
            arrays["unit"] = unit_numbers(self.table, plan.study)[wanted]
        ends = np.cumsum([0, *map(len, rows)])
        samples = {
            part: {name: array[start:end] for name, array in arrays.items()}
            for part, start, end in zip(PARTS, ends, ends[1:], strict=False)
        }
        samples[Part.TRAIN] |= plan.detector.marks(samples[Part.TRAIN])
        return samples

    def withheld(self, plan: Plan) -> list[Part]:
        """The parts with too few rows to speak of. A private run has none: the silence itself would tell."""
        fewest = self.site.policy.min_rows if self.site and plan.study.privacy.epsilon is None else 0
        counts = {
            part: (len(own["label"]), np.isfinite(own["label"]).sum()) for part, own in self.samples(plan).items()
        }
        return [part for part, both in counts.items() if any(0 < count < fewest for count in both)]

    def _shareable(self, plan: Plan) -> Samples:
        withheld = self.withheld(plan)
        return {
            part: {name: array[:0] for name, array in own.items()} if part in withheld else own
            for part, own in self.samples(plan).items()
        }

    def amounts(self, plan: Plan) -> np.ndarray:
        """The amount of each test sample."""
        return self.table[plan.study.data.amount].to_numpy()[self.samples(plan)[Part.TEST]["row"]]

    def forget_run(self) -> None:
        self._session = None

    @one_thread()
    def answer(self, request: Request) -> Arrays:
        plan, question = request.plan, request.question
        if question == SIGNALS:
            return own_counts(self.table, self.site, request)
        if SIGNALS not in unpack_facts(request.facts):
            self.signals = None
        elif not (self.signals and self._session and self._session.facts == request.facts):
            self.signals = held_table(self.site, plan.study)
        if plan.study.privacy.epsilon is not None:
            session = self._open(request)
            session.private = session.private or PrivateAnswers(request, self.samples(plan))
            return session.private.answer(request)
        detector, samples, facts = plan.detector, self._shareable(plan), unpack_facts(request.facts)
        if question == CENSUS:
            return {"rows": np.array([[(samples[part]["label"] == label).sum() for label in (0, 1)] for part in PARTS])}
        for survey in detector.surveys:
            if question == survey.release.name:
                return survey.answer(samples[Part.TRAIN], facts)

        assert request.weights is not None
        network = set_weights(self._open(request).network, request.weights)
        if question == TRAIN:
            return self._update(request, network)
        for examination, part in ((detector.fitting, Part.TRAIN), (detector.closing, Part.TEST)):
            if examination and question == examination.release.name:
                return examination.answer((network, self._inputs(request, part)), facts)
        if detector.breakdown and question == detector.breakdown.release.name:
            return detector.breakdown.answer(samples[Part.TEST] | {"risk": self._risks(request, Part.TEST)}, facts)
        if question == MONEY.name:
            risks, labels = self._risks(request, Part.TEST), samples[Part.TEST]["label"]
            return in_halves(
                rounded(fraud_money(risks, labels, self.amounts(plan)[: len(labels)], request.options["cuts"]))
            )
        part = {VALIDATE: Part.VALIDATION, TEST: Part.TEST}[question]
        return {"histogram": self._histogram(request, part, FINE_BINS)}

    def _update(self, request: Request, network: nn.Module) -> Arrays:
        assert request.weights is not None
        study, options = request.plan.study, request.options
        stages, stage, round_ = request.plan.detector.stages(), options["stage"], options["server-round"]
        # Without labels, or before the last stage, a round has nothing to be judged by.
        judged = study.supervised and stage == len(stages) - 1
        validation = self._histogram(request, Part.VALIDATION, COARSE_BINS) if judged else np.zeros((2, COARSE_BINS))
        samples = self._training_inputs(request)
        loss = train(
            network,
            stages[stage],
            samples,
            study.training,
            stream(study.seed, "train", self.name, stage, round_),
            rounds=range(round_ - 1, round_),
            steps=options["steps"],
            proximal_mu=options.get("proximal-mu", 0.0),
            rate_share=options.get("rate-share", 1.0),
        )
        # Synthetic rows earn an institution no more say.
        rows = len(self._inputs(request, Part.TRAIN)["label"])
        change = get_weights(network).astype(np.float64) - request.weights
        loss = np.clip(loss.mean(axis=0).sum(), -MAX_LOSS, MAX_LOSS)
        return {
            "change": rows * change,
            "loss": np.array(rows * loss),
            "rows": np.array(rows),
            "validation": validation,
        }

    def _training_inputs(self, request: Request) -> Batch:
        """The labelled samples, and any synthetic frauds. Those are made once in a run."""
        session, plan = self._open(request), request.plan
        if session.training is None:
            inputs, facts = self._inputs(request, Part.TRAIN), unpack_facts(request.facts)
            session.training = balanced(
                inputs,
                plan.detector,
                facts,
                stream(plan.study.seed, "balance", self.name),
                self.site.keep_synthesis if self.site else None,
            )
        return session.training

    def _open(self, request: Request) -> _Session:
        if not self._session or (self._session.study, self._session.facts) != (request.study, request.facts):
            network = initial_network(request.plan.detector).to(pick_device(request.plan.study.training.device))
            self._session = _Session(request.study, request.facts, network)
        return self._session

    def _inputs(self, request: Request, part: Part) -> Batch:
        """A part's labelled samples, encoded once and kept on the device."""
        session = self._open(request)
        if part not in session.inputs:
            samples = labelled(self._shareable(request.plan)[part])
            inputs = request.plan.detector.encode(samples, unpack_facts(request.facts), training=part == Part.TRAIN)
            device = next(session.network.parameters()).device
            session.inputs[part] = as_batch(inputs | {"label": samples["label"]}, device)
        return session.inputs[part]

    def _risks(self, request: Request, part: Part) -> np.ndarray:
        facts = unpack_facts(request.facts) | unpack_facts(request.fitted)
        return request.plan.detector.risks(self._open(request).network, self._inputs(request, part), facts)

    def _histogram(self, request: Request, part: Part, bins: int) -> np.ndarray:
        risks = self._risks(request, part)
        if not np.isfinite(risks).all():
            raise RefusedError(Refusal.BAD_ANSWER)
        return RiskHistogram.of(risks, self._shareable(request.plan)[part]["label"], bins).counts
