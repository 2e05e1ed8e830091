"""Why samples got their risks, in one form that the scores file and the reports both read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

REASONS = 3


@dataclass(frozen=True)
class Attribution:
    names: Sequence[str]
    weights: np.ndarray
    """Shape (samples, names): how far each feature raises the risk."""
    values: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Features as the user knows them, where they have a value to show."""
    side: int = 0
    """If the features are the pixels of a square image, its side."""

    @classmethod
    def summed(cls, sources: Sequence[str], weights: np.ndarray, values: Mapping[str, np.ndarray]) -> Self:
        """Inputs that come from one source are added up."""
        codes, names = pd.factorize(pd.Index(sources))
        return cls(list(names), weights @ (codes[:, None] == np.arange(len(names))), values)

    def strongest(self, count: int = REASONS) -> list[list[str]]:
        """For each sample, the features that raise its risk most, and then empty text."""
        weights = np.where([bool(name) for name in self.names], self.weights, 0)
        found = []
        for sample, order in enumerate(np.argsort(-weights, axis=1, kind="stable")[:, :count]):
            said = [self._spelt(self.names[index], sample) for index in order if weights[sample, index] > 0]
            found.append(said + [""] * (count - len(said)))
        return found

    def _spelt(self, name: str, sample: int) -> str:
        if name not in self.values:
            return name
        value = self.values[name][sample]
        if pd.isna(value):
            return f"{name} is missing"
        if isinstance(value, str):
            return f"{name} = {value}"
        digits = 7 if abs(value) >= 100 else 4 if abs(value) >= 1 else 3
        return f"{name} = {np.format_float_positional(float(value), digits, fractional=False, trim='-')}"


@dataclass(frozen=True)
class Explanation:
    reasons: Attribution
    views: Mapping[str, Attribution] = field(default_factory=dict)
    """Other rankings, by the name of their column."""
    curves: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Each of shape (samples, steps), and NaN where a sample has no such step."""
    step: str = ""
    """What the curves run over."""
    constants: Mapping[str, float] = field(default_factory=dict)
    """What the model has learned for all samples alike."""

    def table(self) -> pd.DataFrame:
        reasons = [f"reason_{number}" for number in range(1, REASONS + 1)]
        columns = {
            name: ["; ".join(filter(None, top)) for top in view.strongest()] for name, view in self.views.items()
        }
        columns |= {name: list(map(_spelt_curve, curve)) for name, curve in self.curves.items()}
        table = pd.DataFrame(self.reasons.strongest(), columns=reasons).assign(**columns).astype("str")
        return table.assign(**self.constants)


def _spelt_curve(values: np.ndarray) -> str:
    return " ".join(f"{value:.4g}" for value in values[~np.isnan(values)])
