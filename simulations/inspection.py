"""What only a simulation can know, because it holds every bank's rows: who has what, and who gains."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from client.institution import Institution
from client.split import Part
from server.outcome import Outcome
from shared.detectors.interface import as_batch
from shared.model import Model
from shared.plan import Plan
from shared.seeds import stream
from shared.sums.figures import Figures
from shared.sums.intervals import Intervals, intervals_of_rows
from shared.sums.release import Arrays
from shared.sums.scores import RiskHistogram
from shared.tables.columns import SEGMENT
from shared.tables.times import spell
from simulations.baselines import Baseline, Pool, joined, measured
from simulations.gains import paired_gain

_EXPLAINED, _SEGMENTS = 10, 200
_PLOTTED = {0: 1_000, 1: 250}


def holdings(bank: Institution, plan: Plan) -> dict[str, Any]:
    samples = bank.samples(plan)
    seen = np.concatenate([samples[Part.TRAIN]["label"], samples[Part.VALIDATION]["label"]])
    test = samples[Part.TEST]["label"]
    return {
        "name": bank.name,
        "rows": int((~np.isnan(seen)).sum()),
        "frauds": int(np.nansum(seen)),
        "test_rows": len(test),
        "test_frauds": int(test.sum()),
    }


def own_test_risks(bank: Institution, plan: Plan, model: Model) -> np.ndarray:
    return model.risks(bank.samples(plan)[Part.TEST])


def exact_figures(banks: Sequence[Institution], plan: Plan, outcome: Outcome) -> tuple[Figures, RiskHistogram]:
    """The federated figures, from every test row and with no noise."""
    risks = np.concatenate([own_test_risks(bank, plan, outcome.model) for bank in banks])
    pool = Pool(banks, plan)
    figures = measured(plan, pool, risks, outcome.model.calibration)
    return outcome.figures | figures, RiskHistogram.of(risks, pool.samples(plan)[Part.TEST]["label"])


def intervals(banks: Sequence[Institution], plan: Plan, risks: Sequence[np.ndarray], cut: int) -> Intervals:
    labels = np.concatenate([bank.samples(plan)[Part.TEST]["label"] for bank in banks])
    return intervals_of_rows(np.concatenate(risks), labels, _all_groups(banks, plan), cut, plan.study.seed)


def segments(banks: Sequence[Institution], plan: Plan, risks: Sequence[np.ndarray], cut: int) -> dict[str, Figures]:
    """Figures for each value of the segment column, or else for each bank, the largest first."""
    parts = []
    for bank, own in zip(banks, risks, strict=True):
        test = bank.samples(plan)[Part.TEST]
        names = (
            bank.table[SEGMENT].to_numpy(object, na_value="(empty)")[test["row"]]
            if SEGMENT in bank.table
            else bank.name
        )
        parts.append(pd.DataFrame({"risk": own, "label": test["label"], "segment": names}))
    rows, found = pd.concat(parts), {}
    for name in rows["segment"].value_counts().index[:_SEGMENTS]:
        own = rows[rows["segment"] == name]
        each = RiskHistogram.of(own["risk"].to_numpy(), own["label"].to_numpy())
        found[name] = {"rows": len(own), "frauds": round(each.frauds), **each.at(cut)}
        found[name] |= {"average_precision": each.average_precision(), "roc_auc": each.roc_auc()}
    return found


def for_sign_off(banks: Sequence[Institution], plan: Plan, risks: Sequence[np.ndarray], cut: int) -> dict[str, Any]:
    return {"intervals": intervals(banks, plan, risks, cut), "segments": segments(banks, plan, risks, cut)}


def _all_groups(banks: Sequence[Institution], plan: Plan) -> np.ndarray:
    return np.concatenate([resampled_groups(bank, plan) * len(banks) + index for index, bank in enumerate(banks)])


def riskiest(banks: Sequence[Institution], plan: Plan, risks: Sequence[np.ndarray]) -> tuple[list[str], Arrays]:
    """The test rows with the highest risks: what each is called, and their samples."""
    contract, found = plan.study.data, []
    for bank, own in zip(banks, risks, strict=True):
        test = bank.samples(plan)[Part.TEST]
        for place in np.argsort(-own, kind="stable")[:_EXPLAINED]:
            row = bank.table.iloc[test["row"][place]]
            name = [
                str(row[contract.entities[0]])
                if contract.entities
                else Path(row[contract.files[0]]).name
                if contract.files
                else f"row {row.name + 1}"
            ]
            name += [spell(row[contract.time], contract)] if contract.time else []
            found.append((-own[place], ", ".join(name), {key: array[place : place + 1] for key, array in test.items()}))
    found = sorted(found, key=lambda each: each[0])[:_EXPLAINED]
    return [name for _, name, _ in found], joined([sample for _, _, sample in found]) if found else {}


def gain_by_joining(bank: Institution, plan: Plan, federated: np.ndarray, alone: Baseline) -> dict[str, Any]:
    """The federated model against the bank's own, on the bank's own test rows."""
    labels, rng = bank.samples(plan)[Part.TEST]["label"], stream(plan.study.seed, "bootstrap", bank.name)
    gain = paired_gain(federated, alone.own_risks, labels, resampled_groups(bank, plan), rng)
    found = {
        "alone_model": alone.figures["model"],
        "alone": None,
        "federated": None,
        "verdict": "no test frauds",
    }
    return found | ({"alone": gain.second, "federated": gain.first} | gain.as_metrics() if gain else {})


def gap_to_pooled(
    banks: Sequence[Institution], plan: Plan, federated: Sequence[np.ndarray], pooled: Baseline
) -> dict[str, Any] | None:
    labels = np.concatenate([bank.samples(plan)[Part.TEST]["label"] for bank in banks])
    groups = _all_groups(banks, plan)
    gain = paired_gain(
        np.concatenate(federated), pooled.own_risks, labels, groups, stream(plan.study.seed, "bootstrap")
    )
    return gain.as_metrics() if gain else None


def resampled_groups(bank: Institution, plan: Plan) -> np.ndarray:
    """What a bootstrap resamples: for each test row its first entity, or else the row itself."""
    rows, entities = bank.samples(plan)[Part.TEST]["row"], plan.study.data.entities
    codes = bank.table[entities[0]].cat.codes.to_numpy()[rows] if entities else np.full(len(rows), -1)
    return np.where(codes >= 0, codes, -1 - rows)


def embedding_map(banks: Sequence[Institution], plan: Plan, model: Model) -> tuple[np.ndarray, np.ndarray] | None:
    """A sample of test rows on the embedding's two principal components, and their labels."""
    tests = [bank.samples(plan)[Part.TEST] for bank in banks]
    labels, rng = np.concatenate([test["label"] for test in tests]), stream(plan.study.seed, "embedding map")
    chosen = np.zeros(len(labels), bool)
    for label, count in _PLOTTED.items():
        chosen[rng.permutation(np.flatnonzero(labels == label))[:count]] = True
    masks = np.split(chosen, np.cumsum([len(test["label"]) for test in tests])[:-1])
    sample: Arrays = joined(
        [{name: array[mask] for name, array in test.items()} for test, mask in zip(tests, masks, strict=True)]
    )
    with torch.inference_mode():
        points = model.detector.embed(model.network.eval(), as_batch(model.detector.encode(sample, model.facts)))
    if points is None or len(points) < 3:
        return None
    centred = (points - points.mean(dim=0)).numpy()
    return centred @ np.linalg.eigh(centred.T @ centred)[1][:, :-3:-1], sample["label"]
