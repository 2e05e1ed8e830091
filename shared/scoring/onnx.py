"""A model as one ONNX graph: its encoding, its network, its calibration and its threshold."""

import io
import json
import warnings
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from shared.errors import InputError
from shared.features.pretrained import optional
from shared.signals.features import with_signals
from shared.sums.release import Arrays
from shared.sums.scores import FINE_BINS, risk_at

if TYPE_CHECKING:
    from shared.model import Model


class _Whole(nn.Module):
    def __init__(self, model: "Model", empty: Arrays) -> None:
        super().__init__()
        self.network, self._model, self._empty = model.network, model, empty

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        model, line = self._model, self._model.calibration
        batch = dict(zip(model.detector.graph_inputs, inputs, strict=True))
        batch |= {
            name: inputs[0].new_zeros(inputs[0].shape[0], *array.shape[1:]) for name, array in self._empty.items()
        }
        risk = model.detector.risk(self.network, model.detector.encoded(batch, model.facts), model.facts).double()
        return torch.sigmoid(line.slope * risk + line.intercept), risk >= float(risk_at(line.cut, FINE_BINS))


def as_onnx(model: "Model") -> bytes:
    detector, contract = model.detector, model.study.data
    if not (columns := detector.graph_inputs):
        raise InputError(
            f"The {model.study.detector.name} detector scores sequences and not single rows, so it has no ONNX form."
        )
    onnx = optional("onnx", "onnx")
    blank = {name: np.arange(2.0) * 1e8 for name in contract.columns} | dict.fromkeys(contract.text, ("", ""))
    table = pd.DataFrame(blank | {name: pd.Categorical(["a", "b"]) for name in contract.coded})
    samples = detector.samples(with_signals(table, None, model.study), past=np.ones(2, bool), wanted=np.arange(2))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the facts become constants, as they should
        torch.onnx.export(
            _Whole(model, {name: array for name, array in samples.items() if not array.size}).eval(),
            tuple(torch.tensor(samples[name]) for name in columns),
            packed := io.BytesIO(),  # type: ignore[arg-type]
            input_names=list(columns),
            output_names=["score", "alert"],
            dynamic_axes={name: {0: "rows"} for name in (*columns, "score", "alert")},
            opset_version=18,
            dynamo=False,
        )
    graph = onnx.load_from_string(packed.getvalue())
    onnx.helper.set_model_props(graph, {"columns": json.dumps(columns), "threshold": repr(model.threshold)})
    return graph.SerializeToString()
