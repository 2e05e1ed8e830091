"""The contract that every detector keeps, the one that docs/extending.md adds among them."""

import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedfraud
from client.delivery import CONSORTIUM_FIGURES
from client.deployment.export import read_export
from client.deployment.member import Member, MemberSettings
from server.deployment.hub import Hub
from shared.detectors import REGISTRY, detector_settings
from shared.detectors.weights import get_weights, initial_network
from shared.errors import InputError
from shared.progress import Progress
from shared.study.files import load_study, override
from shared.study.privacy import Policy
from simulations.consortium import Consortium, build_consortium
from simulations.generators import ledger
from simulations.member_report import write_member_report
from simulations.trial import federate

QUICK = {"rounds": 2, "min-epoch-steps": 3, "max-epoch-steps": 3, "baselines": "none", "workers": 1, "min-rows": 0}
TABLES = {"label": "fraud", "partition": "column:bank"}


@pytest.fixture(params=[*REGISTRY, "logistic"])
def detector(request, tmp_path, monkeypatch):
    if request.param not in REGISTRY:
        page = (Path(__file__).parents[1] / "docs" / "extending.md").read_text()
        (package := tmp_path / "logistic").mkdir()
        for name, code in re.findall(r"```python\n# shared/detectors/logistic/(\S+)\n(.*?)```", page, re.S):
            (package / name).write_text(code)
        monkeypatch.setattr(
            sys.modules["shared.detectors"], "__path__", [*sys.modules["shared.detectors"].__path__, str(tmp_path)]
        )
        monkeypatch.setitem(REGISTRY, *re.search(r'"(logistic)": "(.*)",', page).groups())
    return request.param


@pytest.fixture
def data(detector, request, tmp_path):
    """The settings that describe the detector's kind of data, and those data with no labels."""
    kind = detector_settings(detector).generator
    if kind == "videos":
        clips = request.getfixturevalue("clips")
        manifest = pd.read_csv(clips / "manifest.csv").drop(columns="label")
        manifest.assign(file=f"{clips}/" + manifest.file).to_csv(tmp_path / "manifest.csv", index=False)
        return {"data": clips, "max-seconds": 30}, tmp_path / "manifest.csv"
    rows, roles = {
        "transactions": lambda: (
            request.getfixturevalue("payments"),
            {"time": "time", "entities": "customer", "ignore": "terminal"},
        ),
        "statements": lambda: (request.getfixturevalue("firms"), {"time": "year", "entities": "firm", "max-items": 6}),
        "ledger": lambda: (
            ledger.generate(rows=2_000, banks=3).drop(columns="scheme"),
            {"time": "posted", "entities": "party", "amount": "amount"},
        ),
    }[kind]()
    rows.to_parquet(tmp_path / "rows.parquet")
    return TABLES | roles | {"data": tmp_path / "rows.parquet"}, rows.drop(columns="fraud").tail(60)


def test_the_contract(detector, data, tmp_path):
    settings, unlabelled = QUICK | data[0] | {"detector": detector}, data[1]
    consortium = build_consortium(load_study(None, settings), Progress())
    plain = federate(consortium, Progress()).outcome
    weights = get_weights(plain.model.network)
    assert (
        plain.run["members"] == 3 and np.abs(weights - get_weights(initial_network(plain.model.detector))).max() > 1e-3
    )

    # One seed gives one model, in other processes too, and masks change nothing.
    again = Consortium(override(consortium.study, {"secure-aggregation": True, "workers": 2}), consortium.banks)
    masked = federate(again, Progress()).outcome
    assert np.array_equal(get_weights(masked.model.network), weights) and masked.figures == plain.figures

    plain.model.save(tmp_path / "model")
    loaded = fedfraud.load(tmp_path / "model")
    assert {name: (each.shape, each.dtype) for name, each in loaded.network.state_dict().items()} == {
        name: (each.shape, each.dtype) for name, each in plain.model.network.state_dict().items()
    }
    scores = loaded.score(unlabelled, explain=True, alert_budget=5)
    assert scores.score.equals(plain.model.score(unlabelled).score) and scores.score.between(0, 1).all()
    assert scores.score.nunique() > len(scores) / 2 and (scores.reason_1[scores.alert].str.len() > 0).sum() >= 4

    try:
        private = load_study(None, settings | {"epsilon": 2})
    except InputError as refusal:
        assert f"{detector} " in str(refusal) and "no private form" in str(refusal)
        return
    privacy = federate(build_consortium(private, Progress()), Progress()).metrics["privacy"]
    assert 1.9 < privacy["epsilon"] <= 2


def test_a_real_member_reads_its_export_and_reports(detector, data, tmp_path):
    settings = QUICK | data[0] | {"detector": detector}
    if detector == "mf-gan":  # it must do with no labels at all
        pd.read_parquet(settings["data"]).drop(columns=settings.pop("label")).to_parquet(settings["data"])
    consortium = build_consortium(load_study(None, settings), Progress())
    hub = Hub.create(tmp_path / "hub", consortium.study, host="127.0.0.1", port=1, control_port=2, listen=None)
    member = Member.enrol(
        tmp_path / "member", hub.charter, MemberSettings(name="a", data=str(settings["data"])), Policy()
    )
    assert len(read_export(member).table) == sum(len(bank.table) for bank in consortium.banks)

    federate(consortium, Progress()).outcome.model.save(tmp_path / "run" / "model")
    (tmp_path / "run" / CONSORTIUM_FIGURES).write_text("{}")
    headline = write_member_report(member, tmp_path / "run")
    assert headline[:20] in (tmp_path / "run" / "report.html").read_text()
