"""Where results go. Finished ones are never overwritten."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path

from shared.errors import InputError

_RESULTS = ("model", "banks", "signals", "metrics.json", "report.html", "study.toml", "results.csv")


def bank_folder(number: int, name: str) -> str:
    """A bank's name is users' text, and must not steer a path."""
    return f"{number}-{re.sub(r'[^A-Za-z0-9-]+', '_', name)[:60]}"


def fresh_folder(parent: Path) -> Path:
    stamp = f"{datetime.now():%Y-%m-%d_%H-%M-%S}"
    names = (stamp if number == 1 else f"{stamp}_{number}" for number in count(1))
    return next(parent / name for name in names if not (parent / name).exists())


def check_unused(out: Path, *, ours: str = "") -> None:
    if taken := [name for name in _RESULTS if name != ours and (out / name).exists()]:
        raise InputError(
            f"{out} already holds {taken[0]}, which would be overwritten. Choose another --out, or remove it."
        )


@contextmanager
def results_folder(out: Path) -> Iterator[None]:
    """Made before the work, so that a bad path fails at once. Work that fails leaves no empty folder."""
    new = not out.exists()
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise InputError(f"Cannot write in the folder {out}: {error.strerror}. Choose another --out.") from None
    try:
        yield
    finally:
        if new and not any(out.iterdir()):
            out.rmdir()
