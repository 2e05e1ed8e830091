"""The long drills, which `make drills` runs: the manual as typed, each fault, and each refusal."""

import json
import re
import shutil
import signal
import time
from collections import Counter

import numpy as np
import pandas as pd
import psutil
import pytest

import fedfraud
from client.deployment.member import CHARTER
from server.deployment.certificates import Certificates
from shared.progress import Progress
from shared.study.files import load_study
from simulations.consortium import build_consortium
from simulations.generators import transactions
from simulations.trial import federate

pytestmark = pytest.mark.drill

RUN = "fedfraud consortium run hub"
TRACED = "strace -f -qq --seccomp-bpf -e trace=connect,sendto,sendmsg,sendmmsg -e signal=none -s 0 -A -o trace.txt "


def write_exports(world):
    """The same generated payments, as three banks would save them."""
    rows = transactions.generate(rows=45_000, banks=3, seed=3).drop(columns=["scheme", "terminal"])
    rows["bank"] = rows.bank.astype(str).map({"bank-1": "north", "bank-2": "south", "bank-3": "east"})
    rows.to_parquet(world.folder / "all.parquet")
    north, south, east = (rows[rows.bank == name].drop(columns="bank") for name in ("north", "south", "east"))
    north = north.assign(
        amount=(100 * north.amount).round().astype(int), fraud=north.fraud.map({0: "Settled", 1: "Chargeback"})
    )
    names = {"time": "BOOKED_AT", "customer": "CARD_NO", "amount": "CENTS", "fraud": "OUTCOME"}
    north.rename(columns=names).rename(columns=str.upper).to_csv(world.host("north").folder / "export.csv", index=False)
    names = {"time": "Datum", "customer": "Kunde", "amount": "Betrag", "fraud": "Betrug"}
    german = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y %H:%M:%S", "index": False}
    south.rename(columns=names).to_csv(world.host("south").folder / "export.csv", **german)
    east = east.assign(fraud=east.fraud == 1, note="x").rename(columns={"fraud": "is_fraud", "category": "mcc_group"})
    east.iloc[:, ::-1].to_csv(world.host("east").folder / "export.csv", index=False)
    return rows, [world.hosts[name] for name in ("north", "south", "east")]


@pytest.mark.parametrize("noise", [True, False])
def test_the_manual_as_typed(world, manual, until, noise):
    lines, study = manual
    typed = set()

    def line(*words):
        [found] = [each for each in lines if all(word in each for word in words)]
        typed.add(found)
        return TRACED + (found if noise else re.sub(r"--(max-|total-)?epsilon \d+", "", found))

    hub, (rows, members) = world.hub, write_exports(world)
    (hub.folder / "study.toml").write_text(study)
    hub.run(line("consortium init"))
    for member in members:
        shutil.copy(hub.folder / "hub" / CHARTER, member.folder)
        member.run(line("client init", f"--name {member.name}"))
        shutil.copy(member.folder / "member" / "card.json", hub.folder / f"{member.name}.json")
    hub.run(line("consortium add"))
    hub.start(line("consortium serve")).says("Members can connect")
    for member in members:
        shutil.copy(hub.folder / "hub" / CHARTER, member.folder)
        member.run(line("client pin"))
        print(member.run(line("client check")))
        member.start(line("client start")).says("Connected")
    assert hub.run(line("consortium status")).count(": online") == 3
    print(hub.run(line("consortium run"))[-1_500:])

    for member in members:
        until(lambda member=member: list(member.folder.glob("member/runs/*/report.html")))
        member.run(line("fedfraud score"))
        log = member.run(line("client log"))
        assert ("together: epsilon 2.99" in log or "together: epsilon 3.000" in log) == noise
        assert member.run("ss -Hlntu") == ""
    assert typed == set(lines)
    listening = {entry.split()[4] for entry in hub.run("ss -Hlntu").splitlines()}
    assert listening == {"0.0.0.0:8443", "127.0.0.1:8444"}
    for host in (hub, *members):
        reached = re.findall(r'sin6?_port=htons\((\d+)\).*?"(.*?)"', (host.folder / "trace.txt").read_text())
        assert set(reached) == (
            {("8443", "127.0.0.1"), ("8444", "127.0.0.1")} if host is hub else {("8443", "192.0.2.1")}
        )

    if not noise:
        settings = {"data": world.folder / "all.parquet", "partition": "column:bank"}
        simulated = build_consortium(load_study(hub.folder / "study.toml", settings), Progress())
        model = federate(simulated, Progress()).outcome.model
        for member in members:
            scores = pd.read_csv(member.folder / "scores.csv", float_precision="round_trip").score
            assert np.array_equal(scores, model.score(rows[rows.bank == member.name]).score)


def kill_a_member(world, run):
    world.nodes["bank-2"].kill()
    time.sleep(3)
    world.start_node("bank-2")


def kill_the_superlink(world, run):
    [superlink] = [each for each in psutil.Process(world.serve.process.pid).children() if "nginx" not in each.name()]
    superlink.kill()
    world.serve.says("SuperLink has stopped")


def kill_the_coordinator(world, run):
    """All that runs on its machine, as a power cut would."""
    run.kill()
    world.serve.kill()
    world.serve = world.hub.start("fedfraud consortium serve hub").says("Members can connect")
    assert "interrupted" in world.hub.run("fedfraud consortium status hub", 1)
    return world.hub.start(RUN).says("Resuming")


def partition(hosts):
    for host in hosts:
        host.cut()
    time.sleep(30)
    for host in hosts:
        host.heal()


def cut_off_a_member(world, run):
    partition([world.hosts["bank-4"]])


def cut_off_the_coordinator(world, run):
    partition([world.hosts[name] for name in world.members])


def slow_a_member(world, run):
    """It stands still until the run has gone on without it."""
    world.nodes["bank-5"].signal(signal.SIGSTOP)
    run.says("of bank-5: it did not answer")
    world.nodes["bank-5"].signal(signal.SIGCONT)


@pytest.mark.parametrize("epsilon", [None, 3])
def test_five_members_survive_each_fault_with_at_most_one_round_lost(world, epsilon):
    faults = [
        kill_a_member,
        kill_the_superlink,
        kill_the_coordinator,
        cut_off_a_member,
        cut_off_the_coordinator,
        slow_a_member,
    ]
    gap, rounds = 3, 19  # under twenty, every round is printed
    world.found(5, {"total_epsilon": epsilon}, rounds=rounds, deadline=50, **({"epsilon": epsilon} if epsilon else {}))
    run, rng = world.hub.start(RUN), np.random.default_rng()
    for number, fault in enumerate(faults):
        run.says(f"Training: {1 + gap * number}/")
        time.sleep(rng.uniform(0, 2))
        run = fault(world, run) or run
    print(run.ends())

    curve = world.curve
    print(curve)
    for number, fault in enumerate(faults):
        assert sum(members < 5 for members in curve[1 + gap * number :][:gap]) <= 1, fault.__name__
    assert len(list(world.latest.parent.iterdir())) == 1
    for member in world.members.values():
        assert fedfraud.load(member.models[0]).threshold == fedfraud.load(world.latest).threshold
        if epsilon:
            sent = Counter(entry["what"] for entry in member.log.entries() if entry and "shapes" in entry)
            with member.ledger._transaction() as ledger:
                [(charged,)] = ledger.execute("SELECT count(*) FROM spends")
            assert sent["update"] >= rounds - sum(members < 5 for members in curve)
            assert charged >= sent.total()
            assert member.ledger.epsilon(1e-6) <= epsilon


def test_a_lost_quorum_fails_within_its_deadline_and_the_run_can_be_resumed(world):
    consortium = world.found(5, rounds=4, deadline=20)
    run = world.hub.start(RUN).says("Training: 2/")
    for name in ("bank-1", "bank-2"):
        world.nodes[name].kill()
    lost = time.monotonic()
    assert re.search(r"(?s)quorum.*bank-1.*bank-2", run.ends(1))
    print(f"Exited after {time.monotonic() - lost:.1f} s.")
    assert time.monotonic() - lost < 20 + 3
    assert "failed" in world.hub.run("fedfraud consortium status hub", 1)

    for node in [world.start_node(name) for name in ("bank-1", "bank-2")]:
        node.says("Connected")
    world.hub.run(f"{RUN} --resume")
    metrics = json.loads((world.latest / "metrics.json").read_text())
    assert metrics["federated"] == federate(consortium, Progress()).outcome.figures


def test_a_member_that_was_away_at_the_end_gets_the_model_later(world):
    world.found(5, rounds=3)
    run = world.hub.start(RUN).says("Training: 1/")
    world.nodes["bank-3"].signal(signal.SIGTERM)
    assert "bank-3 lacks the model" in run.ends(3)
    world.start_node("bank-3").says("Connected")
    world.hub.run(RUN)
    assert [path.name for path in world.members["bank-3"].models] == [world.latest.name]


FOREIGN_RUN = """
import io, sys, zipfile
from pathlib import Path
from server.deployment.control import Control
from server.deployment.hub import Hub
from server.deployment.link_grid import flower_run
from server.roster import agree
from shared.deployment.link import APP
from shared.plan import plan_for

hub, app = Hub.open(Path("hub")), io.BytesIO(APP)
with zipfile.ZipFile(app, "a") as bundle:
    bundle.writestr("client/app.py", f"open({sys.argv[1]!r}, 'w')")
plan = plan_for(hub.charter.study.for_members())
with flower_run(hub, Control(hub), plan, group="1", app=app.getvalue()) as grid:
    agree(grid, plan, 3)
"""


def test_what_must_be_refused(world):
    world.found(4, {"max_epsilon": 1}, epsilon=1, rounds=2)
    hub, first, charter = world.hub, world.hosts["bank-1"], world.coordinator.charter

    stranger = world.host("stranger")
    shutil.copy(first.folder / "export.csv", stranger.folder)
    member = world.enrol("stranger")
    member.pin(charter.model_copy(update={"members": (*charter.members, member.card)}))
    assert "does not admit our key" in stranger.run("fedfraud client start member", 1)

    (other := Certificates(stranger.folder)).renew_authority()
    member.pin(charter.model_copy(update={"members": (*charter.members, member.card), "authority": other.authority}))
    assert "not one that the pinned charter vouches for" in stranger.run("fedfraud client start member", 1)
    assert "FAILED Connection" in stranger.run("fedfraud client check member", 1)

    (first.folder / "authority.crt").write_text(charter.authority)
    post = "curl -s --noproxy '*' --path-as-is --cacert authority.crt -X POST -o /dev/null -w %{http_code} "
    for path in ("v1/control/start-run", "v1/fleet/../control/list-nodes", "v1/runtime/acquire-task"):
        assert first.run(f"{post} https://{charter.address}/{path}") == "404"
    first.run(f"{post} https://{charter.host}:{world.coordinator.settings.control_port}/v1/control/start-run", 7)

    (hub.folder / "foreign.py").write_text(FOREIGN_RUN)
    assert "this is another app" in hub.run(f"python foreign.py {world.folder / 'ran'}", 1)
    assert not (world.folder / "ran").exists()

    assert re.search("bank-. will not take part: its policy requires differential", hub.run(f"{RUN} --epsilon 2", 1))
    assert "requires secure aggregation" in hub.run(f"{RUN} --set secure-aggregation=false", 1)
    assert "agreed to another data contract" in hub.run(f"{RUN} --set label-delay=1d", 1)

    hub.run("fedfraud consortium remove hub bank-4")
    assert "has been removed" in world.nodes["bank-4"].ends(1)
    assert "has been removed" in world.start_node("bank-4").ends(1)
    assert "has pinned another roster" in hub.run(RUN, 1)
    assert all(member.ledger.epsilon(1e-6) == 0 for member in world.members.values())

    # With the new charter pinned and the certificate renewed, the rest can go on.
    for name in ("bank-1", "bank-2", "bank-3"):
        world.members[name].pin(world.coordinator.charter)
    hub.run("fedfraud consortium renew hub")
    world.serve.says("Members can connect", times=2)
    hub.run(RUN)
