"""What the coordinator holds after a run: the model, and consortium-wide figures only."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import safetensors.numpy

from shared.model import Model
from shared.storage import write_atomically
from shared.sums.figures import Figures
from shared.sums.scores import RiskHistogram


@dataclass(frozen=True)
class Outcome:
    model: Model
    figures: Figures
    """Quality on the members' test rows."""
    run: dict[str, Any]
    """How the run went: rounds, traffic, absences, row counts and the learning curve."""
    test: RiskHistogram

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.model.save(folder / "model")
        write_atomically(folder / "histograms.safetensors", safetensors.numpy.save({"test": self.test.counts}))
        write_atomically(folder / "outcome.json", json.dumps({"figures": self.figures, "run": self.run}))

    @classmethod
    def load(cls, folder: Path) -> Self:
        test = RiskHistogram(safetensors.numpy.load_file(folder / "histograms.safetensors")["test"])
        stored = json.loads((folder / "outcome.json").read_text(encoding="utf-8"))
        return cls(Model.load(folder / "model"), stored["figures"], stored["run"], test)
