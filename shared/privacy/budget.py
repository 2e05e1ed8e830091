"""A private run's budget: the noise on each release, and who adds how much of it."""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np

from shared.privacy.accounting import Spend, Spends, calibrate
from shared.study.privacy import fewest_survivors, most_colluders
from shared.study.settings import Study
from shared.sums.release import Arrays, Release


class Budget:
    """Each member works this out from the study. None takes a noise level from the coordinator."""

    def __init__(self, study: Study, releases: Mapping[str, Release]) -> None:
        self._study = study
        self._times = {
            name: study.training.rounds if release.sampled else release.times for name, release in releases.items()
        }
        # Split by time, an entity has rows in every part. Otherwise a unit is in just one, unless signals count it.
        apart = not (study.data.entities and study.data.time) and not study.data.shared_entity
        planned = {name: (release, self._times[name]) for name, release in releases.items()}
        self.spends: dict[str, Spend] = calibrate(planned, study.privacy, apart=apart)

    @property
    def whole_run(self) -> Spends:
        return Counter(spend for name, spend in self.spends.items() for _ in range(self._times[name]))

    def sensitivity(self, release: Release) -> float:
        """How far one unit can move the release. A sampled release takes one row of a unit, and others several."""
        rows = self._study.privacy.rows_per_entity if self._study.data.entities and not release.sampled else 1
        return rows * math.hypot(*(declared.sensitivity for declared in release.arrays.values()))

    def sharers(self, members: int) -> int:
        """How many members' noise is sure to be in a sum, unknown to the coordinator."""
        privacy = self._study.privacy
        if not privacy.secure_aggregation or privacy.colluders > most_colluders(members, self._study.strategy.quorum):
            return 1
        return max(1, fewest_survivors(members, self._study.strategy.quorum) - privacy.colluders)

    def member_noise(self, release: Release, members: int) -> float:
        """The standard deviation that each member adds to each cell."""
        return self.spends[release.name].multiplier * self.sensitivity(release) / math.sqrt(self.sharers(members))


def without_faint_counts(release: Release, total: Arrays, noise: float) -> Arrays:
    """Zero the counts that noise alone could explain. Otherwise thousands of empty cells would outweigh the rest."""
    return {
        name: values if release.arrays[name].signed else values * (values > noise * np.sqrt(2 * np.log(values.size)))
        for name, values in total.items()
        if values.size
    } | {name: values for name, values in total.items() if not values.size}
