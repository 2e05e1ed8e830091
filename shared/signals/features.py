"""The consortium's totals as features. Cells stand in for an entity's earlier rows, so the code is history's."""

from functools import lru_cache

import numpy as np
import pandas as pd

from shared.features.history import Columns, known_frauds
from shared.features.timeline import Timeline
from shared.signals.periods import Periods
from shared.signals.table import CELLS, SignalTable, buckets_of
from shared.study.settings import Study

_AN_INSTANT = 1e-3


def signal_names(study: Study) -> list[str]:
    return _names(study.for_members()) if study.data.shared_entity else []


@lru_cache(maxsize=4)
def _names(study: str) -> list[str]:
    nothing = np.empty(0, np.int64)
    features = _features(dict.fromkeys(CELLS, nothing), nothing, np.empty(0), Study.model_validate_json(study))
    return [name for name, _ in features]


def with_signals(table: pd.DataFrame, signals: SignalTable | None, study: Study) -> pd.DataFrame:
    """The conformed rows with a column for each feature. With no signals those are empty."""
    contract = study.data
    if not (contract.shared_entity and contract.time):
        return table
    if signals is None:
        return table.assign(**dict.fromkeys(signal_names(study), np.float32("nan")))
    periods = Periods(study)
    buckets = buckets_of(table[contract.shared_entity], signals.key, periods.buckets)
    # A row beyond the table's end sees it as it last stood, and not as if nothing had happened since.
    time = np.minimum(table[contract.time].to_numpy(), (signals.periods.stop + 1) * periods.seconds - 2 * _AN_INSTANT)
    features = _features(signals.of_buckets(np.unique(buckets)), buckets, time, study)
    return table.assign(**{name: values.astype(np.float32) for name, values in features})


def _features(cells: dict[str, np.ndarray], buckets: np.ndarray, time: np.ndarray, study: Study) -> Columns:
    periods, none = Periods(study), np.zeros(len(cells["period"]), np.int64)
    # Each fraud goes back to the period of its payment.
    both = {"bucket": np.tile(cells["bucket"], 2), "period": np.append(cells["period"], cells["period"] - periods.lag)}
    both |= {"payments": np.append(cells["payments"], none), "frauds": np.append(none, cells["frauds"])}
    counts = pd.DataFrame(both).query("payments > 0 or frauds > 0").groupby(["bucket", "period"], as_index=False).sum()

    times = np.append((counts["period"].to_numpy() + 1) * periods.seconds - _AN_INSTANT, time)
    wanted, past = len(counts) + np.arange(len(time)), np.arange(len(times)) < len(counts)
    timeline = Timeline(np.append(counts["bucket"], buckets), times, past=past, wanted=wanted)
    payments, frauds = (np.append(counts[name], np.zeros(len(time))) for name in ("payments", "frauds"))
    running, prefix = timeline.running(payments), f"{study.data.shared_entity} in the consortium"
    for window, seconds in periods.windows.items():
        yield f"{prefix}: rows in {window}", np.log1p(running.between(timeline.before(seconds), timeline.now))
    for name, values in known_frauds(
        timeline, payments, frauds, times, wanted, delay=periods.lag * periods.seconds, windows=periods.windows
    ):
        yield f"{prefix}: {name}", values
