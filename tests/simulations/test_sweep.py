import csv
import json

import pytest
from scipy.stats import ttest_rel

from shared.errors import InputError
from shared.progress import Progress
from shared.study.files import load_study, override
from shared.tables import reader
from simulations.simulate import simulate
from simulations.studies import ready_studies
from simulations.sweeps import sweep as sweeping
from simulations.sweeps.comparison import Cell, contest_table, contests, holm
from simulations.sweeps.grid import expand, with_options
from simulations.sweeps.sweep import sweep


def table(out):
    with (out / "results.csv").open() as file:
        return list(csv.DictReader(file))


def test_each_row_of_a_sweep_equals_a_separate_run_and_the_file_is_read_once(study_of, tmp_path, monkeypatch):
    study, reads, read_table = study_of(partition="label", ignore="bank", banks=3, workers=2), [], reader.read_blocks
    monkeypatch.setattr(reader, "read_blocks", lambda *both, rows: reads.append(both) or read_table(*both, rows=rows))
    sweep(with_options(study, ["embedding-size=4,8", "alpha=0.3,5"], 2), tmp_path / "sweep", progress=Progress())
    rows = table(tmp_path / "sweep")
    assert (len(rows), len(reads)) == (8, 1)
    assert len({row["average_precision"] for row in rows}) == 8
    for row in (rows[1], rows[-2]):
        settings = {key: row[key] for key in ("embedding-size", "alpha", "seed")}
        alone = simulate(override(study, settings), tmp_path / row["average_precision"], progress=Progress()).metrics
        assert float(row["average_precision"]) == alone["federated"]["average_precision"]
        assert int(row["bytes_sent"]) == alone["run"]["bytes_sent"]
    assert "With alpha = 0.3" in (tmp_path / "sweep" / "report.html").read_text()


def test_an_interrupted_sweep_resumes_and_can_be_extended(study_of, tmp_path, monkeypatch):
    study, started, federate = study_of(), [], sweeping.federate

    def counted(consortium, progress):
        started.append(consortium.study)
        if len(started) == 3:
            raise KeyboardInterrupt
        return federate(consortium, progress)

    def run(seeds):
        return sweep(with_options(study, ["margin=1,2"], seeds), tmp_path / "sweep", progress=Progress())

    monkeypatch.setattr(sweeping, "federate", counted)
    with pytest.raises(KeyboardInterrupt):
        run(2)
    run(2)
    first = table(tmp_path / "sweep")
    assert (len(started), len(first)) == (5, 4)
    run(3)
    assert len(started) == 7
    assert table(tmp_path / "sweep")[:4] == first


def test_a_folder_of_other_results_is_refused_even_if_only_the_data_changed(study_of, payments, tmp_path):
    study = with_options(study_of(), ["margin=1"], 1)
    sweep(study, tmp_path / "sweep", progress=Progress())
    with pytest.raises(InputError, match="other settings or data"):
        sweep(override(study, {"rounds": 1}), tmp_path / "sweep", progress=Progress())
    payments.assign(amount=payments.amount + 1).to_parquet(study.simulation.data)
    with pytest.raises(InputError, match="other settings or data"):
        sweep(study, tmp_path / "sweep", progress=Progress())


def test_a_failed_run_is_reported_and_the_rest_go_on(study_of, tmp_path):
    variants = {"=sound": {}, "deserted": {"dropout": 0.99, "quorum": 1}}
    result = sweep(override(study_of(), {"variants": variants, "seeds": 1}), tmp_path / "sweep", progress=Progress())
    sound, deserted = table(tmp_path / "sweep")
    assert (sound["variant"], sound["error"], deserted["average_precision"]) == ("'=sound", "", "")
    assert "quorum was lost" in deserted["error"]
    assert len(result.failures) == 1
    assert [json.loads(path.read_text())["study"]["seed"] for path in (tmp_path / "sweep" / "runs").iterdir()] == [0]


@pytest.mark.parametrize(
    ("rounds", "values", "expected"), [(20, "1,5,10,20", [20, 4, 2, 1]), (20, "1,3", [21, 7]), (2, "1,5", [5, 1])]
)
def test_varying_local_epochs_holds_their_total_equal(rounds, values, expected):
    study = with_options(load_study(None, {"rounds": rounds}), [f"local_epochs={values}"], 1)
    assert [run.study.training.rounds for run in expand(study, Progress())] == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "Say what to compare"),
        (["round=1,2"], "Did you mean 'rounds'"),
        (["rounds="], "no values"),
        (["rounds=1,lots"], "integer"),
        (["rounds=1", "training.rounds=2"], "varied twice"),
        (["seed=1,2"], "--seeds"),
        (["local-epochs=7,9,11"], "693 epochs"),
    ],
)
def test_a_bad_sweep_is_refused_before_it_starts(options, message):
    with pytest.raises(InputError, match=message):
        expand(with_options(load_study(), options, None), Progress())


@pytest.mark.parametrize(
    "name", ["aggregation-frequency", "embedding-size", "heterogeneity", "strategies", "loss-terms", "privacy-utility"]
)
def test_the_ready_studies_run(name, tmp_path):
    quick = {"rows": 3_000, "rounds": 1, "min-epoch-steps": 1, "hidden-size": 8, "seeds": 1, "banks": 3}
    result = sweep(load_study(ready_studies()[name], quick), tmp_path, progress=Progress())
    assert not result.failures
    assert len({row["average_precision"] for row in table(tmp_path)}) > 1


def contest(**precisions):
    study = load_study()
    runs = {
        name: {seed: {"federated": {"average_precision": value}} for seed, value in enumerate(values)}
        for name, values in precisions.items()
    }
    return contests(
        [Cell({"variant": name}, study, {(0, seed): run for seed, run in own.items()}) for name, own in runs.items()]
    )[0]


def test_a_steady_gap_is_clear_and_an_unsteady_one_is_noise():
    found = contest(a=[0.5, 0.7, 0.6, 0.4], b=[0.48, 0.679, 0.581, 0.38], c=[0.55, 0.6, 0.62, 0.4])
    assert [row[3] for row in contest_table(found)[1:]] == ["highest", "clearly worse", "within noise"]
    assert "over c is large" in contest(a=[0.5] * 4, b=[0.49, 0.491, 0.49, 0.49], c=[0.5, 0.3, 0.5, 0.4]).finding()
    assert "clearly better than b. Its lead over c is within noise" in found.finding()


def test_noise_and_single_seeds_are_said_to_be_so():
    assert contest(a=[0.5, 0.7], b=[0.6, 0.55]).finding().startswith("The differences are within noise")
    assert "too few runs" in contest(a=[0.5], b=[0.1]).finding()
    assert "No run has a quality figure" in contest(a=[None], b=[]).finding()


def test_a_setting_with_no_effect_is_said_to_have_none_and_a_failure_cannot_win():
    assert "identical to b" in contest(a=[0.5, 0.6], b=[0.5, 0.6]).finding()
    assert contest(a=[0.9, 0.91, 0.3], b=[0.8, 0.81]).best.name == "a"


def test_each_cell_gets_its_own_preset_and_an_option_is_what_is_compared():
    runs = expand(with_options(load_study(None, {"preset": "paper"}), ["preset=default,paper"], 1), Progress())
    assert [run.study.strategy.name for run in runs] == ["fedavgm", "fedprox"]
    narrowed = with_options(load_study(ready_studies()["strategies"]), ["strategy=fedavg,median"], 1)
    assert list(narrowed.sweep.vary) == ["strategy", "faulty-banks"]


def test_holms_correction_by_hand():
    assert holm({"a": 0.04, "b": 0.01, "c": 0.03, "d": 0.6}) == pytest.approx(
        {"b": 0.04, "c": 0.09, "a": 0.09, "d": 0.6}
    )


def test_folds_chain_forward_before_the_test_rows_and_are_tested_in_pairs(firms_consortium, tmp_path):
    study = override(firms_consortium().study, {"folds": 3, "sweep.reference": "both", "figure": "roc_auc"})
    variants = {"both": {"rivals": "logistic"}, "acute": {"chronic": "none"}}
    result = sweep(override(study, {"sweep.variants": variants, "seeds": 1}), tmp_path / "out", progress=Progress())
    splits = (json.loads(path.read_text())["study"]["split"] for path in (tmp_path / "out" / "runs").iterdir())
    assert {(each["fold"], each["test-from"], each["test-until"]) for each in splits} == {
        (1, "2015", "2017"),
        (2, "2017", "2019"),
        (3, "2019", "2021"),
    }
    [contest] = contests(result.cells)
    others = {cell.name: list(cell.results.values()) for cell in contest.cells}
    both = others.pop("both")
    assert others.keys() == {"acute", "logistic (pooled)", "Beneish M-score (pooled)", "Altman Z-score (pooled)"}
    expected = {name: ttest_rel(own, both).pvalue for name, own in others.items()}
    assert contest.chances == pytest.approx(holm(expected))
