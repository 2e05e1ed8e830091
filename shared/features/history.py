"""What an entity's earlier rows say about its next one. Computed from one institution's own rows."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

import numpy as np
import pandas as pd

from shared.features.measures import SPREAD_FLOOR, measures, signed_log
from shared.features.timeline import Timeline
from shared.study.contract import DAY
from shared.study.settings import Study

Columns = Iterator[tuple[str, np.ndarray]]

_LEDGER_COUNTS = ("size", "recent repeats", "entries within")


def history_features(
    table: pd.DataFrame, study: Study, entity: str, *, past: np.ndarray, wanted: np.ndarray
) -> Columns:
    """Named features of the `wanted` rows, from the rows marked in `past`. NaN means no history.

    With no time column nothing is earlier, and a file's order may give labels away, so all other rows count.
    """
    contract, codes = study.data, table[entity].cat.codes.to_numpy()
    time = table[contract.time].to_numpy() if contract.time else np.zeros(len(table))
    timeline = Timeline(codes, time, past=past, wanted=wanted)
    if contract.time:
        over_history = partial(_over_earlier_rows, timeline)
        groups = [_activity(timeline, table, study, time, wanted)]
    else:
        over_history = partial(_over_other_rows, timeline, wanted, (past & (codes >= 0))[wanted])
        groups = [iter([("other rows", np.log1p(over_history(np.ones(len(table)))))])]
    groups.append(_against_usual(over_history, measures(table, contract), wanted))
    if contract.label_delay is not None and contract.label:
        labels, windows = (
            table[contract.label].to_numpy(),
            {name: contract.seconds(name) for name in study.features.windows},
        )
        groups.append(
            known_frauds(
                timeline, ~np.isnan(labels), labels, time, wanted, delay=contract.delay_seconds, windows=windows
            )
        )
    for name, values in chain(*groups):
        yield f"{entity}: {name}", values


def in_plain_units(name: str, values: np.ndarray) -> np.ndarray:
    """Undo a feature's logarithm: a count is a count again, and a difference of logarithms a multiple."""
    what = name.rpartition(": ")[2]
    if what.startswith(("seconds since", "rows in", "other rows", "known frauds in", "mean amount", *_LEDGER_COUNTS)):
        return np.sign(values) * np.expm1(np.abs(values.astype(np.float64)))
    return np.exp(values.astype(np.float64)) if " times " in what else values


def _over_earlier_rows(timeline: Timeline, values: np.ndarray) -> np.ndarray:
    return timeline.running(values).until(timeline.now)


def _over_other_rows(timeline: Timeline, wanted: np.ndarray, counted: np.ndarray, values: np.ndarray) -> np.ndarray:
    own = np.where(counted, np.nan_to_num(values[wanted].astype(np.float64)), 0)
    return timeline.running(values).until(timeline.before(-1)) - own


def _mean(total: np.ndarray, count: np.ndarray) -> np.ndarray:
    return total / np.where(count > 0, count, np.nan)


def _against_usual(
    over_history: Callable[[np.ndarray], np.ndarray], compared: dict[str, np.ndarray], wanted: np.ndarray
) -> Columns:
    for name, values in compared.items():
        count, total, squares = map(over_history, (~np.isnan(values), values, values**2))
        usual = _mean(total, count)
        spread = np.sqrt(np.maximum(_mean(squares, count) - usual**2, 0))
        yield f"{name} as times the usual", values[wanted] - usual
        yield f"{name} against usual, in spreads", (values[wanted] - usual) / (spread + SPREAD_FLOOR)


def _activity(timeline: Timeline, table: pd.DataFrame, study: Study, time: np.ndarray, wanted: np.ndarray) -> Columns:
    now = timeline.now
    yield "seconds since last row", np.log1p(time[wanted] - timeline.value_at(time, now - 1, now))
    starts = {window: timeline.before(study.data.seconds(window)) for window in study.features.windows}
    for window, start in starts.items():
        yield f"rows in {window}", np.log1p(now - start)
    if study.data.amount:
        amount = table[study.data.amount].to_numpy()
        count, total = timeline.running(~np.isnan(amount)), timeline.running(amount)
        for window, start in (starts | {"all earlier rows": timeline.first}).items():
            mean = signed_log(_mean(total.between(start, now), count.between(start, now)))
            yield f"mean amount in {window}", mean
            yield f"amount as times the mean in {window}", signed_log(amount[wanted]) - mean


def known_frauds(
    timeline: Timeline,
    counted: np.ndarray,
    fraudulent: np.ndarray,
    time: np.ndarray,
    wanted: np.ndarray,
    *,
    delay: float,
    windows: dict[str, float],
) -> Columns:
    """From each past row's number of payments and of frauds.

    Each window ends one label delay before the row, so it holds only labels known by then.
    """
    end = timeline.before(delay, inclusive=True)
    labelled, frauds = timeline.running(counted), timeline.running(fraudulent)
    for window, seconds in windows.items():
        start = timeline.before(delay + seconds)
        count = frauds.between(start, end)
        yield f"known frauds in {window}", np.log1p(count)
        yield f"known fraud rate in {window}", count / np.maximum(labelled.between(start, end), 1)

    # A compromise shows as a run of frauds: is one going on, how fresh is it, and how old?
    run_start = timeline.after(timeline.latest(2 * fraudulent < counted, end))
    in_run = frauds.between(run_start, end)
    last_fraud = timeline.value_at(time, timeline.latest(fraudulent > 0, end), end)
    run_began = timeline.value_at(time, run_start, end)
    yield "known frauds in a row", np.log1p(in_run)
    yield (
        "freshness of last known fraud",
        np.nan_to_num(1 / (1 + (time[wanted] - delay - last_fraud) / (7 * DAY))),
    )
    yield "days since run of frauds began", np.where(in_run > 0, (time[wanted] - run_began) / DAY, 0)
