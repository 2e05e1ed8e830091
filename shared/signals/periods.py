"""The shape of the table that is summed, which both ends derive from the study.

Its row for a period holds what is known when that period closes: the period's own payments, and the frauds of the
period one label delay before it. So no row ever changes, and none holds a label that is too young.
"""

import math

from shared.study.settings import Study
from shared.sums.release import Declared, Release
from shared.tables.times import moment

SIGNALS, KEY_OFFER, KEY_TAKE, TABLE = "signals", "signal key offer", "signal key", "signal table"
"""The four questions. The first is also the fact by which a request asks for features with signals."""

_CELLS_AT_A_TIME, MAX_PERIODS = 1 << 21, 5_000


class Periods:
    """Periods are numbered from time zero."""

    def __init__(self, study: Study) -> None:
        contract = study.data
        self.seconds, self.buckets = contract.seconds(contract.signal_period), contract.signal_buckets
        self.lag = math.ceil(contract.delay_seconds / self.seconds - 1e-9)
        self.windows = {
            name: span for name in study.features.windows if (span := contract.seconds(name)) >= self.seconds
        }
        self.lookback = self.lag + math.ceil(max(self.windows.values(), default=self.seconds) / self.seconds)
        """How many periods before its own a row's windows reach."""
        stated = (study.signals.start, study.signals.until)
        self.summed = (
            range(*(self.number(moment(each, contract)) for each in stated if each)) if all(stated) else range(0)
        )
        self.at_a_time = max(1, min(len(self.summed), _CELLS_AT_A_TIME // self.buckets))

    def number(self, time: float) -> int:
        return math.floor(time / self.seconds + 1e-9)

    @property
    def asks(self) -> range:
        """The first period of each question."""
        return self.summed[:: self.at_a_time]

    @property
    def release(self) -> Release:
        counts = dict.fromkeys(("payments", "frauds"), Declared((self.at_a_time, self.buckets), sensitivity=1))
        return Release(SIGNALS, counts, budget_share=0.3, times=max(1, len(self.asks)))
