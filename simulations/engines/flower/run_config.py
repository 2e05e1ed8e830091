"""Flower's `--run-config` as a study."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shared.errors import InputError
from shared.study.files import load_study, parse_assignments
from shared.study.settings import Study
from simulations.studies import find_study


def project_folder() -> Path:
    """Where relative paths start.

    A run inherits the working folder of the SuperLink, which an earlier run may have started elsewhere.
    """
    checkout = Path(__file__).parents[3]
    return checkout if (checkout / "pyproject.toml").exists() else Path.cwd()


def study_of(run_config: Mapping[str, Any]) -> Study:
    """Flower makes each key declare a default. Ours is "", which leaves the study's own value."""
    given = {key: str(value) for key, value in run_config.items() if value != "" and key != "out"}
    name = given.pop("study", None)
    try:
        assignments = shlex.split(given.pop("set", ""))
    except ValueError:
        raise InputError("A quote in `set` is not closed. Write it as set='alpha=0.1 rows=20000'.") from None
    overrides = given | parse_assignments(assignments)
    for key in overrides.keys() & {"data", "simulation.data"}:
        overrides[key] = str(Path(overrides[key]).expanduser())
    path = find_study(name) if name else None
    return load_study(path, overrides | {"engine": "flower"})


def out_of(run_config: Mapping[str, Any]) -> Path | None:
    out = str(run_config.get("out", ""))
    return Path(out).expanduser().absolute() if out else None


def banks_follow_data(study: Study) -> bool:
    """Whether the number of banks is known only once the rows have been read."""
    settings = study.simulation
    by_file = (
        settings.partition in (None, "files")
        and bool(settings.data)
        and (project_folder() / str(settings.data)).is_dir()
    )
    return settings.banks is None and (by_file or (settings.partition or "").startswith("column:"))
