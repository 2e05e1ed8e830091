"""A privacy audit in one run, after Steinke, Nasr and Jagielski (2023).

Each planted canary is trained on or not by the toss of a coin. An attacker who holds the model guesses
the tosses, and epsilon limits how often such guesses can be right.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import logit
from scipy.stats import beta

from shared.progress import Progress
from shared.study.files import load_study
from simulations.consortium import build_consortium
from simulations.trial import federate

_CANARIES, _FEATURES, _ROWS, _GUESSES = 400, 300, 6_000, 100


def audit(scratch: Path, *, confidence: float = 0.95) -> float:
    """A lower bound on the epsilon of a whole private run, which claims 1. It leaves out delta's tiny part."""
    rng = np.random.default_rng(0)
    # Canaries are frauds made of noise: a model can know them only by having seen them.
    table = pd.DataFrame(rng.normal(size=(_ROWS, _FEATURES)), columns=[f"x{index}" for index in range(_FEATURES)])
    table = table.assign(fraud=(table.index < _CANARIES).astype(int), day=np.where(table.index < _ROWS - 100, 0, 2))
    table.loc[_ROWS - 200 : _ROWS - 101, "day"] = 1
    included = rng.random(_CANARIES) < 0.5
    table.drop(index=np.flatnonzero(~included)).to_parquet(scratch / "canaries.parquet")

    settings = {
        "data": scratch / "canaries.parquet",
        "label": "fraud",
        "time": "day",
        "validate-from": 1,
        "test-from": 2,
    }
    study = load_study(None, settings | {"epsilon": 1, "banks": 1, "rounds": 30})
    model = federate(build_consortium(study, Progress()), Progress()).outcome.model
    ranked = included[np.argsort(model.score(table[:_CANARIES])["score"].to_numpy())]
    right = int(ranked[-_GUESSES // 2 :].sum() + (~ranked[: _GUESSES // 2]).sum())
    return max(0.0, float(logit(beta.ppf(1 - confidence, right, _GUESSES - right + 1))))
