"""Why DF-FraudNet suspects a firm: overall, in its image of ratios, in its wording, and year by year."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from shared.detectors.attribution import activation_map, contributions, shapley_values
from shared.detectors.df_fraudnet.network import DFFraudNet, ImageEncoder, this_year
from shared.detectors.explanation import Attribution, Explanation
from shared.detectors.interface import Batch, as_batch
from shared.sums.release import Arrays

if TYPE_CHECKING:
    from shared.detectors.df_fraudnet.detector import Detector
    from shared.model import Model


def explain(detector: "Detector", model: "Model", samples: Arrays) -> Explanation:
    network, facts, inputs = model.network, model.facts, as_batch(detector.encode(samples, model.facts))
    assert isinstance(network, DFFraudNet)
    names = {name: own.tolist() for name, own in detector.as_inputs(detector.encoding.names(facts), facts, "").items()}  # type: ignore[arg-type]
    values, shares = detector.encoding.shown_values(samples, facts), contributions(model, inputs, list(names))
    over_years = np.hstack([share.sum(axis=1) if share.ndim == 3 else share for share in shares.values()])
    reasons = Attribution.summed([name for own in names.values() for name in own], over_years, values)

    views, curves = {}, {}
    for key, encoder in network.acute.items():
        if key.startswith("financial") and isinstance(encoder, ImageEncoder):
            pixels = [name for modality in key.split("+") for name in names[modality]]
            heat = activation_map(network, encoder.activation, inputs, encoder.side)
            views["activation"] = Attribution(pixels + [""] * (heat.shape[1] - len(pixels)), heat, values, encoder.side)
    with torch.no_grad():
        if "wording" in network.acute and "action" in network.heads:
            views["wording"] = Attribution(names["wording"], _wording_values(network, detector, inputs), values)
        if "motive" in network.heads:
            curves = _trajectory(network, model, inputs)
        constants = {"motive_weight": network.motive_weight.item()} if len(network.heads) == 2 else {}
    return Explanation(reasons, views, curves, "Year of the window", constants)


def _wording_values(network: DFFraudNet, detector: "Detector", inputs: Batch) -> np.ndarray:
    """Shapley values for the action logit, with the firm's other features as they are."""
    now, place = this_year(inputs, detector.widths), list(network.acute).index("wording")
    snapshots = network.snapshots(now)
    sizes = [snapshot.shape[1] for snapshot in snapshots]

    def action(wording: Tensor, context: Tensor) -> Tensor:
        parts = list(context.split(sizes, dim=1))
        parts[place] = network.acute["wording"](wording)
        return network.heads["action"](torch.cat(parts, dim=1))[:, 0]

    values = shapley_values(action, now["wording"], torch.cat(snapshots, dim=1))
    if "action" not in network.shortcuts:
        return values
    features = torch.cat(list(now.values()), dim=1)
    terms = network.shortcuts["action"](features) - network.shortcuts["action"](0 * features)
    return values + terms.split(list(detector.widths.values()), dim=1)[list(now).index("wording")].numpy()


def _trajectory(network: DFFraudNet, model: "Model", inputs: Batch) -> Arrays:
    """The motive that the hidden state stands for after each year, and how far that year moved the state."""
    states = torch.cat(network.states(inputs), dim=2)
    logits = network.heads["motive"](states)[..., 0]
    if "motive" in network.shortcuts:
        logits += network.running_terms(inputs)
    moved = states.diff(dim=1, prepend=torch.zeros_like(states[:, :1])).norm(dim=2)
    curves = {"motive_by_year": model.calibrated(logits), "state_change_by_year": moved}
    return {name: torch.where(inputs["reported"] > 0, curve, torch.nan).numpy() for name, curve in curves.items()}
