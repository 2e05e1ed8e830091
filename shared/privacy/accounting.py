"""Epsilon by Rényi differential privacy, on Opacus's analysis of the sampled Gaussian mechanism."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from shared.errors import InputError
from shared.study.privacy import Privacy
from shared.sums.release import Release

ORDERS = [1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, *range(4, 33), 40, 48, 64, 80, 96, 128, 192, 256, 384, 512]


@dataclass(frozen=True)
class Spend:
    """One noisy release."""

    group: str
    """Within a run, different groups are about different units, so their costs do not add up."""
    rate: float
    """The highest chance of any unit being in it."""
    multiplier: float
    """The noise's standard deviation over the release's sensitivity."""


Spends = Mapping[Spend, int]
"""How many times each was made."""


@lru_cache(maxsize=256)
def _divergence(rate: float, multiplier: float) -> np.ndarray:
    # Imported here, since it takes seconds and most runs add no noise.
    from opacus.accountants.analysis.rdp import compute_rdp

    return np.asarray(compute_rdp(q=rate, noise_multiplier=multiplier, steps=1, orders=ORDERS))


def run_divergence(spends: Spends) -> np.ndarray:
    """One run's Rényi divergence at each order. Those of several runs add up."""
    groups: dict[str, np.ndarray] = {"": np.zeros(len(ORDERS))}
    for spend, times in spends.items():
        groups[spend.group] = groups.get(spend.group, 0) + times * _divergence(spend.rate, spend.multiplier)
    return np.max(list(groups.values()), axis=0)


def to_epsilon(divergence: np.ndarray, delta: float) -> float:
    from opacus.accountants.analysis.rdp import get_privacy_spent

    if not divergence.any():
        return 0.0
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Optimal order")  # the bound is then loose, but it holds
        return max(0.0, float(get_privacy_spent(orders=ORDERS, rdp=divergence.tolist(), delta=delta)[0]))


def calibrate(releases: Mapping[str, tuple[Release, int]], privacy: Privacy, *, apart: bool) -> dict[str, Spend]:
    """The least noise for each release, made the given number of times, that keeps a whole run within epsilon.

    `apart` says that training, validation and test rows belong to different units.
    """
    shapes = {}
    for name, (release, times) in releases.items():
        rate = privacy.sampling_rate if release.sampled else 1.0
        # A release costs about times x (rate / multiplier) squared, and each is to cost its share.
        shapes[name] = Spend(release.part if apart else "all", rate, rate * math.sqrt(times / release.budget_share))
    spends: dict[str, Spend] = {}
    for group in {shape.group for shape in shapes.values()}:
        names = [name for name, shape in shapes.items() if shape.group == group]
        scale = _least_scale(tuple((shapes[name], releases[name][1]) for name in names), privacy)
        spends |= {name: replace(shapes[name], multiplier=scale * shapes[name].multiplier) for name in names}
    return spends


@lru_cache(maxsize=32)
def _least_scale(shapes: tuple[tuple[Spend, int], ...], privacy: Privacy) -> float:
    def within(scale: float) -> bool:
        spends: dict[Spend, int] = {}
        for shape, times in shapes:
            spend = replace(shape, multiplier=scale * shape.multiplier)
            spends[spend] = spends.get(spend, 0) + times
        # The margin keeps rounding from making the ledger refuse a run's last release.
        return to_epsilon(run_divergence(spends), privacy.delta) <= (privacy.epsilon or 0) * (1 - 1e-9)

    low, high = 2.0**-5, 2.0**11
    if not within(high):
        raise InputError(f"No noise reaches epsilon {privacy.epsilon:g} at delta {privacy.delta:g}. Raise either.")
    while high > 1.003 * low:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if within(middle) else (middle, high)
    return high
