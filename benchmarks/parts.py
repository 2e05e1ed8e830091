"""The command line of a benchmark made of parts."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path


def run_parts(description: str | None, *parts: Callable[[Path, Path], None]) -> None:
    """Each part gets the data folder and a scratch folder."""
    named = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=named, default=list(named))
    arguments = parser.parse_args()
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as scratch:
            named[name](arguments.folder, Path(scratch))
