"""From a study to a resolved study and its banks."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from client.institution import Institution
from shared.detectors.weights import pick_device
from shared.errors import InputError, suggestion
from shared.privacy.rules import consortium_objection
from shared.progress import Progress
from shared.study.files import override
from shared.study.settings import DEFAULT_BANKS, Study
from simulations import partitions
from simulations.resolving import note_source, resolve, resolve_sizes, training_frauds
from simulations.sources import Source, partition_column, read_source, source_key


@dataclass(frozen=True)
class Consortium:
    study: Study
    """With everything that the data decided written out, so that it repeats the run."""
    banks: list[Institution]


@dataclass(frozen=True, eq=False)
class Deal:
    """Which bank holds each row. It is small beside the banks themselves, so a sweep can keep many."""

    table: pd.DataFrame
    bank: np.ndarray
    names: list[str]
    settings: dict[str, Any]
    frauds: int
    """In the training period."""

    def resolved(self, study: Study) -> Study:
        settings = study.simulation
        if settings.faulty_banks > len(self.names):
            raise InputError(f"There are {len(self.names)} banks, so {settings.faulty_banks} cannot be faulty.")
        if (name := study.split.held_out) and name not in self.names:
            raise InputError(f"There is no bank {name!r} to hold out. {suggestion(name, self.names)}")
        if settings.faulty_banks and study.privacy.epsilon:
            raise InputError("Faulty banks are not simulated in private runs. Leave out --epsilon or faulty-banks.")
        if reason := consortium_objection(study, len(self.names)):
            raise InputError(reason)
        # Whoever simulates drop-outs wants to see their effect, not a lost quorum.
        patient = settings.dropout and "quorum" not in study.strategy.model_fields_set
        gpu, stated = pick_device(study.training.device).type == "cuda", study.detector.model_fields_set
        sizes = {} if study.privacy.epsilon else study.detector.sized(self.frauds, gpu=gpu)
        sizes = {key: value for key, value in sizes.items() if key.rpartition(".")[2].replace("-", "_") not in stated}
        return override(study, self.settings | sizes | ({"quorum": 0} if patient else {}))

    def banks(self) -> list[Institution]:
        rows = _rows_by_bank(self.bank, len(self.names))
        return [Institution(name, _own_rows(self.table, own)) for name, own in zip(self.names, rows, strict=True)]


class Dealer:
    """Reads each source once, and deals it once for each seed and partition."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._sources: dict[str, Source] = {}
        self._deals: dict[str, Deal] = {}

    def deal(self, study: Study) -> Deal:
        origin, settings = source_key(study), study.simulation
        dealing = (settings.banks, settings.partition, settings.alpha, settings.whole_entities)
        key = repr(
            (
                origin,
                study.seed,
                study.split,
                study.signals,
                study.features.windows,
                dealing,
                study.privacy.epsilon is None,
            )
        )
        if origin not in self._sources:
            source = self._sources[origin] = read_source(study)
            note_source(source.table, override(study, source.settings), self._progress)
        if key not in self._deals:
            self._deals[key] = self._deal(self._sources[origin], study)
        return self._deals[key]

    def _deal(self, source: Source, study: Study) -> Deal:
        study = resolve(source.table, override(study, source.settings), self._progress)
        if source.owners is not None:
            what = f"Column {name!r}" if (name := partition_column(study)) else "The folder"
            bank, names = partitions.by_owner(source.owners, what, study.simulation.banks)
        else:
            names = partitions.bank_names(study.simulation.banks or DEFAULT_BANKS)
            bank = partitions.deal(source.table, study, len(names))
        study = resolve_sizes(source.table, study, dict(zip(names, _rows_by_bank(bank, len(names)), strict=True)))
        decided = {
            f"{table}.{key}": value for table in ("data", "split", "signals") for key, value in getattr(study, table)
        }
        decided |= {"banks": len(names), "partition": study.simulation.partition or "iid"}
        return Deal(
            source.table, bank.astype(np.int16), names, source.settings | decided, training_frauds(source.table, study)
        )


def build_consortium(study: Study, progress: Progress) -> Consortium:
    progress.step("Reading", 0, 1)
    deal = Dealer(progress).deal(study)
    consortium = Consortium(deal.resolved(study), deal.banks())
    pa.default_memory_pool().release_unused()  # the raw file, which Arrow would otherwise keep
    progress.step("Reading", 1, 1)
    return consortium


def _rows_by_bank(bank: np.ndarray, banks: int) -> list[np.ndarray]:
    order = np.argsort(bank, kind="stable")
    return np.split(order, np.searchsorted(bank[order], np.arange(1, banks)))


def _own_rows(table: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    own = table.take(rows)  # its index still has each row's number in the file, for messages
    for name in own.select_dtypes("category"):  # else each bank would hold every bank's identifiers
        own[name] = own[name].cat.remove_unused_categories()
    return own
