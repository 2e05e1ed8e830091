import html
import json
import multiprocessing

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

import fedfraud
from client.split import Part, split_rows
from shared.detectors.weights import get_weights
from shared.errors import InputError
from shared.plan import plan_for
from shared.progress import Progress
from shared.study.files import load_study, write_study
from simulations import workers
from simulations.consortium import build_consortium
from simulations.simulate import simulate


def same_model(first, second):
    facts = all(np.array_equal(first.facts[name], second.facts[name], equal_nan=True) for name in first.facts)
    weights = np.array_equal(get_weights(first.network), get_weights(second.network))
    return facts and weights and first.calibration == second.calibration


def test_the_figures_are_those_of_the_saved_models_scores(study_of, payments, tmp_path):
    simulation = simulate(study_of(rounds=6, learning_rate=0.02), tmp_path / "run", progress=Progress())
    model = fedfraud.load(tmp_path / "run" / "model")
    # Each bank scores its own rows, since history never crosses banks.
    rows = payments.join(pd.concat([model.score(own) for _, own in payments.groupby("bank")]))
    test = rows[rows.time >= simulation.study.split.test_from]
    figures = json.loads((tmp_path / "run" / "metrics.json").read_text())["federated"]
    assert figures["roc_auc"] > 0.75
    assert figures["average_precision"] == pytest.approx(average_precision_score(test.fraud, test.score), abs=0.002)
    assert figures["roc_auc"] == pytest.approx(roc_auc_score(test.fraud, test.score), abs=0.002)
    assert figures["alerts"] == test.alert.sum()
    assert figures["money_caught"] == pytest.approx(test.amount[test.alert & (test.fraud == 1)].sum(), rel=0.005)
    assert figures["budget_frauds_caught"] == test.nlargest(figures["budget_alerts"], "score").fraud.sum()
    assert figures["test_rows"] == len(test) == pytest.approx(0.2 * len(payments), abs=2)


def test_the_resolved_study_repeats_the_run(tmp_path):
    study = load_study(None, {"rows": 4_000, "rounds": 1, "baselines": "none", "banks": 2})
    first = simulate(study, tmp_path / "a", progress=Progress())
    again = simulate(load_study(tmp_path / "a" / "study.toml"), tmp_path / "b", progress=Progress())
    assert again.study == first.study
    assert same_model(fedfraud.load(again.out), fedfraud.load(first.out))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_worker_processes_give_the_same_model_and_do_not_outlive_the_run(federate, monkeypatch, method):
    monkeypatch.setattr(workers, "START_METHOD", method)
    assert same_model(federate(workers=2).model, federate().model)
    assert not multiprocessing.active_children()


def test_another_seed_gives_another_model(federate):
    assert not same_model(federate(seed=1).model, federate().model)


@pytest.mark.parametrize("partition", ["column:bank", "iid", "label", "fraud-type"])
def test_held_out_rows_and_labels_change_nothing_in_the_model(federate, payments, partition):
    held_out = payments.time >= "2025-04-05"
    changed = payments.astype({"category": str}).assign(
        fraud=payments.fraud.mask(held_out, 1 - payments.fraud),
        amount=payments.amount.mask(held_out, 1e16),
        customer_age=payments.customer_age.mask(held_out),
    )
    changed.loc[held_out, "category"] = [f"new {number % 200}" for number in range(held_out.sum())]
    settings = {"test_from": "2025-04-05", "partition": partition, "ignore": "bank", "banks": 3}
    assert same_model(federate(changed, **settings).model, federate(**settings).model)


def test_without_times_held_out_values_change_nothing(consortium_of, federate, payments):
    settings = {"time": None, "label_delay": None, "ignore": "time", "banks": 1}
    consortium = consortium_of(**settings)
    held_out = split_rows(consortium.banks[0].table, consortium.study, consortium.banks[0].name) == Part.TEST
    changed = payments.assign(amount=payments.amount.mask(held_out))
    assert same_model(federate(changed, **settings).model, federate(**settings).model)


def test_one_banks_rows_are_not_history_for_another(consortium_of, payments):
    def first_banks_features(frame):
        consortium = consortium_of(frame, test_from="2025-04-05", validate_from="2025-03-20")
        return [
            part["numbers"] for part in consortium.banks[0].samples(plan_for(consortium.study.for_members())).values()
        ]

    for together, apart in zip(
        first_banks_features(payments), first_banks_features(payments[payments.bank == "bank-1"]), strict=True
    ):
        np.testing.assert_array_equal(together, apart)


def test_banks_with_no_frauds_one_fraud_or_no_rows_in_a_period_take_part(study_of, payments, tmp_path):
    name = "<script>$x$</script>"
    payments["bank"] = payments.bank.astype(str)
    frauds, normal = payments.index[payments.fraud == 1], payments.index[payments.fraud == 0]
    payments.loc[normal[:300:3], "bank"] = name
    payments.loc[[frauds[0], *normal[1:40:3]], "bank"] = "one fraud"
    payments.loc[frauds[1:3], "bank"] = "only frauds"
    payments.loc[normal[-5:], "bank"] = "only test rows"
    metrics = simulate(study_of(payments, baselines="all", workers=2), tmp_path / "run", progress=Progress()).metrics
    banks = {bank["name"]: bank for bank in metrics["banks"]}
    assert not metrics["run"]["absences"]
    assert (banks[name]["alone_model"], banks[name]["verdict"], banks[name]["alone"]) == (
        "none",
        "no test frauds",
        None,
    )
    assert all(0 < metrics[model]["average_precision"] <= 1 for model in ("alone", "federated", "pooled"))
    report = (tmp_path / "run" / "report.html").read_text()
    assert html.escape(name) in report
    assert "<script" not in report
    assert "http" not in report.replace("http-equiv", "")


def test_the_baseline_is_the_better_model_on_validation_and_one_bank_is_the_pool(study_of, tmp_path):
    metrics = simulate(study_of(banks=1, baselines="all"), tmp_path / "run", progress=Progress()).metrics
    precisions = metrics["pooled"]["validation_by_model"]
    assert metrics["pooled"]["model"] == max(precisions, key=precisions.get)
    assert precisions["network"] == metrics["federated"]["validation_average_precision"]
    assert metrics["alone"]["average_precision"] == metrics["pooled"]["average_precision"]


def test_a_test_period_without_frauds_says_undefined(study_of, payments, tmp_path, notes):
    payments.loc[payments.time >= "2025-03-01", "fraud"] = 0
    metrics = simulate(study_of(payments, baselines="all"), tmp_path / "run", progress=notes).metrics
    assert metrics["federated"]["average_precision"] is metrics["alone"]["roc_auc"] is None
    assert sum("no frauds" in note for note in notes.said) == 2
    assert "could not be measured" in (tmp_path / "run" / "report.html").read_text()


def test_finished_results_are_not_overwritten(study_of, tmp_path):
    (tmp_path / "metrics.json").write_text("{}")
    with pytest.raises(InputError, match="already holds"):
        simulate(study_of(), tmp_path, progress=Progress())


def test_the_paper_preset_learns(federate):
    assert federate(preset="paper", rounds=4, hidden_size=None, embedding_size=None).figures["roc_auc"] > 0.7


def test_flags_over_a_written_study_let_what_followed_from_them_follow_again(consortium_of, payments, tmp_path):
    write_study(consortium_of(partition="iid", banks=2).study, tmp_path / "study.toml")
    flags = {"test-from": "2025-03-01", "partition": "column:channel"}
    again = build_consortium(load_study(tmp_path / "study.toml", flags), Progress()).study
    assert again.split == consortium_of(test_from="2025-03-01").study.split
    assert again.simulation.banks == 3
    assert "channel" not in again.data.inputs


def test_a_row_number_and_a_column_of_customers_are_pointed_out(study_of, payments, tmp_path, notes):
    frame = payments.assign(id=np.arange(len(payments)), who=np.arange(len(payments)).astype(str) + "x")
    simulate(study_of(frame), tmp_path / "run", progress=notes)
    assert sum("--ignore id" in note or "'who' that is rare" in note for note in notes.said) == 2
