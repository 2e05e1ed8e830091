"""Synthetic frauds, made and kept inside the institution. Only the detector that learns from them is aggregated."""

import math

import numpy as np
import torch

from client.balancing.smote import smote
from shared.detectors.interface import Batch, Detector
from shared.sums.release import Arrays

_RIDING_ALONG = 1e-3  # scales what is not a feature, so that it does not choose neighbours


def balanced(inputs: Batch, detector: Detector, facts: Arrays, rng: np.random.Generator) -> Batch:
    """The labelled training inputs, followed by as many synthetic frauds as the study asks for."""
    settings, fraud = detector.study.training, inputs["label"] == 1
    count = math.ceil(settings.synthetic_ratio * (~fraud).sum().item()) - int(fraud.sum())
    if not settings.synthesises or count <= 0 or not fraud.any():
        return inputs
    features = detector.domains(facts)
    scales = {name: 1 if name in features else _RIDING_ALONG for name in inputs if name != "label"}
    pieces = [inputs[name][fraud].reshape(int(fraud.sum()), -1) * scale for name, scale in scales.items()]
    made = torch.from_numpy(smote(torch.cat(pieces, dim=1).cpu().numpy(), count, rng)).to(fraud.device)
    synthetic = {
        name: (piece / scale).view(count, *inputs[name].shape[1:])
        for (name, scale), piece in zip(
            scales.items(), made.split([each.shape[1] for each in pieces], dim=1), strict=True
        )
    } | {"label": made.new_ones(count)}
    return {name: torch.cat([tensor, synthetic[name]]) for name, tensor in inputs.items()}
