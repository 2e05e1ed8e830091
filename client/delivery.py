"""Taking in a finished run's model. It comes as plain arrays, and the bundle is made here."""

import json

import numpy as np

from client.site import SYNTHESIS, Site
from shared.detectors.weights import get_weights, initial_network, set_weights
from shared.model import Model
from shared.protocol import Refusal, RefusedError, Request, unpack_facts
from shared.storage import write_atomically
from shared.sums.calibration import Calibration

CONSORTIUM_FIGURES = "consortium.json"


def keep_model(request: Request, site: Site, run: int) -> None:
    """A run has one model. Nothing here reads a row, so taking a model tells the coordinator nothing."""
    folder, said = site.run_folder(run), request.options
    assert request.weights is not None
    if (folder / "model" / "model.json").exists():
        if not np.array_equal(get_weights(Model.load(folder).network), request.weights):
            raise RefusedError(Refusal.UNKNOWN_REQUEST)
        return
    calibration = Calibration(float(said["slope"]), float(said["intercept"]), int(said["cut"]))
    if not np.isfinite(np.append(request.weights, [calibration.slope, calibration.intercept])).all():
        raise RefusedError(Refusal.UNKNOWN_REQUEST)
    detector = request.plan.detector
    network = set_weights(initial_network(detector), request.weights)
    figures = {name: value for name, value in json.loads(said["figures"]).items() if isinstance(value, int | float)}
    folder.mkdir(parents=True, exist_ok=True)
    if detector.study.training.synthesises and (made := site.folder / SYNTHESIS).exists():
        write_atomically(folder / SYNTHESIS, made.read_bytes(), private=True)
    write_atomically(folder / CONSORTIUM_FIGURES, json.dumps(figures, indent=2))
    Model(detector, network, unpack_facts(request.facts), calibration, site.mapping).save(folder / "model")
