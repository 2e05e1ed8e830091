"""Timing a whole command, and watching the memory of all its processes."""

import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psutil


@dataclass(frozen=True)
class Measured:
    seconds: float
    megabytes: float
    """The peak of the process tree's summed proportional set size, sampled twice a second."""
    output: str


def measure(command: Sequence[object], **options: Any) -> Measured:
    with tempfile.TemporaryFile("w+") as output:
        started, peak = time.monotonic(), 0
        process = psutil.Popen(list(map(str, command)), stdout=output, stderr=subprocess.STDOUT, **options)
        while True:
            try:
                status = process.wait(0.5)
                break
            except psutil.TimeoutExpired:
                with suppress(psutil.Error):
                    peak = max(peak, sum(each.memory_full_info().pss for each in [process, *process.children(True)]))
        seconds = time.monotonic() - started
        output.seek(0)
        if status:
            raise SystemExit(f"{command} failed:\n{output.read()[-3_000:]}")
        return Measured(seconds, peak / 1e6, output.read())


def flags(settings: dict[str, Any]) -> list[str]:
    """A study's settings as `--set` options."""
    return [f"--set={key}={','.join(value) if isinstance(value, list) else value}" for key, value in settings.items()]
