"""Where results go. Finished ones are never overwritten."""

from datetime import datetime
from itertools import count
from pathlib import Path

from shared.errors import InputError

_RESULTS = ("model", "metrics.json", "report.html", "study.toml", "results.csv")


def fresh_folder(parent: Path) -> Path:
    stamp = f"{datetime.now():%Y-%m-%d_%H-%M-%S}"
    names = (stamp if number == 1 else f"{stamp}_{number}" for number in count(1))
    return next(parent / name for name in names if not (parent / name).exists())


def check_unused(out: Path) -> None:
    if taken := [name for name in _RESULTS if (out / name).exists()]:
        raise InputError(
            f"{out} already holds {taken[0]}, which would be overwritten. Choose another --out, or remove it."
        )


def make_folder(out: Path) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {out}: {error.strerror}. Choose another --out.") from None
