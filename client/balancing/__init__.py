"""Synthetic frauds, made and kept inside the institution. Only the detector that learns from them is aggregated."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from client.balancing.gan import gan_samples
from client.balancing.networks import FRAUD, GRAY, NORMAL
from client.balancing.quality import quality
from client.balancing.smote import smote
from shared.detectors.interface import Batch, Detector
from shared.study.settings import Study
from shared.sums.release import Arrays

Record = dict[str, Any]

_SAVED = 2_000
_RIDING_ALONG = 1e-3  # scales what is not a feature, so that it does not choose neighbours


def balancer_for(study: Study, frauds: int) -> str:
    """The study's balancer, or a simpler one where the frauds are too few for it."""
    if frauds and study.training.balance == "noise":
        return "noise"
    if frauds < 2:
        return "repetition" if frauds else "none"
    return "smote" if frauds < study.synthesis.fewest_frauds else study.training.balance


def balanced(
    inputs: Batch,
    detector: Detector,
    facts: Arrays,
    rng: np.random.Generator,
    keep: Callable[[Record], None] | None = None,
) -> Batch:
    """The labelled training inputs, and then as many synthetic frauds as the study asks for. `keep` is told of them."""
    study, labels = detector.study, inputs["label"].cpu().numpy()
    if not (study.training.synthesises and study.supervised):
        return inputs
    frauds, features = np.flatnonzero(labels == 1), detector.domains(facts)
    count = max(0, math.ceil(study.training.synthetic_ratio * (labels == 0).sum()) - len(frauds)) * bool(len(frauds))
    record: Record = {
        "asked": study.training.balance,
        "used": balancer_for(study, len(frauds)),
        "frauds": len(frauds),
        "synthetic": count,
    }
    if count:
        synthetic = _synthetic(inputs, features, frauds, count, study, rng, record)
        if keep:
            domains = np.concatenate([each.ravel() for each in features.values()])
            record |= quality(
                _matrix(inputs, features, frauds), _matrix(synthetic, features, np.arange(count)), domains
            )
            few = {name: tensor[:_SAVED].cpu().numpy() for name, tensor in synthetic.items()}
            if study.synthesis.save_synthetic and (entries := detector.readable(few, facts)) is not None:
                record["entries"] = entries.astype(float).round(4).to_dict("list")
        inputs = {name: torch.cat([tensor, synthetic[name]]) for name, tensor in inputs.items()}
    if keep:
        keep(record)
    return inputs


def _synthetic(
    inputs: Batch,
    features: Arrays,
    frauds: np.ndarray,
    count: int,
    study: Study,
    rng: np.random.Generator,
    record: Record,
) -> Batch:
    device, donors = inputs["label"].device, rng.integers(len(frauds), size=count)
    if record["used"] in ("gan", "fraudgan"):
        scales = dict.fromkeys(features, 1.0)
        gray = inputs.get("gray", torch.zeros_like(inputs["label"])).cpu().numpy() > 0
        normal = (
            (inputs["label"] == 0).cpu().numpy() & ~gray & (inputs.get("weight", 1 - inputs["label"]) > 0).cpu().numpy()
        )
        rows = {FRAUD: frauds, NORMAL: np.flatnonzero(normal), GRAY: np.flatnonzero(gray)}
        made, losses = gan_samples(
            {kind: _matrix(inputs, features, own) for kind, own in rows.items()},
            np.concatenate([each.ravel() for each in features.values()]),
            donors,
            study.synthesis,
            rng,
            joint=record["used"] == "fraudgan",
            device=device,
        )
        record["losses"] = dict(zip(("Discriminators", "Generators"), losses.T.round(4).tolist(), strict=True))
    elif record["used"] == "noise":
        scales, real = dict.fromkeys(features, 1.0), _matrix(inputs, features, frauds[donors])
        made = real + study.synthesis.noise * rng.standard_normal(real.shape, np.float32) * (real != 0)
    else:
        scales = {name: 1 if name in features else _RIDING_ALONG for name in inputs if name != "label"}
        made = smote(np.hstack([scale * _matrix(inputs, [name], frauds) for name, scale in scales.items()]), count, rng)
    pieces = torch.from_numpy(made).float().to(device).split([inputs[name][0].numel() for name in scales], dim=1)
    return {name: tensor[frauds[donors]] for name, tensor in inputs.items() if name not in scales} | {
        name: (piece / scales[name]).reshape(count, *inputs[name].shape[1:])
        for name, piece in zip(scales, pieces, strict=True)
    }


def _matrix(inputs: Batch, names: Any, rows: np.ndarray) -> np.ndarray:
    return np.hstack([inputs[name][rows].reshape(len(rows), inputs[name][0].numel()).cpu().numpy() for name in names])
