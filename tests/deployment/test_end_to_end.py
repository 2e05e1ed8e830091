"""One short deployment of real processes on loopback, and the rehearsal engine."""

import json
import ssl

import httpx
import numpy as np
import pandas as pd
import psutil
import pytest
from flwr.app import Message, Metadata, RecordDict
from flwr.proto.message_pb2 import ObjectTree
from flwr.supercore.run import RunNotRunningException

import fedfraud
from client.deployment.fleet import Fleet
from shared.detectors.weights import get_weights
from shared.progress import Progress
from simulations.trial import federate


def test_three_members_get_the_embedded_engines_model_and_a_report(world, until):
    consortium = world.found(3, rounds=2)
    run = world.hub.start("fedfraud consortium run hub")
    expected = federate(consortium, Progress()).outcome
    run.ends()

    assert json.loads((world.latest / "metrics.json").read_text())["federated"] == expected.figures
    for name, member in world.members.items():
        export = world.hosts[name].folder / "export.csv"
        assert fedfraud.load(member.models[0]).score(export).equals(expected.model.score(export))
    status = json.loads(world.hub.run("fedfraud consortium status hub --json"))
    assert (status["run"]["state"], set(status["members"].values())) == ("finished", {"online"})

    charter = world.coordinator.charter
    with httpx.Client(verify=ssl.create_default_context(cadata=charter.authority), trust_env=False) as member:
        for path in ("v1/control/list-nodes", "v1/fleet/%2e%2e/control/list-nodes", "v1/fleet/get-fab", "docs"):
            assert member.post(f"https://{charter.address}/{path}").status_code == 404
    assert not [each for each in psutil.Process(world.nodes["bank-1"].process.pid).net_connections() if not each.raddr]

    # A member cannot ask another in the coordinator's name.
    (fleet := Fleet(world.members["bank-2"])).identify()
    forged = Message(metadata=Metadata(1, "id", 1, 2, "", "", 0, 1, "query"), content=RecordDict())
    with pytest.raises(RunNotRunningException):
        fleet.send(forged, ObjectTree(object_id="id"), 0)
    assert "only its own replies" in (world.coordinator.state / "superlink.log").read_text()

    world.hub.run("fedfraud consortium remove hub bank-3")
    assert "does not admit our key" in world.nodes["bank-3"].ends(1)
    report = world.members["bank-1"].models[0] / "report.html"
    until(report.exists)
    own = json.loads(report.with_name("metrics.json").read_text())["member"]
    assert own["gain"] == own["federated"] - own["alone"]


def test_the_deployment_engine_equals_the_embedded_one_and_leaves_nothing(consortium_of, monkeypatch):
    monkeypatch.setattr("simulations.engines.deployment.find_nginx", lambda: None)
    before = set(psutil.Process().children(recursive=True))
    embedded, rehearsed = (
        federate(consortium_of(engine=engine, secure_aggregation=False, participation=0.7), Progress()).outcome
        for engine in ("embedded", "deployment")
    )
    assert np.array_equal(get_weights(embedded.model.network), get_weights(rehearsed.model.network))
    assert embedded.figures == rehearsed.figures
    assert set(psutil.Process().children(recursive=True)) <= before


def test_signals_are_refreshed_without_training_and_the_coordinator_never_holds_the_key(world):
    world.found(
        3, {"shared_columns": ("terminal",)}, shared_entity="terminal", rounds=1, **{"signals.until": "2025-04-20"}
    )
    world.hub.run("fedfraud consortium run hub")
    member, export = world.members["bank-1"], world.hosts["bank-1"].folder / "export.csv"
    model = fedfraud.load(member.models[0])
    with pytest.warns(UserWarning, match="stale: it ends at 2025-04-20"):
        before = model.score(export)
    assert model.fallback and not list((member.models[0] / "model").rglob("key"))

    refresh = "fedfraud consortium refresh hub --set signals.until=2025-05-01"
    assert "now ends at 2025-05-01" in world.hub.run(refresh)
    assert "up to date" in world.hub.run(refresh)
    after, early = model.score(export), (pd.read_csv(export).time < "2025-04-21").to_numpy()
    assert after[early].equals(before[early]) and not after[~early].equals(before[~early])
    assert len(member.models) == 1 and [entry["what"] for entry in member.log.entries()].count("signals") == 2

    [key] = {(each.signals / "key").read_bytes() for each in world.members.values()}
    assert not any(key in path.read_bytes() for path in world.hub.folder.rglob("*") if path.is_file())
