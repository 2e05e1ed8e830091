"""A trained model, and its bundle on disk: `model.json` and `arrays.safetensors`."""

import hashlib
import json
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import safetensors.numpy
from torch import nn

from shared.detectors import build_detector
from shared.detectors.interface import Detector, as_batch
from shared.detectors.weights import initial_network, one_thread
from shared.errors import InputError
from shared.study.settings import Study
from shared.sums.calibration import Calibration
from shared.sums.release import Arrays
from shared.sums.scores import FINE_BINS, risk_at, risk_bins
from shared.tables.columns import conform

BUNDLE_FORMAT = 1
_BLOCK = 65_536  # rows encoded at a time, which bounds memory


@dataclass(frozen=True)
class Model:
    detector: Detector
    network: nn.Module
    facts: Arrays
    calibration: Calibration

    @property
    def study(self) -> Study:
        return self.detector.study

    @property
    def threshold(self) -> float:
        """A row whose score reaches this is an alert."""
        return float(self.calibration.probabilities(risk_at(self.calibration.cut, FINE_BINS)))

    def score(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Each row's `score`, a probability of fraud, and whether it is an `alert`, on the frame's index.

        The frame's earlier rows serve as history, with their labels if it has any.
        """
        table = conform(frame, self.study.data, need_label=False)
        samples = self.detector.samples(table, past=np.ones(len(table), bool), wanted=np.arange(len(table)))
        risks = self.risks(samples)
        alerts = risk_bins(risks, FINE_BINS) >= self.calibration.cut
        return pd.DataFrame({"score": self.calibration.probabilities(risks), "alert": alerts}, index=frame.index)

    @one_thread()
    def risks(self, samples: Arrays) -> np.ndarray:
        count = len(next(iter(samples.values())))
        risks = np.empty(count, np.float32)
        for start in range(0, count, _BLOCK):
            block = {name: array[start : start + _BLOCK] for name, array in samples.items()}
            inputs = as_batch(self.detector.encode(block, self.facts))
            risks[start : start + _BLOCK] = self.detector.risks(self.network, inputs, self.facts)
        return risks

    def save(self, folder: Path) -> None:
        arrays = {f"network.{name}": tensor.numpy() for name, tensor in self.network.state_dict().items()}
        arrays |= {f"facts.{name}": np.ascontiguousarray(array) for name, array in self.facts.items()}
        packed = safetensors.numpy.save(arrays)
        manifest = {
            "format": BUNDLE_FORMAT,
            "made_by": f"fedfraud {version('fedfraud')}",
            "study": json.loads(self.study.for_members()),
            "calibration": asdict(self.calibration),
        }
        manifest["sha256"] = _digest(manifest, packed)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "arrays.safetensors").write_bytes(packed)
        (folder / "model.json").write_text(json.dumps(manifest, indent=2), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        """`folder` is a bundle, or a run's folder with one in `model/`."""
        manifest, packed = _read(folder / "model" if (folder / "model").is_dir() else folder)
        arrays = safetensors.numpy.load(packed)

        def group(prefix: str) -> Arrays:
            return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}

        detector = build_detector(Study.model_validate(manifest["study"]))
        network = initial_network(detector)
        network.load_state_dict(as_batch(group("network.")))
        return cls(detector, network, group("facts."), Calibration(**manifest["calibration"]))


def _digest(manifest: dict[str, Any], packed: bytes) -> str:
    """Covers the manifest too: a changed study or threshold would give wrong scores silently."""
    content = {key: value for key, value in manifest.items() if key != "sha256"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode() + packed).hexdigest()


def _read(folder: Path) -> tuple[dict[str, Any], bytes]:
    damaged = InputError(f"The model in {folder} is cut off or altered. Copy it again from the run that made it.")
    try:
        manifest = json.loads((folder / "model.json").read_bytes())
        stated = manifest["format"]
        if stated != BUNDLE_FORMAT:
            raise InputError(
                f"The model in {folder} has format {stated}, and this release reads {BUNDLE_FORMAT}. Upgrade fedfraud."
            )
        packed = (folder / "arrays.safetensors").read_bytes()
    except OSError as error:
        raise InputError(
            f"{folder} is not a model: cannot read {Path(error.filename).name}. Give the model folder of a run."
        ) from None
    except (ValueError, KeyError, TypeError):
        raise damaged from None
    if manifest.get("sha256") != _digest(manifest, packed):
        raise damaged
    return manifest, packed
