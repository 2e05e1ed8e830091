"""A run's checkpoints: each step's sum, written whole before the next step is asked.

Everything that the coordinator does follows from the sums. So a resumed run goes through them again, and arrives at
the same weights, momentum and best round without asking anyone.
"""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import safetensors
import safetensors.numpy

from shared.errors import InputError
from shared.plan import TRAIN
from shared.storage import write_atomically
from shared.sums.release import Arrays, Release

CHECKPOINT_FORMAT = 1


@dataclass(frozen=True)
class Sum:
    arrays: Arrays
    members: frozenset[str]
    """Whose answers are in it."""
    singles: list[Arrays]
    """Each member's own answer, in name order. Kept only for a robust strategy."""


@dataclass
class Tally:
    """What a run has cost, and who missed how many steps."""

    absences: dict[str, int]
    bytes_sent: int = 0
    bytes_received: int = 0


class Checkpoints:
    """Those of a simulation, which keeps none."""

    attempt = 0
    """How often the run has been resumed."""

    def __init__(self) -> None:
        self.tally = Tally({})
        self.cohorts: dict[str, list[str]] = {}
        """Whose answers each repeatable question was first summed over. Members unmask it for no others."""

    def fix_cohort(self, question: str, members: list[str]) -> None:
        self.cohorts[question] = members

    def step(self, release: Release, ask: Callable[[], Sum], *, once: bool) -> Sum:
        """The next step's sum. A question that may be put only `once` has no answers if it was interrupted."""
        return ask()


class StoredCheckpoints(Checkpoints):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder, self._steps = folder, 0
        self._nonces: dict[str, bytes] = {}

    def begin(self, nonces: dict[str, bytes]) -> None:
        """Each member's nonce names the masked session, which a resumed run carries on."""
        self.discard()
        self._folder.mkdir()
        self._nonces = nonces
        self._write_start()

    def resume(self) -> dict[str, bytes] | None:
        """The nonces that the run began with, or None if it has not begun."""
        if not (path := self._folder / "start.json").exists():
            return None
        try:
            start = json.loads(path.read_bytes())
            if start["format"] != CHECKPOINT_FORMAT:
                raise InputError(f"The checkpoints in {self._folder} have format {start['format']}. Upgrade fedfraud.")
            self.attempt, self.cohorts = start["attempt"] + 1, start["cohorts"]
            self._nonces = {name: bytes.fromhex(nonce) for name, nonce in start["nonces"].items()}
        except (ValueError, KeyError, TypeError):
            raise self._damaged(path) from None
        self._write_start()
        return self._nonces

    def fix_cohort(self, question: str, members: list[str]) -> None:
        super().fix_cohort(question, members)
        self._write_start()

    @property
    def finished_steps(self) -> int:
        return len(list(self._folder.glob("*.safetensors")))

    @property
    def interrupted_profiling(self) -> bool:
        """Whether a question that training depends on was put, may not be put again, and has no sum."""
        unanswered = [path for path in self._folder.glob("*.asked") if not path.with_suffix(".safetensors").exists()]
        return bool(unanswered) and not any(self._folder.glob(f"*-{TRAIN}.asked"))

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def step(self, release: Release, ask: Callable[[], Sum], *, once: bool) -> Sum:
        self._steps += 1
        path = self._folder / f"{self._steps:06}-{release.name}.safetensors"
        if path.exists():
            return self._read(path, release)
        if once:
            if (asked := path.with_suffix(".asked")).exists():
                return Sum(release.total([]), frozenset(), [])
            write_atomically(asked, b"")
        total = ask()
        groups = enumerate([total.arrays, *total.singles])
        arrays = {f"{number}/{name}": array for number, group in groups for name, array in group.items()}
        about = {"members": json.dumps(sorted(total.members)), "tally": json.dumps(vars(self.tally))}
        write_atomically(path, safetensors.numpy.save(arrays, about))
        return total

    def _read(self, path: Path, release: Release) -> Sum:
        groups: dict[int, Arrays] = {}
        try:
            with safetensors.safe_open(path, "numpy") as file:
                about = file.metadata()
                for key in file.offset_keys():
                    number, _, name = key.partition("/")
                    shape = release.arrays[name].shape
                    groups.setdefault(int(number), {})[name] = file.get_tensor(key).reshape(shape)
            self.tally = Tally(**json.loads(about["tally"]))
            total, *singles = (groups[number] for number in sorted(groups))
        except (safetensors.SafetensorError, ValueError, KeyError, TypeError):
            raise self._damaged(path) from None
        return Sum(total, frozenset(json.loads(about["members"])), singles)

    def _write_start(self) -> None:
        start = {"format": CHECKPOINT_FORMAT, "attempt": self.attempt, "nonces": self._nonces, "cohorts": self.cohorts}
        write_atomically(self._folder / "start.json", json.dumps(start, default=bytes.hex))

    @staticmethod
    def _damaged(path: Path) -> InputError:
        return InputError(f"The checkpoint {path} is damaged. Restore it from a backup, or start again with --new.")
