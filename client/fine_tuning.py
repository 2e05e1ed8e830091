"""An institution's own copy of the shared model, trained a little further on its own rows. Nothing leaves."""

import copy
from dataclasses import replace

from client.balancing import balanced
from client.split import Part, Samples
from client.trainer import train
from shared.detectors.interface import as_batch
from shared.detectors.weights import one_thread, pick_device
from shared.model import Model
from shared.seeds import stream
from shared.sums.calibration import Calibration
from shared.sums.scores import RiskHistogram
from shared.sums.survey import labelled

MIN_FRAUDS = 5
"""With fewer in its training or its validation rows, an institution cannot tell whether fine-tuning helped."""
_RATE_SHARE = 0.25


@one_thread()
def fine_tune(shared: Model, samples: Samples, member: str) -> Model | None:
    """The fine-tuned and recalibrated model, if it beats the shared one on the institution's validation rows."""
    detector, study = shared.detector, shared.study
    training, validation = labelled(samples[Part.TRAIN]), samples[Part.VALIDATION]
    if min(training["label"].sum(), validation["label"].sum()) < MIN_FRAUDS:
        return None
    device, settings = pick_device(study.training.device), study.training
    network = copy.deepcopy(shared.network).to(device)
    inputs = as_batch(detector.encode(training, shared.facts, training=True) | {"label": training["label"]}, device)
    gentle = {
        "rounds": 1,
        "local_epochs": settings.fine_tune_epochs,
        "learning_rate": settings.learning_rate * _RATE_SHARE,
    }
    rng = stream(study.seed, "fine-tune", member)
    inputs = balanced(inputs, detector, shared.facts, rng)
    train(network, detector.stages()[-1], inputs, settings.model_copy(update=gentle), rng, rounds=range(1))

    facts = shared.facts
    if survey := detector.fitting:
        facts = facts | survey.conclude(survey.answer((network, inputs), facts), facts)
    tuned = replace(shared, network=network.cpu(), facts=facts)
    before, after = (RiskHistogram.of(model.risks(validation), validation["label"]) for model in (shared, tuned))
    if (after.average_precision() or 0) <= (before.average_precision() or 0):
        return None
    return replace(tuned, calibration=Calibration.fit(after, study.evaluation))
