"""The riskiest test rows, with the model's reasons. Only a report that stays with the rows may have this."""

import numpy as np

from shared.detectors.explanation import Attribution
from shared.model import Model
from shared.reports import charts
from shared.reports.page import Section
from shared.sums.release import Arrays

_NAMED, _CURVES = 8, 5


def explained_sections(model: Model, names: list[str], samples: Arrays) -> list[Section]:
    if not names:
        return []
    scores, explanation = model.scores(samples), model.explain(samples)
    shown = [name for name in scores if scores[name].dtype.kind == "f"]
    table = [["Row", "Fraud", *(name.replace("_", " ").capitalize() for name in shown), "Reasons"]]
    for index, reasons in enumerate(explanation.reasons.strongest()):
        figures = (f"{scores[name][index]:.3g}" for name in shown)
        known = {0: "no", 1: "yes"}.get(samples["label"][index], "") if model.study.data.label else ""
        table.append([names[index], known, *figures, "; ".join(filter(None, reasons))])

    drawn = [
        _picture(title, view, names[0])
        for title, view in ({"reasons": explanation.reasons} | dict(explanation.views)).items()
    ]
    for title, curves in explanation.curves.items():
        series = {
            name: (range(1, curves.shape[1] + 1), curve.tolist())
            for name, curve in zip(names[:_CURVES], curves, strict=False)
        }
        y = title.replace("_", " ").capitalize()
        drawn.append(charts.lines(f"{y}, for the riskiest rows.", series, x=explanation.step, y=y, whole_x=True))
    learned = " ".join(
        f"The learned {name.replace('_', ' ')} is {value:.3f}." for name, value in explanation.constants.items()
    )
    return [Section("The riskiest test rows, and why", learned, drawn, table)]


def _picture(title: str, view: Attribution, name: str) -> charts.Chart:
    weights = view.weights[0]
    top = [index for index in np.argsort(-np.abs(weights), kind="stable") if view.names[index]][:_NAMED]
    if view.side:
        caption = f"Where the network looks in the image of {name} (Grad-CAM)."
        return charts.heat_map(caption, weights.reshape(view.side, -1), {index: view.names[index] for index in top})
    caption = f"What moves the risk of {name} most: {title}."
    return charts.bars(
        caption, {view.names[index]: weights[index] for index in top}, x="Effect on the risk", whole=False
    )
