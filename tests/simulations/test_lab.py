"""Strategies, faults, fine-tuning and folders of files."""

from typing import get_args

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import average_precision_score

import fedfraud
from shared.detectors.weights import get_weights
from shared.errors import InputError
from shared.progress import Progress
from shared.study.files import override
from shared.study.settings import Strategy
from simulations import trial
from simulations.consortium import build_consortium
from simulations.engines import embedded
from simulations.faults import as_simulated
from simulations.simulate import simulate
from simulations.staging import stage_banks, staged_bank

PLAIN = {
    "time": None,
    "amount": None,
    "entities": None,
    "label_delay": None,
    "rounds": 12,
    "min_epoch_steps": 12,
    "learning_rate": 0.01,
}


@pytest.fixture
def crossed():
    """Fraud is where two numbers share their sign, so neither says anything until training has worked."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(10_000, 2)), columns=["a", "b"])
    return frame.assign(bank=np.arange(10_000) % 5, fraud=(frame.a * frame.b > 1).astype(int))


@pytest.fixture
def metrics_of(consortium_of, crossed):
    return lambda **settings: trial.federate(consortium_of(crossed, **(PLAIN | settings)), Progress()).metrics


@pytest.mark.parametrize("strategy", get_args(Strategy.model_fields["name"].annotation))
def test_every_strategy_learns_with_its_defaults(metrics_of, strategy):
    assert metrics_of(strategy=strategy)["federated"]["average_precision"] > 0.8


@pytest.mark.parametrize("strategy", ["median", "trimmed-mean"])
def test_a_robust_strategy_survives_a_bank_that_breaks_the_mean(metrics_of, strategy):
    fault = {"faulty_banks": 1, "fault": "scaled-updates", "keep": "last"}
    assert metrics_of(strategy="fedavg", **fault)["federated"]["average_precision"] < 0.3
    assert metrics_of(strategy=strategy, **fault)["federated"]["average_precision"] > 0.8


def test_flipped_labels_spoil_training_but_not_the_measurement(metrics_of):
    sound, flipped = metrics_of(), metrics_of(faulty_banks=5, keep="last")
    assert flipped["federated"]["roc_auc"] < 0.2
    assert flipped["run"]["rows"] == sound["run"]["rows"]


def test_partial_participation_is_seeded_and_sends_less(metrics_of):
    some, again, everyone = metrics_of(participation=0.4), metrics_of(participation=0.4, workers=2), metrics_of()
    assert {point["members"] for point in some["run"]["curve"]} == {2}
    assert some["federated"] == again["federated"]
    assert some["run"]["bytes_sent"] < everyone["run"]["bytes_sent"]
    assert some["federated"]["test_rows"] == everyone["federated"]["test_rows"]


def test_training_goes_on_through_drop_outs_and_empty_rounds(metrics_of):
    metrics = metrics_of(dropout=0.7, rounds=20)
    members = [point["members"] for point in metrics["run"]["curve"]]
    assert min(members) == 0
    assert sum(members) + sum(metrics["run"]["absences"].values()) == 100
    assert metrics["federated"]["average_precision"] > 0.8


def test_staged_banks_have_the_same_faults(consortium_of, tmp_path):
    consortium = consortium_of(faulty_banks=1, dropout=0.3, rounds=3)
    study, names = consortium.study, [bank.name for bank in consortium.banks]
    stage_banks(study, consortium.banks, tmp_path)
    staged = embedded.run(study, [staged_bank(tmp_path, index) for index in range(3)], Progress())
    direct = embedded.run(study, [as_simulated(bank, study, names) for bank in consortium.banks], Progress())
    assert staged.run["absences"] == direct.run["absences"] != {}
    assert np.array_equal(get_weights(staged.model.network), get_weights(direct.model.network))


def test_a_bank_with_its_own_kind_of_fraud_gains_by_fine_tuning(study_of, crossed, tmp_path):
    own = crossed.bank == 0
    crossed.loc[own, "fraud"] = (crossed.a * crossed.b < -1).astype(int)
    crossed["bank"] = crossed.bank.astype(str).mask(own, "../odd one")
    metrics = simulate(
        study_of(crossed, **PLAIN, fine_tune_epochs=60, workers=2), tmp_path / "run", progress=Progress()
    ).metrics
    tuned = metrics["banks"][0]["fine_tuned"]
    assert (tuned["verdict"], tuned["model"]) == ("gains", "banks/1-_odd_one/model")
    assert metrics["fine_tuned"]["average_precision"] > metrics["federated"]["average_precision"]
    for model, (low, high) in {tuned["model"]: (0.8, 1), "model": (0, 0.3)}.items():
        scores = fedfraud.load(tmp_path / "run" / model).score(crossed[own]).score
        assert low < average_precision_score(crossed.fraud[own], scores) <= high
    assert "Does fine-tuning help?" in (tmp_path / "run" / "report.html").read_text()


@pytest.fixture
def folder(payments, tmp_path):
    """The payments as three files, each saved in its own way. The second has no ages."""
    payments.loc[payments.bank == "bank-2", "customer_age"] = np.nan
    first, second, third = (rows.drop(columns="bank") for _, rows in payments.groupby("bank"))
    (path := tmp_path / "banks").mkdir()
    first.to_csv(path / "bank-1.csv", index=False)
    second[second.columns[::-1]].rename(columns=str.upper).to_csv(
        path / "bank-2.csv.gz", index=False, sep=";", decimal=","
    )
    third.to_parquet(path / "bank-3.parquet", index=False)
    (path / "README.md").write_text("Not a bank.")
    return path


def test_a_folder_of_files_equals_one_file_with_a_bank_column(study_of, consortium_of, folder):
    by_file = trial.federate(build_consortium(study_of(data=folder, partition=None), Progress()), Progress())
    assert [bank["name"] for bank in by_file.metrics["banks"]] == ["bank-1", "bank-2", "bank-3"]
    assert by_file.metrics["federated"] == trial.federate(consortium_of(), Progress()).metrics["federated"]


def test_a_file_without_a_column_is_named(study_of, folder):
    pd.read_parquet(folder / "bank-3.parquet").drop(columns="channel").to_parquet(folder / "bank-3.parquet")
    with pytest.raises(InputError, match=r"bank-3\.parquet.*'channel'"):
        build_consortium(study_of(data=folder, partition=None), Progress())


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_asking_for_a_gpu_that_is_not_there_is_a_plain_error(study_of, tmp_path):
    with pytest.raises(InputError, match="--device cpu"):
        simulate(study_of(device="cuda"), tmp_path / "run", progress=Progress())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("scoring", ["head", "prototypes"])
def test_a_gpu_trains_about_the_same_model(study_of, crossed, tmp_path, scoring):
    study = study_of(crossed, **PLAIN, scoring=scoring, fine_tune_epochs=1, baselines="all")
    on_cpu, on_gpu = (
        simulate(override(study, {"device": device}), tmp_path / device, progress=Progress()).metrics["federated"]
        for device in ("cpu", "cuda")
    )
    assert on_gpu["roc_auc"] == pytest.approx(on_cpu["roc_auc"], abs=0.02)
