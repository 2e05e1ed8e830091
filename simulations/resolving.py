"""Filling in the settings that a real consortium would agree beforehand, from the simulated rows."""

import math
from typing import Any

import numpy as np
import pandas as pd

from client.split import Part, in_training_period, labels_of, split_rows
from shared.errors import InputError
from shared.progress import Progress
from shared.signals.periods import Periods
from shared.study.contract import DAY
from shared.study.files import override
from shared.study.settings import Study
from shared.tables.suspicions import suspicions
from shared.tables.times import moment, spell

_LISTED = 12
_FEW_TIMES = 20  # with fewer distinct training times, the latest ones make a poor validation set


def resolve(table: pd.DataFrame, study: Study, progress: Progress) -> Study:
    if study.detector.needs_labels:
        _check_labels(table, study)
    if study.privacy.epsilon and study.data.time and not (study.split.test_from and study.split.validate_from):
        progress.note(
            "The simulator chose the split's dates, and takes them as public. Real banks agree on them first."
        )
    return _resolve_signals(table, _resolve_split(table, study))


def _resolve_signals(table: pd.DataFrame, study: Study) -> Study:
    contract, stated = study.data, study.signals
    if not (contract.shared_entity and contract.time):
        return study
    periods, times = Periods(study), table[contract.time].to_numpy()
    start, stop = periods.number(times.min()), periods.number(times.max()) + 1
    if study.split.train_from:
        start = max(start, periods.number(moment(study.split.train_from, contract)) - periods.lookback)
    start_at, until = (spell(each * periods.seconds, contract) for each in (start, stop))
    return override(study, {"signals.start": stated.start or start_at, "signals.until": stated.until or until})


def note_source(table: pd.DataFrame, study: Study, progress: Progress) -> None:
    _note_columns(table, study, progress)
    _note_assumptions(table, study, progress)


def _note_columns(table: pd.DataFrame, study: Study, progress: Progress) -> None:
    """A column read as the wrong kind, or a row number taken for a feature, spoils a run without any error."""
    contract = study.data
    if study.simulation.data is None:
        return
    kinds = {
        "Numbers": contract.numeric,
        "Categories": contract.categorical,
        "Dates": contract.dates,
        "Text": contract.text,
    }
    listed = [
        f"{kind}: {', '.join(names[:_LISTED])}{f' and {len(names) - _LISTED} more' * (len(names) > _LISTED)}."
        for kind, names in kinds.items()
        if names
    ]
    progress.note(" ".join(listed) or "Only history is used.")
    for suspicion in suspicions(table, contract):
        progress.note(suspicion.text)


def _note_assumptions(table: pd.DataFrame, study: Study, progress: Progress) -> None:
    contract = study.data
    if not (contract.time and (contract.entities or contract.label_delay)):
        return
    if contract.time_kind == "number" and contract.time_unit == "second":
        days = np.ptp(table[contract.time].to_numpy()) / DAY
        progress.note(
            f"{contract.time!r} is read as seconds, and so spans {days:,.3g} days. If not, --set time-unit=UNIT."
        )


def _check_labels(table: pd.DataFrame, study: Study) -> None:
    for value, kind, setting in ((1, "frauds", "fraud-labels"), (0, "normal rows", "normal-labels")):
        if not (table[study.data.label] == value).any():
            raise InputError(
                f"Column {study.data.label!r} of {study.simulation.data} marks no {kind}, so there is nothing to "
                f"learn from. Check --label, or name their value with --set {setting}=VALUE."
            )


def _resolve_split(table: pd.DataFrame, study: Study) -> Study:
    """Turn shares into times, which every bank can then apply by itself."""
    contract, split = study.data, study.split
    if contract.time is None:
        if (
            split.train_from
            or split.train_until
            or split.validate_from
            or split.test_from
            or split.test_until
            or split.fold
        ):
            raise InputError("A split by time needs a time column. Name it with --time.")
        return study
    times = np.sort(table[contract.time].to_numpy()[~np.isnan(labels_of(table, study))])
    span = f"The labelled rows run from {spell(times[0], contract)} to {spell(times[-1], contract)}."
    if (
        split.train_from
        and split.train_until
        and moment(split.train_from, contract) >= moment(split.train_until, contract)
    ):
        raise InputError(f"--train-from {split.train_from} is not before --train-until {split.train_until}.")
    if split.test_from is None:
        start = moment(split.train_from, contract) if split.train_from else -math.inf
        test_from = _start_of_latest(times[times >= start], split.test_share)
        if test_from is None:
            raise InputError(f"Too few distinct times in {contract.time!r} to test on later rows. {span}")
        if split.train_until:
            test_from = max(test_from, moment(split.train_until, contract))
        study = override(study, {"test-from": spell(test_from, contract)})
    assert study.split.test_from is not None
    if times[-1] < moment(study.split.test_from, contract):
        raise InputError(
            f"No labelled row is as late as {study.split.test_from}, so there is nothing to test on. {span}"
        )

    if split.test_until and moment(split.test_until, contract) <= moment(study.split.test_from, contract):
        raise InputError(f"test-until, {split.test_until}, is not after the start of testing, {study.split.test_from}.")
    if split.fold and not split.test_until:
        study = _as_fold(times[in_training_period(times, study)], study)

    training = times[in_training_period(times, study)]
    if not len(training):
        delay = f", with labels {contract.label_delay} late" if contract.delay_seconds else ""
        unit = " Times are read as seconds unless you --set time-unit=day or the like." * (
            contract.time_kind == "number"
        )
        raise InputError(
            f"No row is left to train on before testing starts at {study.split.test_from}{delay}. {span}{unit}"
        )
    if split.validate_from and not training[0] < moment(split.validate_from, contract) <= training[-1]:
        period = f"{spell(training[0], contract)} to {spell(training[-1], contract)}"
        raise InputError(f"validate-from is {split.validate_from}, outside the training rows ({period}). Remove it.")
    if split.validate_from is None and split.validation_share and len(np.unique(training)) >= _FEW_TIMES:
        validate_from = _start_of_latest(training, split.validation_share)
        assert validate_from is not None
        study = override(study, {"validate-from": spell(validate_from, contract)})
    return study


def _as_fold(times: np.ndarray, study: Study) -> Study:
    """The later half of the training period is cut into stretches with about as many distinct times in each."""
    distinct, split, contract = np.unique(times), study.split, study.data
    if len(distinct) <= split.folds:
        raise InputError(f"The training period has {len(distinct)} distinct times, too few for {split.folds} folds.")
    stretches = np.array_split(distinct[min(len(distinct) // 2, len(distinct) - split.folds) :], split.folds)
    ends = [*(spell(each[0], contract) for each in stretches), split.train_until or split.test_from]
    return override(study, {"test-from": ends[split.fold - 1], "test-until": ends[split.fold]})


def training_frauds(table: pd.DataFrame, study: Study) -> int:
    fraud = labels_of(table, study) == 1
    return int(
        (fraud & in_training_period(table[study.data.time].to_numpy(), study) if study.data.time else fraud).sum()
    )


def _start_of_latest(times: np.ndarray, share: float) -> float | None:
    """The time from which about `share` of the sorted `times` lie, leaving some before it."""
    later = times[times > times[0]] if len(times) else times
    return max(times[min(int(len(times) * (1 - share)), len(times) - 1)], later[0]) if len(later) else None


def resolve_sizes(table: pd.DataFrame, study: Study, banks: dict[str, np.ndarray]) -> Study:
    """How many values each category has, and which numbers have gaps, in the rows that each bank may learn from."""
    contract = study.data
    if study.privacy.epsilon:  # these would be facts about the rows, released with no noise
        return study
    keys = table[[name for name in (contract.label, contract.time) if name]]
    rows = np.zeros(len(table), bool)
    for name, own in banks.items():
        rows[own] = np.isin(split_rows(keys.take(own), study, name), (Part.TRAIN, Part.VALIDATION))
    counts = {name: table[name][rows].nunique(dropna=False) for name in contract.categorical}
    # Rounded up to a power of two, since the study travels and exact counts need not.
    sizes: dict[str, Any] = {
        "distinct": {name: 1 << (count - 1).bit_length() for name, count in counts.items()} | contract.distinct
    }
    if not contract.incomplete:
        sizes["incomplete"] = [name for name in contract.numeric if table[name][rows].hasnans]
    return override(study, sizes)
