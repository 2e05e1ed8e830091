"""A trained model, and its bundle on disk: `model.json` and `arrays.safetensors`."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
import safetensors.numpy
import torch
from torch import Tensor, nn

from shared.detectors import build_detector
from shared.detectors.explanation import Explanation
from shared.detectors.interface import Detector, as_batch, chunks
from shared.detectors.weights import initial_network, one_thread
from shared.errors import InputError
from shared.features.blocks import blocks
from shared.storage import write_atomically
from shared.study.contract import Contract
from shared.study.files import override
from shared.study.settings import Study
from shared.sums.calibration import Calibration
from shared.sums.release import Arrays
from shared.sums.scores import FINE_BINS, risk_at, risk_bins
from shared.tables.mapping import ColumnMapping
from shared.tables.reader import read_table

Rows: TypeAlias = pd.DataFrame | str | os.PathLike[str]

BUNDLE_FORMAT = 1
_SPELLING = ("encoding", "decimal", "day_first", "fraud_labels", "normal_labels", "unlabelled")
_BLOCK = 16_384  # rows encoded at a time, which bounds memory


@dataclass(frozen=True)
class Model:
    detector: Detector
    network: nn.Module
    facts: Arrays
    calibration: Calibration
    mapping: ColumnMapping | None = None
    """A member's copy scores that member's own export."""

    @property
    def study(self) -> Study:
        return self.detector.study

    @property
    def threshold(self) -> float:
        """A row whose score reaches this is an alert."""
        return float(self.calibration.probabilities(risk_at(self.calibration.cut, FINE_BINS)))

    def score(self, rows: Rows, /, *, explain: bool = False, **spelling: Any) -> pd.DataFrame:
        """Each row's `score`, a probability of fraud, and whether it is an `alert`, on the frame's index.

        `rows` is a frame, or the path of a file. Its earlier rows serve as history, with their labels if the
        model has a label delay. `explain` adds reasons. Where the rows do not show how they are spelt, say it
        with `encoding`, `decimal`, `day_first`, `fraud_labels`, `normal_labels` or `unlabelled`.
        """
        spelling = {key: value for key, value in spelling.items() if value is not None}
        contract = _scoring_contract(self.study, spelling)
        if self.mapping:
            stated = {key: getattr(contract, key) for key in spelling}
            contract = self.mapping.own(self.study.data).model_copy(update=stated)
        try:
            frame = _frame(rows, contract, stated="encoding" in spelling)
            table = (self.mapping or ColumnMapping()).conform(frame, contract, self.study.data, need_label=False)
        except InputError as error:
            if "--set" in str(error):
                error.add_note('In Python, each --set is a keyword, as in score(rows, day_first=True, decimal=",").')
            raise
        samples = self.detector.samples(table, past=np.ones(len(table), bool), wanted=np.arange(len(table)))
        scores = self.scores(samples)
        if explain:
            rows_ = np.flatnonzero(scores["alert"] | self.detector.explains_every_row)
            scores = scores.join(
                self.explain({name: array[rows_] for name, array in samples.items()}).table().set_axis(rows_)
            )
        return scores.set_axis(frame.index)

    def calibrated(self, risks: Tensor) -> Tensor:
        return torch.from_numpy(self.calibration.probabilities(risks.numpy()))

    def scores(self, samples: Arrays) -> pd.DataFrame:
        columns = self.outputs(samples)
        risks = columns.pop("risk")
        alerts = risk_bins(risks, FINE_BINS) >= self.calibration.cut
        return pd.DataFrame({"score": self.calibration.probabilities(risks), "alert": alerts} | columns)

    def risks(self, samples: Arrays) -> np.ndarray:
        return self.outputs(samples)["risk"]

    @one_thread()
    @torch.inference_mode()
    def outputs(self, samples: Arrays) -> Arrays:
        found, network = [], self.network.eval()
        for rows in blocks(len(next(iter(samples.values()))), _BLOCK):
            inputs = self.detector.encode({name: array[rows] for name, array in samples.items()}, self.facts)
            found += [self.detector.outputs(network, batch, self) for batch in chunks(as_batch(inputs))]
        return {name: torch.cat([each[name] for each in found]).numpy() for name in found[0]}

    @one_thread()
    def explain(self, samples: Arrays) -> Explanation:
        self.network.eval()
        return self.detector.explain(self, samples)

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
        if self.mapping:
            manifest["mapping"] = self.mapping.model_dump(mode="json", exclude_defaults=True)
        manifest["sha256"] = _digest(manifest, packed)
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / "arrays.safetensors", packed)
        write_atomically(folder / "model.json", json.dumps(manifest, indent=2))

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
        mapping = ColumnMapping.model_validate(manifest["mapping"]) if "mapping" in manifest else None
        return cls(detector, network, group("facts."), Calibration(**manifest["calibration"]), mapping)


def _scoring_contract(study: Study, spelling: dict[str, Any]) -> Contract:
    if fixed := [key for key in spelling if key not in _SPELLING]:
        raise InputError(
            f"{fixed[0]} is part of the trained model, or no setting. For scoring you can set: {', '.join(_SPELLING)}."
        )
    # The training settings live on in the remembered spelling, which yields to what these rows show.
    unset = dict.fromkeys(("decimal", "day_first") if study.data.spelling else ())
    given = {key: str(value) if isinstance(value, int | float) else value for key, value in spelling.items()}
    return override(study, unset | given).data


def _frame(rows: object, contract: Contract, *, stated: bool) -> pd.DataFrame:
    if isinstance(rows, pd.DataFrame):
        return rows
    if not isinstance(rows, str | os.PathLike):
        raise InputError(f"Cannot score a {type(rows).__name__}. Give a pandas DataFrame, or the path of a file.")
    path = Path(rows).expanduser()
    if not stated and contract.encoding != "utf-8":
        # The training data's encoding may accept any bytes, and would garble a UTF-8 file silently.
        with suppress(InputError):
            return read_table(path, contract.model_copy(update={"encoding": "utf-8"}))
    return read_table(path, contract)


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
