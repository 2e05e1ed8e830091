"""A consortium of real processes. In the drills each party has a network namespace."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from client.deployment.member import Member, MemberSettings
from server.deployment.hub import Hub
from server.deployment.serving import find_nginx
from shared.progress import Progress
from shared.study.files import load_study, override
from shared.study.privacy import Policy
from simulations.consortium import build_consortium
from simulations.generators import transactions

HUB_IP, HUB_NAME = "192.0.2.1", "hub.example.org"
SMALL = {"hidden-size": 16, "embedding-size": 8, "min-epoch-steps": 4, "secure-aggregation": True}


def wait_until(condition, seconds=180):
    end = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < end, "waited in vain"
        time.sleep(0.05)
    return found


class Command:
    def __init__(self, host, line):
        self._log = host.folder / f"output-{len(list(host.folder.glob('output-*')))}.txt"
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*host.prefix, "sh", "-c", f"cd '{host.folder}' && exec {line}"],
                stdout=log,
                stderr=log,
                env=os.environ | {"PATH": path, "PYTHONUNBUFFERED": "1"},
                process_group=0,
            )

    @property
    def output(self):
        return self._log.read_text()

    def says(self, text, times=1):
        wait_until(lambda: self.output.count(text) >= times or self.process.poll() is not None)
        assert self.output.count(text) >= times, self.output
        return self

    def ends(self, status=0, seconds=900):
        assert self.process.wait(seconds) == status, self.output
        return self.output

    def signal(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.process.wait()


class Host:
    def __init__(self, world, name):
        self.world, self.name, self.folder, self.prefix = world, name, world.folder / name, []
        self.folder.mkdir()
        if not world.isolated:
            return
        hosts = self.folder / "hosts"
        hosts.write_text(f"127.0.0.1 localhost\n{HUB_IP} {HUB_NAME}\n")
        setup = "unshare -nm sh -c 'ip link set lo up && mount --bind hosts /etc/hosts && echo up && exec sleep 9999'"
        self.pid = self.start(setup).says("up").process.pid
        self.prefix = ["nsenter", "-t", str(self.pid), "-n", "-m"]
        if name == "hub":
            self.do(f"ip link add hub type bridge; ip addr add {HUB_IP}/24 dev hub; ip link set hub up")
        else:
            world.hub.do(f"ip link add {name} master hub up type veth peer name wan netns {self.pid}")
            self.do(f"ip addr add 192.0.2.{len(world.hosts) + 1}/24 dev wan; ip link set wan up")

    def start(self, line):
        self.world.commands.append(Command(self, line))
        return self.world.commands[-1]

    def run(self, line, status=0):
        return self.start(line).ends(status)

    def do(self, script):
        subprocess.run([*self.prefix, "sh", "-ec", script], check=True)

    def cut(self):
        """Its packets vanish without a reset, as in a real partition."""
        self.world.hub.do(f"ip link set {self.name} nomaster")

    def heal(self):
        self.world.hub.do(f"ip link set {self.name} master hub")


class World:
    def __init__(self, folder, *, isolated):
        self.folder, self.isolated, self.commands, self.hosts, self.nodes = folder, isolated, [], {}, {}

    def host(self, name):
        self.hosts[name] = Host(self, name)
        return self.hosts[name]

    def found(self, members, policy=None, **settings):
        """Enrol generated banks, start everything, and return the same consortium as a simulation has it."""
        rows = transactions.generate(rows=3_000 * members, banks=members, seed=2).drop(columns="scheme")
        rows = rows if "shared_entity" in settings else rows.drop(columns="terminal")
        rows.to_parquet(self.folder / "all.parquet")
        roles = {"label": "fraud", "time": "time", "amount": "amount", "entities": "customer", "label-delay": "3d"}
        study = load_study(None, roles | SMALL | {"data": self.folder / "all.parquet", "partition": "column:bank"})
        consortium = build_consortium(override(study, settings), Progress())
        with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
            ports = {"port": one.getsockname()[1], "control_port": other.getsockname()[1]}
        host = HUB_NAME if self.isolated else "127.0.0.1"
        self.coordinator = Hub.create(self.hub.folder / "hub", consortium.study, host=host, listen=None, **ports)
        self.members = {}
        for name, own in rows.groupby("bank", observed=True):
            own.to_csv(self.host(name).folder / "export.csv", index=False)
            self.members[name] = self.enrol(name, policy)
        self.coordinator.add(*(member.card for member in self.members.values()))
        self.serve = self.hub.start("fedfraud consortium serve hub")
        for name, member in self.members.items():
            member.pin(self.coordinator.charter)
            self.start_node(name)
        for node in self.nodes.values():
            node.says("Connected")
        return consortium

    def enrol(self, name, policy=None):
        settings = MemberSettings(name=name, data="../export.csv")
        rules = Policy(require_secure_aggregation=True, **policy or {})
        return Member.enrol(self.hosts[name].folder / "member", self.coordinator.charter, settings, rules)

    def start_node(self, name):
        self.nodes[name] = self.hosts[name].start("fedfraud client start member")
        return self.nodes[name]

    @property
    def latest(self):
        return max((self.hub.folder / "hub" / "runs").iterdir())

    @property
    def curve(self):
        """How many members' updates each round had."""
        return [point["members"] for point in json.loads((self.latest / "metrics.json").read_text())["run"]["curve"]]

    def close(self):
        for command in reversed(self.commands):
            command.signal(signal.SIGCONT)
            command.signal(signal.SIGTERM)
        for command in self.commands:
            with suppress(subprocess.TimeoutExpired):
                command.process.wait(10)
            command.kill()


@pytest.fixture
def world(request, tmp_path):
    drill = request.node.get_closest_marker("drill") is not None
    if drill:
        assert os.geteuid() == 0 and find_nginx() and shutil.which("strace"), "drills need root, nginx and strace"
    elif not find_nginx():
        pytest.skip("nginx is not installed")
    world = World(tmp_path, isolated=drill)
    try:
        world.hub = world.host("hub")
        yield world
    finally:
        world.close()


@pytest.fixture
def until():
    return wait_until


@pytest.fixture(scope="session")
def manual():
    """The commands of docs/deployment.md, by how each starts, and its study."""
    page = (Path(__file__).parents[2] / "docs" / "deployment.md").read_text()
    lines = "".join(re.findall(r"```sh\n(.*?)```", page, re.S)).replace("\\\n", "").splitlines()
    return lines, re.search(r"```toml\n(.*?)```", page, re.S)[1]
