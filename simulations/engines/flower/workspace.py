"""The files through which the engine and its runtime process talk."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Workspace:
    """`root` is also the ServerApp's `out`, so it chose the names `progress`, `outcome` and `failure`."""

    root: Path

    @property
    def study(self) -> Path:
        return self.root / "study.toml"

    @property
    def banks(self) -> Path:
        return self.root / "banks"

    @property
    def staged(self) -> Path:
        """Appears when `banks` is complete."""
        return self.root / "staged"

    @property
    def progress(self) -> Path:
        return self.root / "progress.jsonl"

    @property
    def outcome(self) -> Path:
        return self.root / "outcome"

    @property
    def finished(self) -> Path:
        """Appears when `outcome` is complete."""
        return self.root / "finished"

    @property
    def failure(self) -> Path:
        return self.root / "failure.txt"

    @property
    def bank_log(self) -> Path:
        """Appears if a bank fails."""
        return self.root / "banks.log"

    @property
    def log(self) -> Path:
        return self.root / "runtime.log"
