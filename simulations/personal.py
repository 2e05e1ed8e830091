"""Fine-tuning every simulated bank's own model, and measuring what that adds."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from client.fine_tuning import fine_tune
from client.institution import Institution
from client.split import Part
from shared.detectors.weights import get_weights, initial_network, set_weights
from shared.model import Model
from shared.plan import plan_for
from shared.progress import Progress
from shared.seeds import stream
from shared.study.settings import Study
from shared.sums.calibration import Calibration
from shared.sums.release import Arrays
from shared.sums.scores import RiskHistogram
from simulations.gains import paired_gain
from simulations.inspection import own_test_risks, resampled_groups
from simulations.results import bank_folder
from simulations.workers import Workers, worker_count

_Tuned = tuple[np.ndarray, Arrays, Calibration]


def fine_tune_banks(
    study: Study, banks: Sequence[Institution], shared: Model, metrics: dict[str, Any], progress: Progress
) -> dict[str, Model]:
    """The models that were kept, by bank. Their figures are added to `metrics`."""
    plan, kept = plan_for(study.for_members()), {}
    with Workers(partial(_fine_tune, study, banks, shared), worker_count(study, len(banks))) as workers:
        for done, (name, tuned) in enumerate(workers.each(range(len(banks))), start=1):
            if tuned:
                network = set_weights(initial_network(shared.detector), tuned[0])
                kept[name] = replace(shared, network=network, facts=tuned[1], calibration=tuned[2])
            progress.step("Fine-tuning", done, len(banks))

    histograms = []
    for number, (bank, entry) in enumerate(zip(banks, metrics["banks"], strict=True), start=1):
        model, labels = kept.get(bank.name, shared), bank.samples(plan)[Part.TEST]["label"]
        risks = own_test_risks(bank, plan, model)
        # Different models' risks are comparable only once calibrated.
        histograms.append(RiskHistogram.of(model.calibration.logits(risks), labels).counts)
        entry["fine_tuned"] = None
        if model is not shared:
            rng = stream(study.seed, "bootstrap", bank.name)
            gain = paired_gain(risks, own_test_risks(bank, plan, shared), labels, resampled_groups(bank, plan), rng)
            folder = f"banks/{bank_folder(number, bank.name)}/model"
            figures = {"average_precision": gain.first, "shared": gain.second} | gain.as_metrics() if gain else {}
            entry["fine_tuned"] = {"model": folder} | figures
    together = RiskHistogram(np.sum(histograms, axis=0))
    metrics["fine_tuned"] = {
        "average_precision": together.average_precision(),
        "roc_auc": together.roc_auc(),
        "banks": len(kept),
    }
    return kept


def _fine_tune(study: Study, banks: Sequence[Institution], shared: Model, index: int) -> tuple[str, _Tuned | None]:
    """Plain arrays come back, since torch would send tensors between processes through shared memory."""
    bank = banks[index]
    model = fine_tune(shared, bank.samples(plan_for(study.for_members())), bank.name)
    return bank.name, (get_weights(model.network), model.facts, model.calibration) if model else None
