"""Real runs on Flower and Ray, started as a user starts them and watched from outside."""

import ipaddress
import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import psutil
import pytest

import fedfraud
from shared.switches import SWITCHES
from simulations.engines.flower.activation import prepare
from simulations.engines.flower.superlink import stop_superlink
from simulations.generators import transactions

PROJECT = Path(__file__).parents[3]
SIMULATE = [sys.executable, "-m", "fedfraud", "simulate", "--set", "rows=6000", "--baselines", "none"]
TINY = [*SIMULATE, "--rounds", "2", "--banks", "3", "--seed", "4"]


@cache
def loopback_only() -> list[str]:
    """A command prefix that cuts off every other network, where the system allows it."""
    for flags in ("-n", "-rn"):
        prefix = ["unshare", flags, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        if shutil.which("unshare") and subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            return prefix
    return []


@pytest.fixture
def environment(tmp_path):
    """A user with an empty temporary folder, whose environment is not activated."""
    home = tmp_path / "home"
    home.mkdir()
    # Should a change bring Ray's dashboard back, the test must fail without a probe leaving the machine.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("FLWR_", "RAY_", "_FEDFRAUD", "_OLD_"))}
    # Short enough to hold Ray's sockets, so that Ray's folder is made here too.
    with tempfile.TemporaryDirectory(prefix="t", dir="/tmp") as temp:
        yield kept | SWITCHES | {"HOME": str(home), "TMPDIR": temp}


@dataclass
class Ended:
    status: int
    output: str
    started: set[psutil.Process]


def watch(command, environment, folder, *, interrupt=None) -> Ended:
    """Run a command and note every process under it. `interrupt` is sent as soon as Ray is up."""
    started: set[psutil.Process] = set()
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(
            [*loopback_only(), *map(str, command)],
            env=environment,
            cwd=folder,
            stdout=output,
            stderr=output,
            # A shell's background job ignores Ctrl-C, and so would whatever it starts.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        deadline = time.monotonic() + 300
        try:
            while process.poll() is None:
                assert time.monotonic() < deadline
                with suppress(psutil.Error):
                    children = process.children(recursive=True)
                    started.update(children)
                    if interrupt and any(child.name().startswith("ray::") for child in children):
                        process.send_signal(interrupt)
                        interrupt = None
                time.sleep(0.1)
        except BaseException:
            for member in (process, *started):
                with suppress(psutil.Error):
                    member.kill()
            raise
        output.seek(0)
        return Ended(process.returncode, output.read(), started)


def leftovers(ended: Ended, environment) -> list:
    processes = []
    for process in ended.started:
        with suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                processes.append(process)
    temp = Path(environment["TMPDIR"])
    return [*processes, *temp.glob("fedfraud-*"), *temp.glob("ray")]


def scores(out: Path) -> np.ndarray:
    rows = transactions.generate(rows=2000, banks=3, seed=9)
    return fedfraud.load(out / "model").score(rows)["score"].to_numpy()


def test_one_seed_gives_the_same_scores_on_both_engines_and_nothing_is_left(environment, tmp_path):
    embedded = watch([*TINY, "--out", "embedded"], environment, tmp_path)
    flower = watch([*TINY, "--engine", "flower", "--out", "flower"], environment, tmp_path)

    assert (embedded.status, flower.status) == (0, 0), embedded.output + flower.output
    assert leftovers(flower, environment) == []
    assert scores(tmp_path / "embedded").std() > 0
    np.testing.assert_allclose(scores(tmp_path / "flower"), scores(tmp_path / "embedded"), atol=1e-6)


def test_a_failed_run_gives_its_cause_and_a_failing_status(environment, tmp_path):
    ended = watch([*TINY, "--engine", "flower", "--set", "deadline=0.001"], environment, tmp_path)

    assert ended.status != 0
    assert "within 0.001 seconds" in ended.output
    assert "Traceback" not in ended.output
    assert leftovers(ended, environment) == []


@pytest.mark.parametrize("interrupt", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda s: s.name)
def test_an_interrupted_run_leaves_nothing(environment, tmp_path, interrupt):
    command = [*SIMULATE, "--engine", "flower", "--rounds", "5000"]
    ended = watch(command, environment, tmp_path, interrupt=interrupt)

    assert ended.status != 0
    assert len(ended.started) > 4, ended.output
    # After SIGKILL there is nobody to wait for the tidying, so it ends a little later.
    deadline = time.monotonic() + (15 if interrupt == signal.SIGKILL else 0)
    while leftovers(ended, environment) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert leftovers(ended, environment) == []


@pytest.fixture
def activate(tmp_path):
    """The activate script of an environment like this one, so that a user's own SuperLink is left alone."""
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    for program in Path(sys.executable).parent.glob("fl*"):
        (venv / "bin" / program.name).symlink_to(program)
    (venv / "bin" / "python").unlink()
    (venv / "bin" / "python").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    (venv / "bin" / "python").chmod(0o755)
    prepare(venv)
    yield venv / "bin" / "activate"
    stop_superlink(venv / "flower" / "home")


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_plain_flwr_run_takes_overrides_and_stays_on_loopback(environment, activate, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    script = f"""
        . {shlex.quote(str(activate))}
        export FLWR_LOCAL_SUPERLINK_HTTP_API_PORT={port}
        flwr run . --stream --run-config "rounds=2 banks=3 set='rows=6000' out='~/plain'"
        flwr run . --stream --run-config "data='absent.csv'"
        python -m simulations.engines.flower.superlink
    """
    trace = tmp_path / "trace"
    strace = ["strace", "-f", "--seccomp-bpf", "-s", "300", "-o", trace]
    calls = ["-e", "trace=execve,bind,connect,sendto,sendmsg,sendmmsg", "-e", "signal=none"]
    # Only the activate script sets the switches here.
    bare = {name: value for name, value in environment.items() if name not in SWITCHES}
    ended = watch([*strace, *calls, "bash", "-c", script], bare, PROJECT)

    out = tmp_path / "home" / "plain"
    assert str(out) in ended.output, ended.output
    study = tomllib.loads((out / "study.toml").read_text())
    assert (study["training"]["rounds"], study["simulation"]["banks"]) == (2, 3)
    assert "(3 simulated SuperNodes)" in ended.output
    assert "(5 simulated SuperNodes)" in ended.output
    assert scores(out).std() > 0
    assert "pooled" in json.loads((out / "metrics.json").read_text())
    assert re.search(r"Error: .*absent\.csv", ended.output)
    assert "Traceback" not in ended.output
    assert "Stopped the local SuperLink." in ended.output
    assert leftovers(ended, environment) == []

    traced = trace.read_text(errors="replace")
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', traced))
    assert "127.0.0.1" in addresses
    assert {a for a in addresses if not ipaddress.ip_address(a.removeprefix("::ffff:")).is_loopback} == set()
    programs = [line for line in traced.splitlines() if " execve(" in line]
    assert not [line for line in programs if re.search(r'dashboard/dashboard\.py|/uv"|"pip"', line)]

    bundles = activate.parents[1] / "flower" / "home" / "apps"
    assert {file.name for file in bundles.rglob("*") if file.is_file()} == {"pyproject.toml"}
