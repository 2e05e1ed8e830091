"""The append-only record of everything that left an institution. It holds shapes and sizes, never values."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from shared.errors import InputError

LOG_FORMAT = 1
LOG, LEDGER = "releases.jsonl", "ledger.sqlite"
"""The names of an institution's two records, in its folder."""


class ReleaseLog:
    def __init__(self, path: Path) -> None:
        self._path = path

    def append(self, **entry: Any) -> None:
        line = json.dumps({"format": LOG_FORMAT, "time": datetime.now(UTC).isoformat(timespec="seconds"), **entry})
        # One write, which starts a new line, so that an entry cut short by a crash cannot swallow the next.
        with self._path.open("ab", buffering=0) as file:
            file.write(b"\n" + line.encode())

    def entries(self) -> Iterator[dict[str, Any] | None]:
        """Oldest first. None stands for a line that is damaged."""
        try:
            lines = self._path.read_bytes().split(b"\n")
        except OSError as error:
            raise InputError(f"Cannot read {self._path}: {error.strerror}. Give an institution's folder.") from None
        for line in filter(None, lines):
            try:
                entry = json.loads(line)
                stated = entry["format"]
            except (ValueError, KeyError, TypeError):
                yield None
                continue
            if stated != LOG_FORMAT:
                raise InputError(f"{self._path} has entries of format {stated}. Upgrade fedfraud.")
            yield entry
