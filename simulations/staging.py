"""Each bank's rows as a file, for engines whose nodes run in other processes."""

import json
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from client.institution import Institution
from client.site import Site
from shared.study.files import load_study, write_study
from shared.study.settings import Study
from simulations.faults import as_simulated


def stage_banks(study: Study, banks: Sequence[Institution], folder: Path) -> None:
    for index, bank in enumerate(banks):
        bank.table.to_parquet(folder / f"{index}.parquet", compression=None)
    sites = {bank.name: bank.site and str(bank.site.folder) for bank in banks}
    (folder / "banks.json").write_text(json.dumps(sites), encoding="utf-8")
    write_study(study, folder / "study.toml")


def staged_bank(folder: Path, index: int) -> Institution:
    sites = json.loads((folder / "banks.json").read_text(encoding="utf-8"))
    name, site = list(sites.items())[index]
    bank = Institution(name, pd.read_parquet(folder / f"{index}.parquet"), site and Site(Path(site)))
    return as_simulated(bank, load_study(folder / "study.toml"), list(sites))
