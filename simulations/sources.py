"""Where a simulation's rows come from: a generator, one file, or a folder with a file for each bank."""

import tempfile
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from shared.detectors import reader_of
from shared.errors import InputError
from shared.features.pretrained import cache_folder
from shared.protocol import VERSION
from shared.study.contract import Contract
from shared.study.files import override
from shared.study.settings import DEFAULT_BANKS, Study
from shared.tables.cells import loose
from shared.tables.columns import LISTS, categories, conform, resolve_contract


@dataclass(frozen=True)
class Source:
    table: pd.DataFrame
    """Conformed to the contract in `settings`."""
    settings: dict[str, Any]
    """What reading decided, as overrides of the study."""
    owners: pd.Categorical | None
    """Each row's value of the partition column, or its file."""


def source_key(study: Study) -> str:
    """Studies with the same key have the same source."""
    settings = study.simulation
    generated = (
        None
        if settings.data
        else (
            study.detector.generator,
            settings.rows,
            _issuers(study),
            study.seed,
            settings.partition is None,
            not study.privacy.epsilon,
        )
    )
    return repr(
        (
            settings.data,
            generated,
            study.data,
            not study.privacy.epsilon,
            sorted(study.features.resources),
            partition_column(study),
            settings.partition in (None, "files"),
        )
    )


def _issuers(study: Study) -> int:
    """The generator's own banks. Under any other partition the same rows are dealt, however many banks there are."""
    settings = study.simulation
    return (settings.banks if settings.partition in (None, "column:bank") else None) or DEFAULT_BANKS


def partition_column(study: Study) -> str | None:
    kind, _, name = (study.simulation.partition or "").partition(":")
    return name if kind == "column" else None


def data_files(study: Study) -> list[Path]:
    """Whose bytes decide a run."""
    return reader_of(study).read_files(Path(study.simulation.data)) if study.simulation.data else []


def _generated_folder(study: Study, generator: ModuleType) -> Path:
    """Data that are files and not rows are written once, and kept in the cache."""
    rows, banks = study.simulation.rows or generator.ROWS, _issuers(study)
    folder = cache_folder() / f"{study.detector.generator}-{VERSION}-{rows}-{banks}-{study.seed}"
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch, suppress(OSError):  # another run may be first
            generator.write(Path(scratch, "made"), rows=rows, banks=banks, seed=study.seed)
            Path(scratch, "made").rename(folder)
    return folder


def read_source(study: Study) -> Source:
    settings, partition = study.simulation, study.simulation.partition
    path = Path(settings.data).expanduser().absolute() if settings.data else None
    if partition == "files" and not (path and path.is_dir()):
        raise InputError("The partition `files` needs a folder with a file for each bank. Give it with --data.")
    generator, reader = import_module(f"simulations.generators.{study.detector.generator}"), reader_of(study)
    if path or hasattr(generator, "write"):
        files = reader.member_files(path or _generated_folder(study, generator))
        raws = [next(reader.read_blocks(file, study.data, rows=None)) for file in files]
        decided: dict[str, Any] = {"data": path} | (
            {"partition": "files"} if path and files != [path] and not partition else {}
        )
        if found := reader.roles(raws[0]):
            stated = study.data.model_fields_set | study.simulation.model_fields_set
            decided |= {
                key: value
                for key, value in found.items()
                if key not in stated and not (key == "partition" and settings.banks and path)
            }
            used = set(map(loose, override(study, decided).data.columns))
            study = override(study, {"ignore": [name for name in raws[0] if loose(name) not in used]})
    else:
        raws = [generator.generate(rows=settings.rows or generator.ROWS, banks=_issuers(study), seed=study.seed)]
        raws[0].attrs["source"] = "the generated data (give your own with --data FILE)"
        ignore = tuple(dict.fromkeys((*generator.ROLES["ignore"], "bank", *study.data.ignore)))
        decided = {} if partition else {"partition": "column:bank"}
        roles, entities = generator.ROLES | study.data.model_dump(exclude_unset=True), generator.ROLES["entities"]
        if study.privacy.epsilon and not study.data.entities:  # only the protected entity may have a history
            roles["entities"] = entities[:1]
        unused = [
            name
            for name in entities
            if study.privacy.epsilon and name not in (*roles["entities"], study.data.shared_entity)
        ]
        study = override(study, roles | {"ignore": (*ignore, *unused)})
    # The model may be used from another folder.
    for key in ("text_encoder", "image_encoder", "dictionary"):
        if (name := getattr(study.features, key)) and Path(name).expanduser().exists():
            decided[f"features.{key}"] = Path(name).expanduser().absolute()
    study = override(study, decided)
    shared = study.data.shared_entity
    if shared and not study.privacy.epsilon and loose(shared) not in map(loose, study.data.entities):
        study = override(study, {"entities": (*study.data.entities, shared)})  # a member's own history of it too
    if study.data.label is None and study.detector.needs_labels:
        columns = ", ".join(map(str, raws[0].columns[:40]))
        raise InputError(
            f"Name the column that marks fraud with --label, or use --detector mf-gan. The columns: {columns}."
        )

    contract, name, owners = study.data, partition_column(study), None
    if name:
        owners = pd.api.types.union_categoricals([categories(raw, name) for raw in raws], sort_categories=True)
        if name.casefold() == (study.data.label or "").casefold():
            raise InputError("A bank for each label would hold one class only. For uneven rates use --partition label.")
        taken = (
            contract.time,
            contract.amount,
            contract.invoice,
            contract.shared_entity,
            *contract.entities,
            *contract.ignore,
        )
        if name.casefold() not in {role.casefold() for role in taken if role}:
            contract = contract.model_copy(update={"ignore": (*contract.ignore, name)})
    elif study.simulation.partition == "files":
        owners = pd.Categorical.from_codes(np.repeat(np.arange(len(raws)), [len(raw) for raw in raws]), _names(files))
    contract = _common_contract(raws, contract)
    if shared and "signal_buckets" not in study.data.model_fields_set and not study.privacy.epsilon:
        distinct = sum(len(categories(raw, shared).categories) for raw in raws)
        contract = contract.model_copy(
            update={"signal_buckets": min(max(1 << (8 * distinct).bit_length(), 1 << 12), 1 << 24)}
        )
    table = _stacked([conform(raw, contract, need_label=True) for raw in raws])
    return Source(table, decided | {f"data.{key}": value for key, value in contract.model_dump().items()}, owners)


def _names(files: list[Path]) -> list[str]:
    names = [Path(file.name.removesuffix(".gz")).stem for file in files]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{files[0].parent} holds two files for the bank {twice[0]!r}. Keep one.")
    return names


def _common_contract(raws: list[pd.DataFrame], stated: Contract) -> Contract:
    """One contract for all files. A column that is empty in some takes its kind from the others."""
    own = [resolve_contract(raw, stated) for raw in raws]
    kinds: dict[str, tuple[str, str]] = {}
    for kind in LISTS:  # codes that look like numbers in one file are still codes
        kinds |= {name.casefold(): (name, kind) for contract in reversed(own) for name in getattr(contract, kind)}
    lists = {kind: tuple(name for name, its in kinds.values() if its == kind) for kind in LISTS}
    ignore = tuple(name for name in own[0].ignore if name.casefold() not in kinds)
    return (
        resolve_contract(raws[0], own[0].model_copy(update=lists | {"ignore": ignore}), raws[1:])
        if len(raws) > 1
        else own[0]
    )


def _stacked(tables: list[pd.DataFrame]) -> pd.DataFrame:
    if len(tables) == 1:
        return tables[0]
    # Columns whose categories differ come out of a concatenation as plain text.
    return pd.concat(tables, ignore_index=True).astype(dict.fromkeys(tables[0].select_dtypes("category"), "category"))
