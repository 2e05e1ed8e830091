"""What is settled before Flower starts: the activate script, the federation's size and the study."""

import inspect
import os
import subprocess
import sys
from pathlib import Path

import pytest

from shared.errors import InputError
from shared.study.settings import DEFAULT_BANKS
from shared.switches import SWITCHES, switched
from simulations.engines.flower.activation import prepare
from simulations.engines.flower.launcher import with_federation
from simulations.engines.flower.ray_node import cores, gpu_share
from simulations.engines.flower.run_config import study_of

PROJECT = Path(__file__).parents[3]


@pytest.fixture(autouse=True)
def switches(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    for name, value in SWITCHES.items():
        monkeypatch.setenv(name, value)


def federation(*arguments: str) -> dict:
    """The federation as Flower reads it from the launcher's arguments."""
    from flwr.common.config import parse_config_args
    from flwr.supercore.utils import simulation_config_from_json

    given = with_federation(["run", str(PROJECT), "--stream", *arguments])
    config = parse_config_args([given[i + 1] for i, flag in enumerate(given) if flag == "--federation-config"])
    simulation_config_from_json({key.replace("-", "_"): value for key, value in config.items()})
    return config


@pytest.mark.parametrize(
    ("arguments", "nodes"),
    [
        ([], DEFAULT_BANKS),
        (["--run-config", "banks=8"], 8),
        (["-c", "set='banks=7 alpha=0.1'"], 7),
        (["-c", "partition='column:region'"], 100),
        (["--federation-config", "num-supernodes=9"], 9),
    ],
)
def test_the_federation_fits_the_study(arguments, nodes):
    config = federation(*arguments)
    assert (config["num-supernodes"], config["client-resources-num-cpus"]) == (nodes, 1)
    assert config["init-args-num-cpus"] == min(nodes, cores())


def test_the_users_own_resources_win():
    config = federation("--federation-config", "client-resources-num-cpus=4")
    assert config == {"num-supernodes": 5, "client-resources-num-cpus": 4}


def test_other_commands_and_apps_pass_unchanged(tmp_path):
    for arguments in (["list"], ["run", str(tmp_path)], ["run", "--help"], []):
        assert with_federation(arguments) == arguments


@pytest.mark.parametrize(
    ("run_config", "message"),
    [("round=3", "Did you mean 'rounds'"), ("rounds=0", "rounds"), ("set='alpah=1'", "alpha")],
)
def test_a_bad_setting_is_refused_before_flower_starts(run_config, message):
    with pytest.raises(InputError, match=message):
        federation("-c", run_config)


def test_run_config_overrides_only_what_it_states(tmp_path):
    file = tmp_path / "study.toml"
    file.write_text("seed = 7\n[training]\nrounds = 9\n")
    study = study_of({"study": str(file), "rounds": "", "seed": 0, "entity": "card,shop", "time": "when"})
    assert (study.training.rounds, study.seed, study.data.entities) == (9, 0, ("card", "shop"))


def test_activation_can_be_repeated_and_undone(tmp_path):
    venv = tmp_path / "a venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    prepare(venv)
    once = (venv / "bin" / "activate").read_text()
    prepare(venv)
    assert (venv / "bin" / "activate").read_text() == once

    script = 'set -eu; . "$1/bin/activate"; command -v flwr; env; deactivate; echo ---; env'
    own = {"PATH": os.defpath, "RAY_USAGE_STATS_ENABLED": "0"}
    shown = subprocess.check_output(["sh", "-c", script, "sh", venv], env=own, text=True)
    active, after = (part.splitlines() for part in shown.split("---"))
    assert active[0] == str(venv / "flower" / "bin" / "flwr")
    assert {f"{name}={value}" for name, value in SWITCHES.items()} <= set(active)
    assert [line for line in after if line.startswith(("FLWR", "RAY", "_FED"))] == ["RAY_USAGE_STATS_ENABLED=0"]


def test_ray_leaves_loopback_only_for_a_cluster():
    assert switched({})["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    assert switched({"RAY_ADDRESS": "auto"})["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "1"


@pytest.mark.parametrize(("gpus", "actors", "share"), [(0, 4, 0), (1, 3, 0.3333), (2, 5, 0.3333), (8, 5, 1)])
def test_every_actor_gets_a_share_that_fits_one_gpu(gpus, actors, share):
    assert gpu_share(gpus, actors) == share


def test_ray_still_starts_the_omitted_services_by_those_names():
    from ray._private.node import Node

    starts = inspect.getsource(Node.start_head_processes) + inspect.getsource(Node.start_ray_processes)
    for starter in ("start_api_server", "start_monitor", "start_log_monitor"):
        assert f"self.{starter}(" in starts
