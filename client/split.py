"""Which of an institution's rows train, validate and test."""

from enum import IntEnum

import numpy as np
import pandas as pd

from client.privacy.units import unit_draws
from shared.seeds import stream
from shared.study.settings import Study
from shared.sums.release import Arrays
from shared.tables.times import moment


class Part(IntEnum):
    UNUSED = 0
    """At most history for other rows."""
    TRAIN = 1
    VALIDATION = 2
    TEST = 3


PARTS = (Part.TRAIN, Part.VALIDATION, Part.TEST)

Samples = dict[Part, Arrays]
"""For each part, the detector's samples, with each one's `label` and `row` in the table."""


def labels_of(table: pd.DataFrame, study: Study) -> np.ndarray:
    labels = table[study.data.label].to_numpy() if study.data.label else np.zeros(len(table), np.float32)
    return labels if study.detector.needs_labels else np.nan_to_num(labels)


def split_rows(table: pd.DataFrame, study: Study, member: str) -> np.ndarray:
    """Each row's `Part`. Rows with no label can shape the encoding, but never validate or test."""
    contract, split = study.data, study.split
    labels = labels_of(table, study)
    rng = stream(study.seed, "split", member)
    parts = np.full(len(table), Part.TRAIN, np.int8)

    # In a private run a hash of the unit decides, since a stratified sample depends on every other row.
    draws = None if study.privacy.epsilon is None else unit_draws(table, study)

    def sample(share: float, *, lowest: bool) -> np.ndarray:
        if draws is None:
            return _stratified(labels * study.supervised, parts == Part.TRAIN, share, rng)
        return (parts == Part.TRAIN) & (draws < share if lowest else draws >= 1 - share)

    if contract.time:
        time = table[contract.time].to_numpy()
        parts[~in_training_period(time, study)] = Part.UNUSED
        if split.test_from:
            parts[time >= moment(split.test_from, contract)] = Part.TEST
        if split.test_until:
            parts[time >= moment(split.test_until, contract)] = Part.UNUSED
    else:
        parts[sample(split.test_share, lowest=True)] = Part.TEST

    if split.held_out:
        parts[:] = Part.TEST if member == split.held_out else np.where(parts == Part.TEST, Part.UNUSED, parts)

    if contract.time and split.validate_from:
        parts[(parts == Part.TRAIN) & (time >= moment(split.validate_from, contract))] = Part.VALIDATION
    else:
        parts[sample(split.validation_share, lowest=False)] = Part.VALIDATION

    parts[np.isnan(labels) & (parts != Part.TRAIN)] = Part.UNUSED
    return parts


def learnable_labels(table: pd.DataFrame, study: Study, parts: np.ndarray) -> np.ndarray:
    """The labels, less the earlier frauds of each case that reaches the test rows: nobody knew of those yet."""
    contract = study.data
    labels = labels_of(table, study)
    if not study.supervised:
        return labels * (parts == Part.TEST)
    if not contract.case:
        return labels
    # Cases are told apart by entity, so that one entity's rows never change another's labels.
    case = table.groupby([*contract.entities[:1], contract.case], observed=True).ngroup().to_numpy()
    tested = case[(parts == Part.TEST) & (labels == 1) & (case >= 0)]
    return np.where(np.isin(case, tested) & (parts != Part.TEST) & (labels == 1), 0, labels)


def in_training_period(time: np.ndarray, study: Study) -> np.ndarray:
    """Rows inside the study's training dates whose labels are known when testing starts."""
    contract, split = study.data, study.split
    inside = np.ones(len(time), bool)
    if split.train_from:
        inside &= time >= moment(split.train_from, contract)
    if split.train_until:
        inside &= time < moment(split.train_until, contract)
    if split.test_from:
        test_from = moment(split.test_from, contract)
        inside &= (time < test_from) & (time + contract.delay_seconds <= test_from)
    return inside


def _stratified(labels: np.ndarray, among: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    chosen = []
    for label in (0, 1):
        rows = np.flatnonzero(among & (labels == label))
        # Rounding at random keeps the share right across many banks with a fraud or two each.
        chosen.append(rng.permutation(rows)[: int(len(rows) * share + rng.random())])
    return np.concatenate(chosen)
