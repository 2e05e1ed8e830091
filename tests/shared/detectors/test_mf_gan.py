import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import fedfraud
from shared.detectors.mf_gan.losses import AdaptiveSum, gradient_penalty
from shared.detectors.weights import get_weights
from shared.errors import InputError
from shared.plan import plan_for
from shared.progress import Progress
from shared.scoring.live import LiveHistory
from shared.study.files import load_study
from simulations.consortium import build_consortium
from simulations.generators import ledger
from simulations.trial import federate

SMALL = {
    "rounds": 2,
    "max-epoch-steps": 3,
    "min-epoch-steps": 3,
    "window": 6,
    "channels": 2,
    "workers": 1,
    "baselines": "none",
}
ROLES = {"detector": "mf-gan", "time": "posted", "amount": "amount", "entities": "party", "partition": "column:bank"}


@pytest.fixture(scope="module")
def entries():
    return ledger.generate(rows=3_000, banks=2, seed=1).drop(columns="scheme")


@pytest.fixture
def consortium_of(tmp_path):
    def make(frame, **settings):
        frame.to_parquet(tmp_path / "ledger.parquet")
        settings = SMALL | ROLES | {"data": tmp_path / "ledger.parquet"} | settings
        return build_consortium(load_study(None, {k: v for k, v in settings.items() if v is not None}), Progress())

    return make


def test_an_auditors_fields_by_hand(consortium_of, entries):
    plan = plan_for(consortium_of(entries.drop(columns="fraud")).study.for_members())
    days = ["01-06", "01-07", "01-08", "01-09", "01-11", "01-31", "03-20"]
    table = pd.DataFrame(
        {
            "posted": pd.to_datetime([f"2025-{day}" for day in days]).as_unit("s").astype(int).astype(float),
            "amount": [110.5, 99.0, 120.25, 105.0, 99.0, -99.0, 9_000.0],
            "party": pd.Categorical(["a"] * 7),
            "invoice": pd.Categorical(list("1234256")),
            "debit": pd.Categorical(list("xxxxxxy")),
            "credit": pd.Categorical(list("zzzzzzz")),
        }
    )
    samples = plan.detector.samples(table, past=np.ones(7, bool), wanted=np.arange(7))
    found = {name: values.round(2).tolist() for name, values in plan.detector.encoding.shown_values(samples).items()}
    assert found["amount: round zeros"] == [0, 0, 0, 0, 0, 0, 3]
    assert found["amount: leading digits"] == [11, 99, 12, 10, 99, 99, 90]
    assert found["posted: is a weekend"] == [0, 0, 0, 0, 1, 0, 0]
    assert found["posted: is a month's end"] == found["party: reverses a recent entry"] == [0, 0, 0, 0, 0, 1, 0]
    assert (
        found["party: recent repeats of the amount"]
        == found["party: repeats invoice and amount"]
        == [0, 0, 0, 0, 1, 0, 0]
    )
    assert found["party: rarity of this debit"] == pytest.approx([0] * 6 + [np.log(7)], abs=0.01)
    usual = found["party: amount against usual, in spreads"]
    assert np.isnan(usual[:3]).all() and abs(usual[3]) < 1 < usual[6]
    assert np.isfinite(samples["window"][..., 0]).sum(axis=1).tolist() == [1, 2, 3, 4, 5, 6, 6]


def test_it_ranks_with_no_labels_and_says_why(command, entries, tmp_path):
    entries.drop(columns="fraud").assign(constant=1.0).to_csv("ledger.csv", index=False)
    options = "--detector mf-gan --time posted --amount amount --entity party --entity debit --partition column:bank"
    assert (
        command(f"simulate --data ledger.csv {options} --rounds 2 --set workers=1 --set channels=2 --out run")[0] == 0
    )
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert (
        metrics["federated"].keys() == {"test_rows", "alerts"}
        and "alone" not in metrics
        and metrics["threshold"] == pytest.approx(0.5)
    )
    assert "Scores over time" in (tmp_path / "run" / "report.html").read_text()

    assert command("score run ledger.csv --out scores.csv --explain --alert-budget 60")[0] == 0
    scores = pd.read_csv("scores.csv")
    assert entries.fraud[scores.alert == 1].mean() > 8 * entries.fraud.mean()
    assert scores.reason_1.dropna().str.contains("repeats invoice and amount = 1").any()


def test_order_ties_short_series_and_later_entries_change_nothing(consortium_of, entries):
    model = federate(consortium_of(entries, label="fraud", entities="party,debit"), Progress()).outcome.model
    scores = model.score(entries).score
    np.testing.assert_allclose(
        model.score(entries.sample(frac=1, random_state=0)).score.sort_index(), scores, atol=1e-6
    )
    early = entries.posted < "2025-06-01"
    np.testing.assert_allclose(model.score(entries[early]).score, scores[early], atol=1e-6)
    assert np.isfinite(model.score(entries[:1]).score).all()


def test_labels_that_only_measure_change_no_weight(consortium_of, entries):
    one, other = (
        federate(consortium_of(each, label="fraud", **{"use-labels": False}), Progress()).outcome.model
        for each in (entries, entries.assign(fraud=entries.fraud.to_numpy()[::-1]))
    )
    assert np.array_equal(get_weights(one.network), get_weights(other.network)) and one.threshold == other.threshold


def test_with_labels_it_synthesises_anomalies_that_can_be_reviewed(command, entries, tmp_path):
    entries.assign(fraud=entries.fraud.where(entries.fraud == 1)).to_csv("ledger.csv", index=False)
    options = "--detector mf-gan --label fraud --time posted --amount amount --entity party --partition column:bank"
    quick = "--rounds 2 --baselines none --set workers=1 --set channels=2"
    assert command(f"simulate --data ledger.csv {options} {quick} --set save-synthetic=true --out run")[0] == 0
    made = pd.read_csv(next(tmp_path.glob("run/banks/1-*/synthetic.csv")))
    real = entries.amount[(entries.fraud == 1) & (entries.bank == "bank-1")]
    assert len(made) > 50 and real.quantile(0.1) < made["amount: size"].median() < real.quantile(0.9)
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["federated"]["roc_auc"] > 0.9


def test_a_vouchers_text_and_picture_are_context(consortium_of, entries, tmp_path):
    for name, colour in (("plain", "white"), ("odd", "red")):
        Image.new("RGB", (40, 30), colour).save(tmp_path / f"{name}.png")
    rows = entries.drop(columns="fraud").assign(
        note=[f"office supplies {n % 7}" for n in entries.index], scan="plain.png"
    )
    rows.loc[::50, "scan"], rows.loc[::90, "note"] = "odd.png", None
    model = federate(consortium_of(rows, text="note", files="scan"), Progress()).outcome.model
    rows.loc[2_001, "note"] = "consulting fee for the director's cousin"
    rows.to_csv(tmp_path / "new.csv", index=False)
    scores = model.score(tmp_path / "new.csv", explain=True, alert_budget=len(rows))
    assert (scores.reason_1[2_000], scores.reason_1[2_001]) == ("picture in scan", "meaning of note")
    with pytest.raises(fedfraud.InputError, match=r"gone\.png does not exist"):
        model.score(rows.assign(scan="gone.png"))


@pytest.mark.parametrize(
    "settings",
    [
        {"spatial-branch": False},
        {"architecture": "dcgan", "two-sided": True},
        {"entities": None, "time": None, "ignore": "party,posted"},
    ],
)
def test_each_variant_trains(consortium_of, entries, settings):
    model = federate(consortium_of(entries.drop(columns="fraud"), **settings), Progress()).outcome.model
    assert model.score(entries[:200], explain=True).score.nunique() > 150


def test_the_penalty_is_one_sided():
    real, fake = {"a": torch.ones(5, 2, 2)}, {"a": torch.zeros(5, 2, 2)}
    found = [
        gradient_penalty(lambda views, slope=slope: slope * views["a"].sum(dim=(1, 2)), real, fake)
        for slope in (0.25, 2)
    ]
    assert [each.item() for each in found] == pytest.approx([0, (4 - 1) ** 2])


def test_adaptive_weights_even_out_sizes_and_favour_a_rising_loss():
    weighed, losses = AdaptiveSum(adaptive=True), torch.tensor([1.0, 9.0], requires_grad=True)
    assert torch.autograd.grad(weighed(*losses), losses)[0].tolist() == pytest.approx([1.8, 0.2])
    rising = torch.tensor([1.0, 18.0], requires_grad=True)
    assert torch.autograd.grad(weighed(*rising), rising)[0][1] > 0.2


def test_an_epsilon_is_refused_with_the_reason():
    with pytest.raises(InputError, match="tie a batch's entries together"):
        load_study(None, {"detector": "mf-gan", "epsilon": 3})


def test_with_no_time_column_a_served_entry_comes_after_the_history(consortium_of, entries):
    rows = entries.drop(columns="posted")
    model = federate(consortium_of(rows, time=None), Progress()).outcome.model
    history, reading = LiveHistory(model), model.reading({})
    history.add(reading.conformed(rows[:-20]))
    np.testing.assert_allclose(
        history.score(reading.conformed(rows[-20:])).score, model.score(rows).score[-20:], atol=1e-5
    )
