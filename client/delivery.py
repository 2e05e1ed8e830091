"""Taking in a finished run's model. It comes as plain arrays, and the bundle is made here."""

import json
import os

import numpy as np

from client.site import SYNTHESIS, Site
from shared.detectors.weights import get_weights, initial_network, set_weights
from shared.model import FALLBACK, Model
from shared.protocol import Refusal, RefusedError, Request, unpack_facts
from shared.storage import write_atomically
from shared.sums.calibration import Calibration

CONSORTIUM_FIGURES = "consortium.json"


def keep_model(request: Request, site: Site, run: int) -> None:
    """A run has one model. Nothing here reads a row, so taking a model tells the coordinator nothing."""
    folder, said = site.run_folder(run), request.options
    assert request.weights is not None
    bundle = folder / "model" / FALLBACK if said["fallback"] else folder / "model"
    if said["fallback"] and not (bundle / "model.json").exists() and (bundle.parent / "model.json").exists():
        raise RefusedError(Refusal.UNKNOWN_REQUEST)
    if (bundle / "model.json").exists():
        if not np.array_equal(get_weights(Model.load(bundle).network), request.weights):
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
    if detector.study.data.shared_entity and not (link := folder / site.signals.name).is_symlink():
        link.symlink_to(os.path.relpath(site.signals, folder))  # where scoring looks for the table
    write_atomically(folder / CONSORTIUM_FIGURES, json.dumps(figures, indent=2))
    Model(detector, network, unpack_facts(request.facts), calibration, site.mapping).save(bundle)
