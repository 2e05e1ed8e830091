"""What an institution has spent, on its own disk. An entry is durable before its release leaves."""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from shared.errors import InputError
from shared.privacy.accounting import ORDERS, Spend, Spends, run_divergence, to_epsilon
from shared.study.privacy import Policy, Privacy

LEDGER_FORMAT = 1

Runs = dict[str, Counter[Spend]]


class OverBudgetError(Exception):
    pass


@dataclass(frozen=True)
class Limits:
    run_epsilon: float
    run_delta: float
    total_epsilon: float | None
    total_delta: float

    @classmethod
    def of(cls, privacy: Privacy, policy: Policy) -> Self:
        return cls(privacy.epsilon or 0, privacy.delta, policy.total_epsilon, policy.max_delta)


class Ledger:
    def __init__(self, path: Path) -> None:
        self._path = path

    def charge(self, run: str, spend: Spend, *, sharers: int, limits: Limits) -> float:
        """Record one release and return the run's epsilon so far, or record nothing and raise."""
        with self._transaction() as database:
            epsilon = _check(_runs(database), run, {spend: 1}, limits)
            row = (run, spend.group, spend.rate, spend.multiplier, sharers)
            database.execute("INSERT INTO spends VALUES (?, ?, ?, ?, ?)", row)
        return epsilon

    def check_room(self, run: str, spends: Spends, limits: Limits) -> None:
        """Raise unless all of these would fit, so that a run which cannot finish spends nothing."""
        with self._transaction() as database:
            _check(_runs(database), run, spends, limits)

    def epsilon(self, delta: float, *, trusting: bool = True) -> float:
        """Over all runs. Not `trusting`, it counts only the noise that this institution added itself."""
        with self._transaction() as database:
            return _total(_runs(database, trusting=trusting), delta)

    def create(self) -> None:
        """Only this makes a ledger. One that has gone missing is an error, and not a fresh budget."""
        with closing(sqlite3.connect(self._path)) as database:
            database.execute("CREATE TABLE spends (run, unit_group, rate, multiplier, sharers)")
            database.execute(f"PRAGMA user_version = {LEDGER_FORMAT}")

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """Exclusive, so that two runs at once cannot both take the last of the budget."""
        existing = f"{self._path.absolute().as_uri()}?mode=rw"
        try:
            with closing(sqlite3.connect(existing, timeout=60, isolation_level=None, uri=True)) as database:
                database.execute("PRAGMA synchronous = EXTRA")
                database.execute("BEGIN IMMEDIATE")
                (stated,) = database.execute("PRAGMA user_version").fetchone()
                if stated > LEDGER_FORMAT:
                    raise InputError(f"The ledger {self._path} has format {stated}. Upgrade fedfraud.")
                yield database
                database.execute("COMMIT")
        except sqlite3.Error as error:
            raise InputError(f"The ledger {self._path} cannot be used: {error}. Restore it from a backup.") from None


def _runs(database: sqlite3.Connection, *, trusting: bool = True) -> Runs:
    runs: Runs = defaultdict(Counter)
    query = "SELECT *, count(*) FROM spends GROUP BY run, unit_group, rate, multiplier, sharers"
    for run, group, rate, multiplier, sharers, times in database.execute(query):
        runs[run][Spend(group, rate, multiplier if trusting else multiplier / sharers**0.5)] += times
    return runs


def _total(runs: Runs, delta: float) -> float:
    return to_epsilon(sum(map(run_divergence, runs.values()), np.zeros(len(ORDERS))), delta)


def _check(runs: Runs, run: str, more: Spends, limits: Limits) -> float:
    # A run is named `number/study`. Changing the study must not restart its epsilon.
    if any(other != run and other.partition("/")[0] == run.partition("/")[0] for other in runs):
        raise OverBudgetError
    runs[run].update(more)
    epsilon = to_epsilon(run_divergence(runs[run]), limits.run_delta)
    # Written so that NaN is over budget too.
    within_total = limits.total_epsilon is None or _total(runs, limits.total_delta) <= limits.total_epsilon
    if not (epsilon <= limits.run_epsilon and within_total):
        raise OverBudgetError
    return epsilon
