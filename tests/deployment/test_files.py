"""Static checks of deploy/. Nothing here builds an image or starts a service."""

import configparser
import re
import shlex
import tomllib
from pathlib import Path

import pytest
import typer.main
import yaml

from fedfraud.cli import app

PROJECT = Path(__file__).parents[2]
DEPLOY = PROJECT / "deploy"


def parses(words):
    """Raises unless the words are a command with its arguments."""
    group = typer.main.get_command(app).commands[words[0]]
    return group.commands[words[1]].make_context(words[1], list(words[2:]))


def test_the_image_holds_every_package_and_does_not_run_as_root():
    dockerfile, allowed = ((DEPLOY / name).read_text() for name in ("Dockerfile", "Dockerfile.dockerignore"))
    copied = {name for line in re.findall(r"^COPY (?!--)(.*) \S+$", dockerfile, re.M) for name in line.split()}
    wheel = tomllib.loads((PROJECT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
    assert set(wheel["packages"]) <= copied == set(re.findall(r"^!(.*)", allowed, re.M))
    assert all((PROJECT / name).exists() for name in copied)
    assert re.findall(r"^USER (\d+)", dockerfile, re.M) == ["10001"]


@pytest.mark.parametrize(("role", "ports"), [("coordinator", ["8443:8443"]), ("member", None)])
def test_a_container_publishes_only_the_members_port(role, ports):
    text = (DEPLOY / f"{role}.compose.yaml").read_text()
    [service] = yaml.safe_load(text)["services"].values()
    assert (service.get("ports"), service["read_only"], service["cap_drop"]) == (ports, True, ["ALL"])
    for line in re.findall(r" ((?:consortium|client) [a-z]+ .*)", text):
        parses(shlex.split(line))
    assert parses(service["command"]).params["folder"]


@pytest.mark.parametrize("role", ["coordinator", "member"])
def test_a_service_runs_a_real_command_as_its_own_user(role):
    unit = configparser.ConfigParser()
    unit.read(DEPLOY / f"fedfraud-{role}.service")
    assert unit["Service"]["User"] == "fedfraud"
    folder = parses(unit["Service"]["ExecStart"].split()[1:]).params["folder"]
    assert str(folder).startswith(f"/var/lib/{unit['Service']['StateDirectory']}/")
