"""From a study and a table to a resolved study and its banks."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from client.institution import Institution
from client.split import in_training_period
from shared.errors import InputError
from shared.progress import Progress
from shared.study.contract import DAY, Contract
from shared.study.files import override
from shared.study.settings import Study
from shared.tables.columns import categories, conform, resolve_contract
from shared.tables.reader import read_table
from shared.tables.times import moment, spell
from simulations import partitions
from simulations.generators.transactions import ROLES, generate_transactions

DEFAULT_BANKS = 5
_FEW_TIMES = 20  # with fewer distinct training times, the latest ones make a poor validation set


@dataclass(frozen=True)
class Consortium:
    study: Study
    """With everything that the data decided written out, so that it repeats the run."""
    banks: list[Institution]


def build_consortium(study: Study, progress: Progress) -> Consortium:
    progress.step("Reading", 0, 1)
    study, table, column = _load(study)
    _check_labels(table, study)
    study = _resolve_split(table, study)
    study = _resolve_sizes(table, study)
    _note_assumptions(table, study, progress)

    if column is not None:
        bank, names = partitions.by_column(column, _partition_column(study) or "", study.simulation.banks)
    else:
        names = partitions.bank_names(study.simulation.banks or DEFAULT_BANKS)
        bank = partitions.deal(table, study, len(names))
    order = np.argsort(bank, kind="stable")
    rows = np.split(order, np.searchsorted(bank[order], np.arange(1, len(names))))
    banks = [Institution(name, _own_rows(table, own)) for name, own in zip(names, rows, strict=True)]
    progress.step("Reading", 1, 1)
    return Consortium(override(study, {"banks": len(banks)}), banks)


def _note_assumptions(table: pd.DataFrame, study: Study, progress: Progress) -> None:
    contract = study.data
    if not (contract.time and (contract.entities or contract.label_delay)):
        return
    if contract.label_delay is None:
        progress.note("History uses no labels. To add fraud rates, say how long labels take, as in --label-delay 7d.")
    if contract.time_kind == "number" and contract.time_unit == "second":
        days = np.ptp(table[contract.time].to_numpy()) / DAY
        progress.note(
            f"{contract.time!r} is read as seconds, and so spans {days:,.3g} days. If not, --set time-unit=UNIT."
        )


def _partition_column(study: Study) -> str | None:
    kind, _, name = (study.simulation.partition or "").partition(":")
    return name if kind == "column" else None


def _load(study: Study) -> tuple[Study, pd.DataFrame, pd.Categorical | None]:
    """The study with its contract resolved, the typed table, and the partition column if there is one."""
    settings = study.simulation
    if settings.data is None:
        stated = study.data.model_dump(exclude_unset=True)
        roles = ROLES | stated | {"ignore": tuple(dict.fromkeys((*ROLES["ignore"], "bank", *study.data.ignore)))}
        study = override(study, roles | {"partition": settings.partition or "column:bank"})
        raw = generate_transactions(rows=settings.rows, banks=settings.banks or DEFAULT_BANKS, seed=study.seed)
        raw.attrs["source"] = "the generated data (give your own with --data FILE)"
    else:
        path = Path(settings.data).expanduser().absolute()
        raw = read_table(path, study.data)
        study = override(study, {"data": path, "partition": settings.partition or "iid"})
    if study.data.label is None:
        raise InputError(
            f"Name the column that marks fraud with --label. The columns are: {', '.join(map(str, raw.columns[:40]))}."
        )

    contract, name = study.data, _partition_column(study)
    column = categories(raw, name) if name else None
    if name and name.casefold() not in {role.casefold() for role in (*contract.columns, *contract.ignore)}:
        contract = contract.model_copy(update={"ignore": (*contract.ignore, name)})
    contract = resolve_contract(raw, contract)
    return _with_contract(study, contract), conform(raw, contract, need_label=True), column


def _with_contract(study: Study, contract: Contract) -> Study:
    return override(study, {f"data.{key}": value for key, value in contract.model_dump().items()})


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
        return study
    times = np.sort(table[contract.time].to_numpy()[table[contract.label].notna()])
    span = f"The labelled rows run from {spell(times[0], contract)} to {spell(times[-1], contract)}."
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

    training = times[in_training_period(times, study)]
    if not len(training):
        delay = f", with labels {contract.label_delay} late" if contract.delay_seconds else ""
        unit = " Times are read as seconds unless you --set time-unit=day or the like." * (
            contract.time_kind == "number"
        )
        raise InputError(
            f"No row is left to train on before testing starts at {study.split.test_from}{delay}. {span}{unit}"
        )
    if split.validate_from is None and split.validation_share and len(np.unique(training)) >= _FEW_TIMES:
        validate_from = _start_of_latest(training, split.validation_share)
        assert validate_from is not None
        study = override(study, {"validate-from": spell(validate_from, contract)})
    return study


def _start_of_latest(times: np.ndarray, share: float) -> float | None:
    """The time from which about `share` of the sorted `times` lie, leaving some before it."""
    later = times[times > times[0]] if len(times) else times
    return max(times[min(int(len(times) * (1 - share)), len(times) - 1)], later[0]) if len(later) else None


def _resolve_sizes(table: pd.DataFrame, study: Study) -> Study:
    """What a consortium would agree beforehand: how many values each category has, and which numbers have gaps."""
    contract = study.data
    rows = in_training_period(table[contract.time].to_numpy(), study) if contract.time else slice(None)
    counts = {name: table[name][rows].nunique(dropna=False) for name in contract.categorical}
    # Rounded up to a power of two, since the study travels and exact counts need not.
    sizes: dict[str, Any] = {
        "distinct": {name: 1 << (count - 1).bit_length() for name, count in counts.items()} | contract.distinct
    }
    if not contract.incomplete:
        sizes["incomplete"] = [name for name in contract.numeric if table[name][rows].hasnans]
    return override(study, sizes)


def _own_rows(table: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    own = table.take(rows).reset_index(drop=True)
    for name in own.select_dtypes("category"):  # else each bank would hold every bank's identifiers
        own[name] = own[name].cat.remove_unused_categories()
    return own
