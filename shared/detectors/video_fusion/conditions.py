"""Clips as they are not given: augmented for training, and cut short or spoilt for testing."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from shared.detectors.interface import CALIBRATION, Batch, Examined, chunks
from shared.detectors.weights import seeded
from shared.sums.calibration import Calibration
from shared.sums.release import Arrays, Declared, Release
from shared.sums.scores import COARSE_BINS, FINE_BINS, RiskHistogram
from shared.sums.survey import Survey

_CROPPED, _STRETCH, _THINNED, _NOISE = 0.15, 0.15, 0.08, 0.2
_FIGURES = {
    "roc_auc": "AUROC",
    "average_precision": "Average precision",
    "f1": "F1",
    "false_positive_rate": "False-positive rate",
}


def augmented(batch: Batch, streams: Sequence[str]) -> Batch:
    """Each clip gets one map from new seconds to old ones, which all its modalities follow."""
    seconds = batch["seconds"]
    start, speed = (torch.rand_like(seconds) for _ in range(2))
    start, speed = (_CROPPED * start * seconds).floor(), 1 + _STRETCH * (2 * speed - 1)
    longest = int(seconds.max())
    lengths = ((seconds - start) / speed).ceil().clamp(1, longest)
    old = (start[:, None] + torch.arange(longest, device=seconds.device) * speed[:, None]).long().clamp_max(longest - 1)
    kept, clips, changed = torch.rand(old.shape, device=old.device) > _THINNED, torch.arange(len(old))[:, None], Batch()
    for name in streams:
        values, present = (
            batch[key].unflatten(1, (-1, 1 if name == "frames" else 2))[clips, old] for key in (name, f"{name} present")
        )
        changed |= {
            name: (values + _NOISE * torch.randn_like(values)).flatten(1, 2),
            f"{name} present": (present * kept[..., None]).flatten(1),
        }
    return batch | changed | {"seconds": lengths}


def with_dropped_streams(batch: Batch, streams: Sequence[str], chance: float) -> Batch:
    hidden = torch.rand(len(streams), len(batch["seconds"]), 1, device=batch["seconds"].device) < chance * (
        len(streams) > 1
    )
    return batch | {
        f"{name} present": batch[f"{name} present"] * ~own for name, own in zip(streams, hidden, strict=True)
    }


def prefix(seconds: Tensor, until: float) -> Tensor:
    """So many seconds or, below 1, that share of each clip."""
    return (seconds * until - 1e-4).ceil() if until < 1 else seconds.clamp_max(math.floor(until))


class Conditions(Survey[Examined]):
    """The test clips' figures on their first part, and with each modality missing or noisy, at the one threshold."""

    def __init__(self, streams: Sequence[str]) -> None:
        self._names = [
            "first_30",
            "first_50",
            "whole",
            *(f"{how}_{name}" for how in ("no", "noisy") for name in streams),
        ]
        counts = Declared((len(self._names), 2, COARSE_BINS), sensitivity=len(self._names) ** 0.5)
        self.release = Release("conditions", {"histograms": counts}, budget_share=0.05, part="test")

    @torch.inference_mode()
    def answer(self, subject: Examined, facts: Arrays) -> Arrays:
        (network, samples), counts = subject, np.zeros(self.release.arrays["histograms"].shape)
        with seeded(0):
            for batch in chunks(samples, 64) if len(samples["label"]) else ():
                for own, name in zip(counts, self._names, strict=True):
                    risks = network.eval()(batch | _changes(batch, *name.partition("_")[::2])).peak()
                    own += RiskHistogram.of(risks.cpu().numpy(), batch["label"].cpu().numpy(), COARSE_BINS).counts
        return {"histograms": counts}

    def conclude(self, total: Arrays, facts: Arrays) -> Arrays:
        slope, intercept, cut = facts[CALIBRATION]
        figures: dict[str, float | None] = {}
        for name, histogram in zip(self._names, map(RiskHistogram, total["histograms"]), strict=True):
            bands = Calibration(slope, intercept, int(cut)).reliability(histogram)
            own = histogram.at(round(cut * COARSE_BINS / FINE_BINS))
            own |= {"roc_auc": histogram.roc_auc(), "average_precision": histogram.average_precision()}
            figures |= {f"{name}_{key}": own[key] for key in _FIGURES}
            gaps = sum(band["rows"] * abs(band["predicted"] - band["observed"]) for band in bands)
            figures[f"{name}_calibration_error"] = gaps / histogram.rows if bands else None
        return {name: np.array(value, float) for name, value in figures.items()}

    def tables(self, figures: dict[str, float | None]) -> dict[str, list[list[object]]]:
        if "whole_roc_auc" not in figures:
            return {}
        columns = _FIGURES | {"calibration_error": "Calibration error"}
        rows: list[list[object]] = [
            [
                name.replace("_", " ").capitalize() + "%" * name[-1].isdigit(),
                *(figures[f"{name}_{key}"] for key in columns),
            ]
            for name in self._names
        ]
        return {"How early, and how robust?": [["Clips", *columns.values()], *rows]}


def _changes(batch: Batch, how: str, what: str) -> Batch:
    if how == "first":
        return {"seconds": prefix(batch["seconds"], int(what) / 100)}
    if how == "no":
        return {f"{what} present": 0 * batch[f"{what} present"]}
    return {what: batch[what] + torch.randn_like(batch[what])} if how == "noisy" else {}
