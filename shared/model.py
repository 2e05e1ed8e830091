"""A trained model, and its bundle on disk: `model.json` and `arrays.safetensors`."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass, replace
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
from shared.detectors.interface import UNREADABLE, Detector, as_batch, chunks
from shared.detectors.weights import in_threads, initial_network
from shared.errors import InputError
from shared.features.blocks import blocks
from shared.progress import Progress, WarnedProgress
from shared.scoring.batch import Block, block_of, scored
from shared.scoring.reading import Reading
from shared.signals.periods import SIGNALS, Periods
from shared.signals.table import FOLDER, SignalTable
from shared.storage import write_atomically
from shared.study.settings import Study
from shared.sums.calibration import Calibration
from shared.sums.release import Arrays
from shared.sums.scores import FINE_BINS, risk_at, risk_bins
from shared.tables.mapping import ColumnMapping
from shared.tables.times import spell

Rows: TypeAlias = pd.DataFrame | str | os.PathLike[str]

BUNDLE_FORMAT = 1
FALLBACK = "without-signals"
_NO_TABLE = "No table of signals was found for this model, so scores come from this institution's own history."
_BLOCK = 2_048  # rows encoded at a time, which bounds memory


@dataclass(frozen=True)
class Model:
    detector: Detector
    network: nn.Module
    facts: Arrays
    calibration: Calibration
    mapping: ColumnMapping | None = None
    """A member's copy scores that member's own export."""
    fallback: "Model | None" = None
    """For a model that reads signals: the same one trained without them."""
    signals: Path | None = None
    """The folder in which its table is looked for."""

    @property
    def study(self) -> Study:
        return self.detector.study

    @property
    def threshold(self) -> float:
        """A row whose score reaches this is an alert."""
        return float(self.calibration.probabilities(risk_at(self.calibration.cut, FINE_BINS)))

    def score(
        self,
        rows: Rows,
        /,
        *,
        explain: bool = False,
        alert_budget: float | None = None,
        until: float | None = None,
        **spelling: Any,
    ) -> pd.DataFrame:
        """Each row's `score`, a probability of fraud, and whether it is an `alert`, on the frame's index.

        `rows` is a frame, or the path of a file. Its earlier rows serve as history, with their labels if the
        model has a label delay. `explain` adds reasons. An `alert_budget`, a share or a number of rows, takes
        the place of the threshold. `until` scores only the start of each video: so many seconds, or below 1 that
        share. Where the rows do not show how they are spelt, say it with `encoding`,
        `sheet`, `decimal`, `day_first`, `fraud_labels`, `normal_labels` or `unlabelled`.
        """
        model = self.in_use(WarnedProgress())
        index, block = model._read(rows, spelling)
        [scores] = scored(model, lambda: [block], WarnedProgress(), explain=explain, budget=alert_budget, until=until)
        return scores.set_axis(index)

    def onnx_inputs(self, rows: Rows, /, **spelling: Any) -> Arrays:
        """What the exported graph takes for these rows: raw values, history, and categories' hashes."""
        _, (_, _, samples) = self._read(rows, spelling)
        return {name: samples[name] for name in self.detector.graph_inputs}

    def reading(self, spelling: dict[str, Any]) -> Reading:
        return Reading(self.study, self.mapping, spelling, self.signal_table)

    def signal_table(self) -> SignalTable | None:
        """The latest, since a refresh may have come while this model was loaded."""
        return SignalTable.load(self.signals, self.study) if self.signals and self.study.data.shared_entity else None

    def in_use(self, progress: Progress) -> "Model":
        """This model or, if its table is not there, its fallback."""
        if SIGNALS not in self.facts or self.signal_table():
            return self
        progress.note(_NO_TABLE)
        return replace(self.fallback or self, signals=None)

    def staleness(self, table: pd.DataFrame) -> str | None:
        """A warning, if the table of signals has gone or does not cover the latest of these conformed rows."""
        if not self.signals or not len(table):
            return None
        if not (signals := self.signal_table()):
            return _NO_TABLE
        contract, periods = self.study.data, Periods(self.study)
        latest, held = periods.number(table[contract.time].max()), signals.periods
        start, end = (spell(each * periods.seconds, contract) for each in (held.start, held.stop))
        if latest > held.stop + 1:
            return f"The table of signals is stale: it ends at {end}, and later rows see it as it was then. Refresh it."
        if latest - periods.lookback < held.start:
            return f"The table of signals starts at {start}, and these rows look further back than that."
        return None

    def _read(self, rows: Rows, spelling: dict[str, Any]) -> tuple[pd.Index, Block]:
        if not isinstance(rows, pd.DataFrame | str | os.PathLike):
            raise InputError(f"Cannot score a {type(rows).__name__}. Give a pandas DataFrame, or the path of a file.")
        reading = self.reading(spelling)
        try:
            frame = rows if isinstance(rows, pd.DataFrame) else next(reading.blocks(Path(rows).expanduser(), None))
            return frame.index, block_of(self, pd.DataFrame(index=frame.index), reading.conformed(frame))
        except InputError as error:
            if "--set" in str(error):
                error.add_note('In Python, each --set is a keyword, as in score(rows, day_first=True, decimal=",").')
            raise

    def in_own_terms(self, explanation: Explanation, table: pd.DataFrame) -> Explanation:
        """With the rows' exact values and their categories and, in a member's copy, its own names and units."""
        contract, mapping, reasons = self.study.data, self.mapping or ColumnMapping(), explanation.reasons
        values = dict(reasons.values) | {name: table[name].to_numpy() for name in contract.categorical}
        values |= {name: table[name].to_numpy() / mapping.units.get(name, 1) for name in contract.numeric}
        values = {mapping.in_our_names(name): own for name, own in values.items()}
        return replace(
            explanation, reasons=replace(reasons, names=list(map(mapping.in_our_names, reasons.names)), values=values)
        )

    def calibrated(self, risks: Tensor) -> Tensor:
        return torch.from_numpy(self.calibration.probabilities(risks.numpy()))

    def scores(self, samples: Arrays) -> pd.DataFrame:
        columns = self.outputs(samples)
        risks = columns.pop("risk")
        alerts = risk_bins(risks, FINE_BINS) >= self.calibration.cut
        scores = self.calibration.probabilities(risks)
        if UNREADABLE in samples:
            scores[samples[UNREADABLE]], alerts[samples[UNREADABLE]] = np.nan, False
        return pd.DataFrame({"score": scores, "alert": alerts} | columns)

    def risks(self, samples: Arrays) -> np.ndarray:
        return self.outputs(samples)["risk"]

    def outputs(self, samples: Arrays) -> Arrays:
        network = self.network.eval()

        @torch.inference_mode()
        def of(rows: slice) -> list[dict[str, Tensor]]:
            inputs = self.detector.encode({name: array[rows] for name, array in samples.items()}, self.facts)
            return [
                self.detector.outputs(network, batch, self)
                for batch in chunks(as_batch(inputs), self.detector.chunk_rows)
            ]

        stretches = list(blocks(len(next(iter(samples.values()))), _BLOCK))
        found = [each for block in in_threads(of, stretches) for each in block]
        return {name: torch.cat([each[name] for each in found]).numpy() for name in found[0]}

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
        if self.fallback:
            self.fallback.save(folder / FALLBACK)
        write_atomically(folder / "arrays.safetensors", packed)
        write_atomically(folder / "model.json", json.dumps(manifest, indent=2))

    @classmethod
    def load(cls, folder: Path, signals: Path | None = None) -> Self:
        """`folder` is a bundle, or a run's folder with one in `model/`. Signals are looked for beside it."""
        manifest, packed = _read(folder := folder / "model" if (folder / "model").is_dir() else folder)
        arrays = safetensors.numpy.load(packed)

        def group(prefix: str) -> Arrays:
            return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}

        detector = build_detector(Study.model_validate(manifest["study"]))
        network = initial_network(detector)
        network.load_state_dict(as_batch(group("network.")))
        mapping = ColumnMapping.model_validate(manifest["mapping"]) if "mapping" in manifest else None
        model = cls(detector, network, group("facts."), Calibration(**manifest["calibration"]), mapping)
        if SIGNALS not in model.facts:
            return model
        if signals and not SignalTable.load(signals, detector.study):
            raise InputError(
                f"{signals} holds no table and key that fit this model. Name the folder `{FOLDER}` of its run."
            )
        fallback = None if detector.study.privacy.epsilon else cls.load(folder / FALLBACK)
        return replace(model, fallback=fallback, signals=signals or folder.absolute().parent / FOLDER)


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
