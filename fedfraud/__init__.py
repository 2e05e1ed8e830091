"""Train fraud detectors across institutions without sharing rows.

Importing this package is quick: torch and Flower load only when they are needed.
"""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from shared.errors import FedfraudError, InputError, RunError

if TYPE_CHECKING:
    from shared.model import Model

__all__ = ["FedfraudError", "InputError", "RunError", "load"]


def load(path: str | os.PathLike[str], *, signals: str | os.PathLike[str] | None = None) -> "Model":
    """The model in a bundle folder, or in a run's `model/`. Call its `score` with a data frame or a file.

    A model that reads consortium signals looks for them beside itself, or in the folder `signals`.
    """
    from shared.model import Model

    return Model.load(Path(path).expanduser(), Path(signals).expanduser() if signals else None)
