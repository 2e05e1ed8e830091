"""What the banks would get without a consortium, and with all their rows in one place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from client.institution import Institution
from client.split import PARTS, Part, Samples
from shared.model import Model
from shared.plan import Plan, plan_for
from shared.progress import Progress
from shared.study.files import override, without_privacy
from shared.study.settings import Study
from shared.sums.calibration import Calibration
from shared.sums.figures import Figures, as_figures, figures_of
from shared.sums.money import fraud_money
from shared.sums.release import Arrays
from shared.sums.scores import RiskHistogram
from shared.sums.survey import labelled
from simulations.engines import embedded
from simulations.workers import Workers, worker_count

TREES = 250
TREE_SETTINGS = {
    "objective": "binary:logistic",
    "max_depth": 5,
    "eta": 0.06,
    "subsample": 0.8,
    "colsample_bytree": 0.7,
    "nthread": 1,
}


@dataclass(frozen=True)
class Baseline:
    bank: int | None
    """None for pooled rows."""
    figures: Figures
    """On every bank's test rows, as the federated figures are."""
    test: RiskHistogram | None
    """Kept for the pooled model only."""
    own_risks: np.ndarray
    """For the test rows of the bank, or of all banks in their order."""


@dataclass(frozen=True)
class _Candidate:
    name: str
    risks: Callable[[Arrays], np.ndarray]


class Pool(Institution):
    """Some banks' samples together. History is still each bank's own, so the features are the same."""

    def __init__(self, banks: Sequence[Institution], plan: Plan) -> None:
        super().__init__(banks[0].name if len(banks) == 1 else "pooled", banks[0].table[:0])
        self._banks, self._plan = banks, plan
        self._pooled = {part: _shared([bank.samples(plan)[part] for bank in banks]) for part in PARTS}

    def samples(self, plan: Plan) -> Samples:
        return self._pooled

    def amounts(self, plan: Plan) -> np.ndarray:
        return np.concatenate([bank.amounts(self._plan) for bank in self._banks])


def _shared(samples: Sequence[Arrays]) -> Arrays:
    """The samples joined. Each bank's own become views of the result, so that no row is held twice."""
    if len(samples) == 1:
        return samples[0]
    whole, start = joined(samples), 0
    for own in samples:
        end = start + len(own["label"])
        own |= {name: array[start:end] for name, array in whole.items()}
        start = end
    return whole


def joined(samples: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([each[name] for each in samples]) for name in samples[0]}


def measured(plan: Plan, holder: Institution, risks: np.ndarray, calibration: Calibration) -> Figures:
    """The figures of any model's `risks` for the holder's test rows."""
    test, survey = holder.samples(plan)[Part.TEST], plan.detector.breakdown

    def money_at(cuts: list[int]) -> np.ndarray:
        return fraud_money(risks, test["label"], holder.amounts(plan), cuts)

    figures = figures_of(RiskHistogram.of(risks, test["label"]), calibration, plan.study, money_at)
    return figures | (as_figures(survey.conclude(survey.answer(test | {"risk": risks}, {}), {})) if survey else {})


def train_baselines(study: Study, banks: Sequence[Institution], progress: Progress) -> tuple[list[Baseline], Baseline]:
    """Each bank's model when it trains alone, and the pooled model."""
    import xgboost  # noqa: F401  Once, before the workers fork.

    study = _on_ones_own(study)
    pool, jobs = Pool(banks, plan_for(study.for_members())), [None, *range(len(banks))]
    done: dict[int | None, Baseline] = {}
    progress.step("Baselines", 0, len(jobs))
    with Workers(partial(_baseline, study, banks, pool), worker_count(study, len(jobs))) as workers:
        for baseline in workers.each(jobs):
            done[baseline.bank] = baseline
            progress.step("Baselines", len(done), len(jobs))
    return [done[index] for index in range(len(banks))], done[None]


def train_alone(study: Study, bank: Institution) -> Baseline:
    """One bank's own model, measured on its own test rows."""
    study = _on_ones_own(study)
    return _baseline(study, [bank], Pool([bank], plan_for(study.for_members())), 0)


def _on_ones_own(study: Study) -> Study:
    return override(study, {"shared-entity": None}) if study.data.shared_entity else study


def _baseline(study: Study, banks: Sequence[Institution], pool: Pool, index: int | None) -> Baseline:
    plan = plan_for(study.for_members())
    holder = pool if index is None else Pool([banks[index]], plan)
    validation = holder.samples(plan)[Part.VALIDATION]
    candidates = _candidates(study, holder)
    histograms = [RiskHistogram.of(candidate.risks(validation), validation["label"]) for candidate in candidates]
    precisions = {
        candidate.name: each.average_precision() for candidate, each in zip(candidates, histograms, strict=True)
    }
    chosen = int(np.argmax([precision or 0 for precision in precisions.values()]))

    test = pool.samples(plan)[Part.TEST]
    risks, labels = candidates[chosen].risks(test), test["label"]
    figures = measured(plan, pool, risks, Calibration.fit(histograms[chosen], study.evaluation))
    figures |= {"model": candidates[chosen].name, "validation_by_model": precisions}
    if index is None:
        return Baseline(None, figures, RiskHistogram.of(risks, labels), risks)
    ends = np.cumsum([len(bank.samples(plan)[Part.TEST]["label"]) for bank in banks])
    return Baseline(index, figures, None, np.split(risks, ends)[index].copy())


def _candidates(study: Study, holder: Institution) -> list[_Candidate]:
    """Trees come first, so they are chosen where validation rows cannot tell the two apart."""
    samples = holder.samples(plan_for(study.for_members()))
    training = labelled(samples[Part.TRAIN])
    if len(np.unique(training["label"])) < 2:
        if len(training["label"]) and not study.detector.needs_labels:
            return [
                _Candidate(
                    "network", embedded.run(without_privacy(study), [holder], Progress(), processes=1).model.risks
                )
            ]
        return [_Candidate("none", lambda samples: np.full(len(samples["label"]), -10, np.float32))]
    # A consortium of one is plain training, with an encoding of its own.
    study = without_privacy(study)
    if not samples[Part.VALIDATION]["label"].any():  # the network could not be chosen, so only its encoding is needed
        study = override(study, {"rounds": 1, "local-epochs": 1, "epoch": "even", "max-epoch-steps": 1})
    network = embedded.run(study, [holder], Progress(), processes=1).model
    return [_trees(network, training), _Candidate("network", network.risks)]


def _trees(network: Model, training: Arrays) -> _Candidate:
    import xgboost

    features = partial(network.detector.baseline_features, facts=network.facts)
    matrix = xgboost.QuantileDMatrix(features(training, training=True), training["label"], nthread=1)
    booster = xgboost.train(TREE_SETTINGS | {"seed": network.study.seed}, matrix, TREES)

    def risks(samples: Arrays) -> np.ndarray:
        return (
            booster.inplace_predict(features(samples), predict_type="margin")
            if len(samples["label"])
            else np.empty(0, np.float32)
        )

    return _Candidate("xgboost", risks)


def mean_figures(baselines: Sequence[Baseline]) -> Figures:
    """Each figure's mean over the banks for which it is defined."""
    table = pd.DataFrame([each.figures for each in baselines]).drop(columns=["model", "validation_by_model"])
    return {name: None if np.isnan(mean) else mean for name, mean in table.astype(float).mean().items()}
