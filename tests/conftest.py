import shlex
import sys

import pytest

from fedfraud.cli import main
from shared.progress import Progress
from shared.study.files import load_study
from simulations.consortium import build_consortium
from simulations.engines import embedded
from simulations.generators import statements, transactions, videos
from simulations.simulate import simulate

ROLES = {
    "label": "fraud",
    "time": "time",
    "amount": "amount",
    "entities": "customer,terminal",
    "label-delay": "3d",
    "partition": "column:bank",
}
FIRM_ROLES = {
    "detector": "df-fraudnet",
    "label": "fraud",
    "time": "year",
    "entities": "firm",
    "partition": "column:bank",
    "test-from": 2021,
    "kept-ratios": 16,
    "max-items": 8,
    "rounds": 2,
    "min-epoch-steps": 3,
    "baselines": "none",
    "workers": 1,
}
QUICK = {
    "rounds": 2,
    "min-epoch-steps": 4,
    "hidden-size": 16,
    "embedding-size": 8,
    "baselines": "none",
    "workers": 1,
}


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Run a command line in a scratch folder, and return its status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["fedfraud", *shlex.split(line)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def card_run(tmp_path_factory, _payments):
    """The folder of a finished run on the generated payments. Do not change it."""
    folder = tmp_path_factory.mktemp("cards")
    _payments.to_parquet(folder / "payments.parquet")
    settings = ROLES | QUICK | {"data": folder / "payments.parquet", "segment": "channel"}
    settings |= {"rounds": 8, "min-epoch-steps": 20, "test-share": 0.4}
    return simulate(load_study(None, settings), folder / "run", progress=Progress()).out


class Notes(Progress):
    def __init__(self):
        self.said = []

    def note(self, text):
        self.said.append(text)


@pytest.fixture
def notes():
    return Notes()


@pytest.fixture(scope="session")
def _payments():
    return transactions.generate(rows=8_000, banks=3, seed=1).drop(columns="scheme")


@pytest.fixture
def payments(_payments):
    return _payments.copy()


@pytest.fixture(scope="session")
def _firms():
    return statements.generate(rows=1_500, banks=3, seed=1).drop(columns="scheme")


@pytest.fixture
def firms(_firms):
    return _firms.copy()


@pytest.fixture
def firms_consortium(tmp_path, firms):
    """A quick consortium of a frame, by default the generated statements."""

    def make(frame=None, **settings):
        path = tmp_path / f"firms-{len(list(tmp_path.glob('firms-*')))}.parquet"
        (firms if frame is None else frame).to_parquet(path)
        overrides = FIRM_ROLES | {"data": path} | {key.replace("_", "-"): value for key, value in settings.items()}
        return build_consortium(load_study(None, {k: v for k, v in overrides.items() if v is not None}), Progress())

    return make


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    """A folder of generated clips. Do not change it."""
    videos.write(folder := tmp_path_factory.mktemp("clips"), rows=48, banks=3, seed=1)
    return folder


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("FEDFRAUD_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture
def study_of(tmp_path, payments):
    """A quick study of a frame, by default the generated payments. A setting of None is left out."""

    def make(frame=None, **settings):
        path = tmp_path / f"data-{len(list(tmp_path.glob('data-*')))}.parquet"
        (payments if frame is None else frame).to_parquet(path)
        overrides = ROLES | QUICK | {"data": path} | {key.replace("_", "-"): value for key, value in settings.items()}
        return load_study(None, {key: value for key, value in overrides.items() if value is not None})

    return make


@pytest.fixture
def consortium_of(study_of):
    return lambda frame=None, **settings: build_consortium(study_of(frame, **settings), Progress())


@pytest.fixture
def federate(consortium_of):
    def run(frame=None, **settings):
        consortium = consortium_of(frame, **settings)
        return embedded.run(consortium.study, consortium.banks, Progress())

    return run
