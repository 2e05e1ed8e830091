"""Units of privacy. Whatever is decided here about a unit depends on that unit's own rows alone."""

import numpy as np
import pandas as pd

from client.privacy import randomness
from shared.study.settings import Study
from shared.sums.release import Arrays


def unit_numbers(table: pd.DataFrame, study: Study) -> np.ndarray:
    """Equal for rows of one unit. A row with no entity is a unit by itself."""
    rows = np.arange(len(table))
    codes = table[study.data.entities[0]].cat.codes.to_numpy() if study.data.entities else np.full(len(rows), -1)
    return np.where(codes >= 0, codes, -1 - rows)


def row_draws(table: pd.DataFrame, study: Study) -> np.ndarray:
    """A number from 0 to 1 that follows from the row's inputs, and not from its label or its place in the file."""
    return _draws(table[list(study.data.inputs)], study.seed)


def unit_draws(table: pd.DataFrame, study: Study) -> np.ndarray:
    """The same for all rows of one unit."""
    if not study.data.entities:
        return row_draws(table, study)
    entity = table[[study.data.entities[0]]]
    return np.where(entity.isna().to_numpy()[:, 0], row_draws(table, study), _draws(entity, study.seed))


def _draws(columns: pd.DataFrame, seed: int) -> np.ndarray:
    hashes = pd.util.hash_pandas_object(columns, index=False).to_numpy()
    return (pd.util.hash_array(hashes ^ np.uint64(seed)) >> np.uint64(11)) / 2.0**53


def capped(samples: Arrays, most: int) -> Arrays:
    """At most `most` samples of each `unit`: those with the lowest `draw`."""
    rank = pd.Series(samples["draw"]).groupby(samples["unit"]).rank(method="first").to_numpy()
    return {name: array[rank <= most] for name, array in samples.items()}


class UnitSampler:
    """Poisson sampling of units, each by at most one of its rows."""

    def __init__(self, units: np.ndarray, labels: np.ndarray, *, rate: float, normal_rate: float) -> None:
        """A fraud comes with chance `rate` and a normal row with `normal_rate`, scaled so no unit passes `rate`."""
        self._unit = pd.factorize(units)[0]
        self._units = int(self._unit.max(initial=-1)) + 1
        chance = np.where(labels == 1, rate, np.clip(np.nan_to_num(normal_rate), 0, rate))
        chance *= (rate / np.maximum(np.bincount(self._unit, chance), rate))[self._unit]
        # A unit's rows own adjoining stretches of the line from 0 to `rate`, and the unit draws one point.
        ends = pd.Series(chance).groupby(self._unit).cumsum()
        self._ends, self._starts = ends.to_numpy(), ends.groupby(self._unit).shift(fill_value=0).to_numpy()

    def draw(self) -> np.ndarray:
        points = randomness.uniform(self._units)
        if self._units < len(self._unit):
            points = points.take(self._unit)
        return np.flatnonzero((self._starts <= points) & (points < self._ends))
