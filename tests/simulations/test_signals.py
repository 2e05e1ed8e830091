import json
import shutil

import numpy as np
import pandas as pd
import pytest

import fedfraud
from client.identity import new_secret, public_keys
from client.privacy.units import unit_numbers
from client.signals import dataless_step, own_counts
from client.site import Site
from server.deployment.refreshing import dated
from shared.errors import InputError, RunError
from shared.progress import Progress
from shared.protocol import RefusedError, Request
from shared.scoring.live import LiveHistory
from shared.signals.features import with_signals
from shared.signals.periods import KEY_OFFER, KEY_TAKE, SIGNALS, Periods
from shared.signals.table import SignalTable, buckets_of, read_key
from shared.study.files import override
from shared.study.privacy import Policy, Privacy
from simulations.simulate import simulate
from simulations.trial import federate

SHARED = {"shared_entity": "terminal", "entities": "customer", "rounds": 1}


def test_the_masked_table_equals_a_pooled_count_and_features_equal_a_row_by_row_one(
    consortium_of, payments, monkeypatch
):
    monkeypatch.setattr("shared.signals.periods._CELLS_AT_A_TIME", 50 * 4_096)  # three questions, the last one short
    consortium = consortium_of(**SHARED, signal_buckets=4_096, seed=11)
    bank = federate(consortium, Progress()).consortium.banks[0]
    table, day = bank.signals, payments.time.to_numpy().astype("datetime64[D]").astype(int)
    rows = payments.assign(
        day=day, bucket=buckets_of(payments.terminal.astype("str").astype("category"), table.key, 4_096)
    )
    found = pd.DataFrame(table.cells).set_index(["period", "bucket"])
    known = rows[(rows.fraud == 1) & (rows.day + 3 <= day.max())]
    assert found.payments[found.payments > 0].to_dict() == rows.groupby(["day", "bucket"]).size().to_dict()
    assert found.frauds[found.frauds > 0].to_dict() == known.groupby([known.day + 3, "bucket"]).size().to_dict()

    features, own = with_signals(bank.table, table, consortium.study), rows.loc[bank.table.index]
    for index in own.index[own.bucket.isin(known.bucket)][::25]:
        same, today = rows[rows.bucket == own.bucket[index]], own.day[index]
        expected = (
            same.day.between(today - 7, today - 1).sum(),
            same.fraud[same.day.between(today - 33, today - 4)].sum(),
        )
        said = features.loc[
            index, [f"terminal in the consortium: {name}" for name in ("rows in 7d", "known frauds in 30d")]
        ]
        assert np.expm1(said.to_numpy(float)).round(2).tolist() == list(expected)


def test_young_labels_and_later_rows_change_no_earlier_score(study_of, payments, tmp_path):
    changed, cut = payments.copy(), pd.Timestamp("2025-04-20 12:00")
    changed["fraud"] = np.where(changed.time > cut - pd.Timedelta(days=3), 1 - changed.fraud, changed.fraud)
    changed.loc[changed.time > cut, "terminal"] = changed.terminal[0]
    runs = [
        simulate(study_of(rows, **SHARED, test_from="2025-04-01"), tmp_path / name, progress=Progress()).out
        for name, rows in (("one", payments), ("other", changed))
    ]
    own = payments[payments.bank == "bank-1"]
    one, other = (fedfraud.load(run).score(own).score for run in runs)
    assert one[own.time <= cut].equals(other[own.time <= cut]) and not one.equals(other)


def test_the_table_lies_beside_the_model_and_without_it_the_fallback_scores(command, payments, tmp_path):
    payments.to_csv("rows.csv", index=False)
    roles = "--label fraud --time time --amount amount --entity customer --label-delay 3d --partition column:bank"
    status, said = command(
        f"simulate --data rows.csv {roles} --shared-entity TERMINAL --rounds 2 --set workers=1 --out run"
    )
    assert status == 0 and "With signals" in said
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert (
        metrics["privacy"]["secure_aggregation"]
        and metrics["without_signals"]["test_rows"] == metrics["federated"]["test_rows"]
    )
    assert "signals" in next(tmp_path.glob("run/banks/1-*/*.jsonl")).read_text()

    assert "signals" not in command("score run/model rows.csv --out with.csv")[1]
    shutil.copytree("run/model", "elsewhere/model")
    assert "No table of signals" in command("score elsewhere/model rows.csv --out without.csv")[1]
    assert command("score elsewhere/model rows.csv --out named.csv --signals run/signals")[0] == 0
    scores = {name: pd.read_csv(f"{name}.csv").score for name in ("with", "without", "named")}
    assert scores["with"].equals(scores["named"]) and not scores["with"].equals(scores["without"])
    np.testing.assert_allclose(
        scores["without"], fedfraud.load("run/model/without-signals").score(payments).score, rtol=1e-9
    )
    payments.assign(time=payments.time + pd.Timedelta(days=5)).to_csv("later.csv", index=False)
    assert "stale: it ends at 2025-05-01" in command("score run/model later.csv --out later-scores.csv")[1]
    payments[:100].to_csv("early.csv", index=False)
    assert "look further back" in command("score run/model early.csv --out early-scores.csv")[1]

    model = fedfraud.load("run")
    assert SignalTable.load(model.signals, model.study.model_copy(update={"privacy": Privacy(epsilon=3)})) is None
    with pytest.raises(InputError, match="periods that have closed"):
        dated(override(model.study, {"signals.until": "2999-01-01"}))
    shutil.rmtree("run/signals")  # while it is being served
    rows = model.reading({}).conformed(payments)
    assert "No table of signals" in model.staleness(rows)
    np.testing.assert_allclose(LiveHistory(model).score(rows).score, scores["without"], rtol=1e-6)


def test_it_is_off_without_masks_a_cohort_a_delay_or_every_policys_leave(consortium_of):
    for settings, reason in (
        ({"secure_aggregation": False}, "needs secure aggregation"),
        ({"banks": 2}, "at least 3 banks"),
        ({"label_delay": None}, "--label-delay"),
    ):
        with pytest.raises(InputError, match=reason):
            consortium_of(**SHARED, **settings)
    for rule, reason in (
        ({"shared_columns": "customer"}, "does not list the shared"),
        ({"min_cohort": 4}, "larger cohort"),
    ):
        with pytest.raises(RunError, match=reason):
            federate(consortium_of(**SHARED, **rule), Progress())


@pytest.fixture
def sites(tmp_path):
    def make(study, folder="sites"):
        secrets = {name: new_secret() for name in "abc"}
        roster = {name: public_keys(secret) for name, secret in secrets.items()}
        made = [
            Site.create(tmp_path / folder / name, Policy(), study.data, secret, roster)
            for name, secret in secrets.items()
        ]
        offers = [dataless_step(site, Request(KEY_OFFER, study.for_members())) for site in made]
        return made, [{name: [offer[name][place] for offer in offers] for name in offers[0]} for place in range(3)]

    return make


def test_members_agree_one_key_and_take_no_part_that_the_coordinator_swapped(consortium_of, sites):
    study = consortium_of(**SHARED).study
    (members, parts), (_, foreign) = sites(study), sites(study, "others")
    forged = {name: [*own[:2], foreign[0][name][2]] for name, own in parts[0].items()}
    for wrong in (forged, parts[1], {name: own[:2] for name, own in parts[0].items()}):
        with pytest.raises(RefusedError):
            dataless_step(members[0], Request(KEY_TAKE, study.for_members(), options=wrong))
    assert read_key(members[0].signals) is None
    for site, own in zip(members, parts, strict=True):
        dataless_step(site, Request(KEY_TAKE, study.for_members(), options=own))
    assert len({read_key(site.signals) for site in members}) == 1


def test_under_dp_one_customer_moves_the_table_by_at_most_the_sensitivity_and_the_ledger_pays(consortium_of, sites):
    consortium = consortium_of(**SHARED, epsilon=2, signal_buckets=64)
    study, table = consortium.study, consortium.banks[0].table
    assert study.data.entities == ("customer",)
    (site, *_), (parts, *_) = sites(study)
    dataless_step(site, Request(KEY_TAKE, study.for_members(), options=parts))
    request, units = (
        Request(SIGNALS, study.for_members(), options={"first": Periods(study).asks[0]}),
        unit_numbers(table, study),
    )
    table = table.assign(fraud=np.where(units == 0, 1, table.fraud))
    whole, less = (own_counts(rows, site, request) for rows in (table, table[units != 0]))
    assert (
        0
        < np.linalg.norm([whole[name] - less[name] for name in whole])
        <= request.plan.budget.sensitivity(request.release)
    )

    privacy = federate(consortium, Progress()).metrics["privacy"]
    assert 1.98 < privacy["epsilon"] <= 2 and SIGNALS in privacy["noise_multipliers"]
