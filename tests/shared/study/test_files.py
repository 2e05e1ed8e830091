from pathlib import Path

import pytest

from shared.errors import InputError
from shared.study.files import load_study, override, sections, write_study
from shared.study.reference import reference
from simulations.studies import ready_studies


def test_overrides_beat_the_file_which_beats_the_preset(tmp_path):
    path = tmp_path / "study.toml"
    path.write_text('[detector]\npreset = "paper"\n[training]\nrounds = 7\nbatch-size = 32\n')
    study = load_study(path, {"training.batch_size": "64", "windows": "1d, 2w"})
    assert (study.training.local_epochs, study.training.rounds, study.training.batch_size) == (5, 7, 64)
    assert study.features.windows == ("1d", "2w")


def test_a_written_study_reads_back_the_same(tmp_path):
    study = load_study(None, {"time": "t", "test-from": "2024-01-01", "distinct": {"a.b": 4}, "margin": 2})
    write_study(study, tmp_path / "study.toml")
    assert load_study(tmp_path / "study.toml") == study == override(study, {})


def test_a_data_file_is_found_beside_its_study_and_never_travels(tmp_path):
    (tmp_path / "study.toml").write_text(
        '[simulation]\ndata = "export.csv"\n[data]\ntime = "t"\n[split]\ntest-from = 2024-03-01'
    )
    study = load_study(tmp_path / "study.toml")
    assert (study.simulation.data, study.split.test_from) == (str(tmp_path / "export.csv"), "2024-03-01")
    assert "export.csv" not in study.for_members()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"round": 3}, "Did you mean 'rounds'"),
        ({"rounds": "many"}, "training.rounds.*integer"),
        ({"rounds": 0}, "greater than or equal to 1"),
        ({"learning-rate": "nan"}, "finite"),
        ({"detector": "siamise"}, "Did you mean 'siamese'"),
        ({"partition": "random"}, "iid, label"),
        ({"time": "t", "label-delay": "soon"}, "not a duration"),
        ({"format": 2}, "Upgrade"),
    ],
)
def test_a_bad_setting_is_named(overrides, message):
    with pytest.raises(InputError, match=message):
        load_study(None, overrides)


def test_every_setting_has_help_and_a_name_of_its_own():
    fields = [(name, field) for section in sections().values() for name, field in section.model_fields.items()]
    assert all(field.description for _, field in fields)
    names = [name for name, _ in fields if name != "name"]
    assert len(names) == len(set(names))


@pytest.mark.parametrize("name", ready_studies())
def test_ready_studies_are_valid(name):
    assert load_study(ready_studies()[name]).format == 1


def test_the_settings_page_is_current():
    assert (Path(__file__).parents[3] / "docs" / "settings.md").read_text() == reference()


@pytest.mark.parametrize(("before", "after"), [("df-fraudnet", "sfg-2dcnn"), ("siamese", "mf-gan")])
def test_a_written_study_runs_with_another_detector(tmp_path, before, after):
    write_study(load_study(None, {"detector": before}), tmp_path / "study.toml")
    again, fresh = (load_study(path, {"detector": after}) for path in (tmp_path / "study.toml", None))
    assert (again.detector.model_dump(), again.training.model_dump()) == (
        fresh.detector.model_dump(),
        fresh.training.model_dump(),
    )


def test_a_written_fold_is_not_rerun_under_another_number():
    study = load_study(None, {"folds": 3, "fold": 1, "test-from": "2025-01-01", "test-until": "2025-02-01"})
    assert override(study, {"fold": "1"}, afresh=True).split.test_until == "2025-02-01"
    with pytest.raises(InputError, match="its own fold"):
        override(study, {"fold": "2"}, afresh=True)


def test_cases_need_an_entity_in_a_private_run():
    with pytest.raises(InputError, match="one row of a case"):
        load_study(None, {"case": "case", "epsilon": 3})


def test_a_detectors_table_with_no_name_is_for_the_detector_that_is_given(tmp_path):
    (tmp_path / "study.toml").write_text('[detector]\nnetwork = "mlp"\n')
    assert load_study(tmp_path / "study.toml", {"detector": "sfg-2dcnn"}).detector.network == "mlp"
