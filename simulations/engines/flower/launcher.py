"""The `flwr` command of the activated environment: Flower's own, with a federation that fits the study.

An app cannot tell Flower how many nodes it needs, and the default is two nodes with two cores each. So
`flwr run` of this project gets a `--federation-config` here. Anything that the user states there wins.
"""

import argparse
import os
import sys
import tomllib
from contextlib import chdir
from pathlib import Path
from typing import Any

from shared.errors import FedfraudError, InputError, suggestion
from shared.study.settings import DEFAULT_BANKS
from shared.switches import on_cluster, switched
from simulations.engines.flower.ray_node import cores, gpu_share, local_gpus

# For a partition column, whose values nobody has counted yet. An idle node costs next to nothing.
SPARE_NODES = 100


def main() -> None:
    os.environ.update(switched(os.environ))
    try:
        sys.argv = ["flwr", *with_federation(sys.argv[1:])]
    except FedfraudError as error:
        sys.exit(f"Error: {error}")
    from flwr.cli.app import app

    app(prog_name="flwr")


def with_federation(arguments: list[str]) -> list[str]:
    """Flower's arguments, with the nodes and resources added if they start a run of this project."""
    if arguments[:1] != ["run"] or "--help" in arguments:
        return arguments
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("app", nargs="?", default=".")
    parser.add_argument("superlink", nargs="?")
    parser.add_argument("--run-config", "-c", action="append")
    parser.add_argument("--federation-config", action="append")
    parser.add_argument("--federation")
    parser.add_argument("--format")
    parser.add_argument("--stream", action="store_true")

    from click import ClickException
    from flwr.common.config import parse_config_args

    try:
        options, _ = parser.parse_known_intermixed_args(arguments[1:])
        project = tomllib.loads((Path(options.app).expanduser() / "pyproject.toml").read_text("utf-8"))
        app = project["tool"]["flwr"]["app"]
        if not app["components"]["serverapp"].startswith("simulations.engines.flower."):
            return arguments
        run_config = app["config"] | parse_config_args(options.run_config)
        stated = parse_config_args(options.federation_config)
    except (argparse.ArgumentError, ClickException, KeyError, OSError, ValueError):
        # Another app, or a fault that Flower will explain.
        return arguments
    _check_keys(run_config, app["config"])
    if any(text.endswith(".toml") for text in options.federation_config or []):
        # Flower takes such a file only by itself.
        return arguments
    stated = {key.replace("_", "-"): value for key, value in stated.items()}
    added = [f"{key}={value}" for key, value in _federation(run_config, stated).items() if key not in stated]
    return [*arguments, "--federation-config", " ".join(added)] if added else arguments


def _check_keys(run_config: dict[str, Any], declared: dict[str, Any]) -> None:
    for key in run_config.keys() - declared.keys():
        raise InputError(
            f"--run-config has no key {key!r}. {suggestion(key, declared, listed=len(declared))}\n"
            "Give any other setting as set='KEY=VALUE'."
        )


def _federation(run_config: dict[str, Any], stated: dict[str, Any]) -> dict[str, float]:
    from simulations.engines.flower.run_config import banks_follow_data, project_folder, study_of

    with chdir(project_folder()):
        study = study_of(run_config)
    nodes = SPARE_NODES if banks_follow_data(study) else study.simulation.banks or DEFAULT_BANKS
    federation: dict[str, float] = {"num-supernodes": nodes, "client-resources-num-cpus": 1}
    sized_by_user = stated.keys() & {"client-resources-num-cpus", "init-args-num-cpus"}
    if on_cluster(os.environ) or sized_by_user:
        return federation
    if isinstance(stated.get("num-supernodes"), int):
        nodes = max(1, stated["num-supernodes"])
    # Flower starts an actor on every core that Ray has, whether or not there is a bank for it.
    actors = federation["init-args-num-cpus"] = min(nodes, study.simulation.workers or cores())
    if gpus := local_gpus(study.training.device):
        federation["client-resources-num-gpus"] = gpu_share(gpus, actors)
    return federation


if __name__ == "__main__":
    main()
