"""One scale for every institution's numbers, from a fixed histogram and moments of bounded values."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from shared.features.blocks import blocks
from shared.sums.release import Arrays, Declared, Release, bounded_sum
from shared.sums.survey import Survey

# Sizes from 2**-20 to 2**60 on each side of zero. A bin is a fifth of its value wide, so no raw value shows.
_PER_OCTAVE, _SMALLEST, _OCTAVES = 4, 2.0**-20, 80
_SIDE = _PER_OCTAVE * _OCTAVES
_SIZES = _SMALLEST * 2 ** ((np.arange(_SIDE) + 0.5) / _PER_OCTAVE)
MIDDLES = np.concatenate([-_SIZES[::-1], [0], _SIZES])
# A hair inside the true edges: bins are closed on the side of zero, and round numbers lie on their edges.
_EDGES = _SMALLEST * 2 ** (np.arange(_SIDE) / _PER_OCTAVE) * (1 - 1e-9)
_UPPER_EDGES = np.concatenate([-_EDGES[::-1], _EDGES])
MAX_SQUASHED = 16.0
MAX_STANDARD = 12.0


def squash(values: Tensor) -> Tensor:
    """Linear near zero and logarithmic beyond. This is asinh, in steps that are quicker and that ONNX has."""
    size = values.abs().clamp_max(math.sinh(MAX_SQUASHED - 0.01))
    return (size + (size * size + 1).sqrt()).log() * values.sign()


def squashed(numbers: Tensor, facts: Arrays, which: np.ndarray | slice = slice(None)) -> Tensor:
    """`which` says which of the surveyed features the last axis holds."""
    return squash((numbers - constant(facts["centre"][which])) / constant(facts["width"][which]))


def standardised(numbers: Tensor, facts: Arrays, which: np.ndarray | slice = slice(None)) -> Tensor:
    standard = (squashed(numbers, facts, which) - constant(facts["mean"][which])) / constant(facts["spread"][which])
    return standard.clamp(-MAX_STANDARD, MAX_STANDARD)


def unstandardised(standard: Tensor, facts: Arrays, which: slice) -> Tensor:
    centre, width, mean, spread = (constant(facts[name][which]) for name in ("centre", "width", "mean", "spread"))
    return (standard * spread + mean).sinh() * width + centre


def constant(fact: np.ndarray) -> Tensor:
    return torch.tensor(fact)


def zero_filled(values: Tensor) -> Tensor:
    return torch.where(values.isnan(), 0, values)


def missing_flags(numbers: Tensor, columns: list[int]) -> Tensor:
    return numbers.index_select(1, torch.tensor(columns, dtype=torch.int64)).isnan().float()


def count_cells(bins: np.ndarray, width: int) -> np.ndarray:
    """From bin numbers of shape (rows, features), each feature's histogram: (features, width)."""
    features = bins.shape[1]
    cells = bins.astype(np.intp) + width * np.arange(features)
    return np.bincount(cells.ravel(order="K"), minlength=features * width).reshape(features, width)


class Scaling:
    def __init__(self, features: int) -> None:
        reach = features**0.5
        self.ranges = {"magnitudes": Declared((features, len(MIDDLES)), sensitivity=reach)}
        self.moments = {
            "present": Declared((features,), sensitivity=reach),
            "sums": bounded_sum((features,), each=MAX_SQUASHED, sensitivity=reach * MAX_SQUASHED),
            "squares": bounded_sum((features,), each=MAX_SQUASHED**2, sensitivity=reach * MAX_SQUASHED**2),
        }

    def answer_ranges(self, numbers: np.ndarray) -> Arrays:
        counts = np.zeros((numbers.shape[1], len(MIDDLES) + 1))  # the last bin takes missing values
        for rows in blocks(len(numbers)):
            size = np.clip(np.abs(numbers[rows]), _SMALLEST / 2, _SMALLEST * 2.0**_OCTAVES)
            step = np.clip(np.floor(np.log2(size / _SMALLEST) * _PER_OCTAVE) + 1, 0, _SIDE)
            bins = np.nan_to_num(_SIDE + np.copysign(step, numbers[rows]), copy=False, nan=len(MIDDLES))
            counts += count_cells(bins, len(MIDDLES) + 1)
        return {"magnitudes": counts[:, :-1]}

    def conclude_ranges(self, total: Arrays) -> Arrays:
        centres, widths = np.array([_centre_and_width(counts) for counts in total["magnitudes"]]).reshape(-1, 2).T
        return {"centre": centres.astype(np.float32), "width": widths.astype(np.float32)}

    def answer_moments(self, numbers: np.ndarray, facts: Arrays) -> Arrays:
        moments = np.zeros((3, numbers.shape[1]))
        for rows in blocks(len(numbers)):
            values = squashed(torch.from_numpy(numbers[rows]), facts).double().numpy()
            missing = np.isnan(values)
            values[missing] = 0
            moments += len(values) - missing.sum(axis=0), values.sum(axis=0), (values * values).sum(axis=0)
        return dict(zip(self.moments, moments, strict=True))

    def conclude_moments(self, total: Arrays) -> Arrays:
        count = np.maximum(total["present"], 1)
        mean = total["sums"] / count
        spread = np.sqrt(np.maximum(total["squares"] / count - mean**2, 0))
        # A constant column's spread is rounding error, and must not be blown up.
        constant = spread**2 < 1e-10 + 2 / (self.moments["squares"].scale * count)
        return {"mean": mean.astype(np.float32), "spread": np.where(constant, 1, spread).astype(np.float32)}


class _Step(Survey[Arrays]):
    def __init__(
        self, release: Release, answer: Callable[[Arrays, Arrays], Arrays], conclude: Callable[[Arrays], Arrays]
    ) -> None:
        self.release, self._answer, self._conclude = release, answer, conclude

    def answer(self, subject: Arrays, facts: Arrays) -> Arrays:
        return self._answer(subject, facts)

    def conclude(self, total: Arrays, facts: Arrays) -> Arrays:
        return self._conclude(total)


def scaling_surveys(features: int, values: Callable[[Arrays], np.ndarray]) -> list[Survey[Arrays]]:
    """The two surveys that `standardised` needs. `values` has shape (rows, features), from the training samples."""
    scaling = Scaling(features)
    return [
        _Step(
            Release("ranges", scaling.ranges, budget_share=0.05),
            lambda samples, _: scaling.answer_ranges(values(samples)),
            lambda total: scaling.conclude_ranges(total) | bands(total["magnitudes"]),
        ),
        _Step(
            Release("moments", scaling.moments, budget_share=0.05),
            lambda samples, facts: scaling.answer_moments(values(samples), facts),
            scaling.conclude_moments,
        ),
    ]


def bands(magnitudes: np.ndarray) -> Arrays:
    """About the deciles of each number, and the share of values between them. New rows are compared with these."""
    below = magnitudes.cumsum(axis=1) / np.maximum(magnitudes.sum(axis=1, keepdims=True), 1)
    last = np.minimum((below[:, None] < np.linspace(0.1, 0.9, 9)[:, None]).sum(axis=2), len(_UPPER_EDGES) - 1)
    shares = np.diff(np.take_along_axis(below, last, axis=1), axis=1, prepend=0, append=below[:, -1:])
    return {"bands": _UPPER_EDGES[last], "band_shares": shares.astype(np.float32)}


def _centre_and_width(counts: np.ndarray) -> tuple[float, float]:
    """The median, and three times the typical distance from it among the values that differ from it."""
    if not counts.any():
        return 0.0, 1.0
    centre = _median(MIDDLES, counts)
    differing = np.where(centre == MIDDLES, 0, counts)
    if not differing.any():  # all in one bin, which is about this wide
        return centre, abs(centre) / 16 or 1.0
    return centre, 3 * _median(np.abs(MIDDLES - centre), differing)


def _median(values: np.ndarray, weights: np.ndarray) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))
