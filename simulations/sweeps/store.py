"""A sweep's folder: one file for each finished run, which is what lets a sweep resume, and the table of all."""

import hashlib
import json
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from shared.errors import InputError
from shared.protocol import VERSION
from shared.reports.card import fingerprint
from shared.study.settings import Study
from shared.tables.writer import write_table
from simulations.results import check_unused
from simulations.sources import data_files

Metrics = dict[str, Any]


def run_id(study: Study) -> str:
    """Changes with whatever could change the result: the settings, the data's bytes and our version."""
    files = [_digest(file, file.stat().st_mtime_ns, file.stat().st_size) for file in data_files(study)]
    settings = study.model_dump_json(exclude={"sweep": True, "simulation": {"data", "workers"}})
    return hashlib.sha256(json.dumps([VERSION, settings, files]).encode()).hexdigest()[:16]


@cache
def _digest(file: Path, *unchanged: int) -> str:
    return fingerprint(file)["sha256"]


class Store:
    def __init__(self, out: Path) -> None:
        self._out, self._runs = out, out / "runs"

    def finished(self, ids: Collection[str]) -> dict[str, Metrics]:
        """The stored runs. A folder with other results is refused, since the table and report would replace them."""
        stored = {path.stem: path for path in self._runs.glob("*.json")}
        if not stored:
            check_unused(self._out)
        if stored.keys() - set(ids):
            raise InputError(
                f"{self._out} holds a sweep with other settings or data. Choose another --out, or remove it."
            )
        try:
            return {id_: json.loads(path.read_bytes())["metrics"] for id_, path in stored.items()}
        except (ValueError, KeyError):
            raise InputError(f"A file in {self._runs} has been altered. Remove it, and its run is repeated.") from None

    def keep(self, id_: str, study: Study, metrics: Metrics) -> None:
        self._runs.mkdir(exist_ok=True)
        record = {"study": study.model_dump(exclude={"sweep"}, exclude_none=True), "metrics": metrics}
        # Renamed into place, so that an interruption cannot leave half a run.
        partial = self._runs / f"{id_}.partial"
        partial.write_text(json.dumps(record, indent=1), encoding="utf-8")
        partial.replace(partial.with_suffix(".json"))

    def write_table(self, rows: Sequence[dict[str, Any]]) -> None:
        write_table([pd.DataFrame(rows).convert_dtypes()], self._out / "results.csv")


def table_row(metrics: Metrics) -> dict[str, Any]:
    run = metrics["run"]
    row = metrics["federated"] | {key: run[key] for key in ("rounds", "kept_round", "bytes_sent", "seconds")}
    if spent := metrics.get("privacy", {}).get("epsilon"):
        row["epsilon_spent"] = spent
    for model in ("fine_tuned", "without_signals", "alone", "pooled"):
        row |= {f"{model}_{key}": metrics[model][key] for key in ("average_precision", "roc_auc") if model in metrics}
    for name, figures in metrics.get("rivals", {}).items():
        row |= {f"{name}_{key}": figures[key] for key in ("average_precision", "roc_auc", "f1")}
    return row
