"""The engine's own process: Ray, Flower's simulation runtime and the coordinator.

`flwr run` reaches the same runtime through four other processes, each of which must import Flower first.
Here one call starts it, so there is no SuperLink to wait for or to leave behind.
"""

import math
import os
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp
from flwr.simulation import run_simulation

from shared.errors import FedfraudError, RunError
from shared.study.files import load_study
from shared.study.settings import Study
from shared.switches import on_cluster
from simulations.engines.flower.cleanup import adopt_orphans, exit_with_session
from simulations.engines.flower.nodes import StagedClientApp, seat_banks, simulated_nodes
from simulations.engines.flower.ray_node import (
    cores,
    gpu_share,
    local_gpus,
    omit_cloud_services,
    omit_log_relay,
)
from simulations.engines.flower.workspace import Workspace

_ACTOR_MODULES = ("simulations.engines.flower.nodes", "simulations.staging", "client.app")


def main(workspace: Workspace, members: int) -> None:
    adopt_orphans()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        study = load_study(workspace.study)
        # Nothing is imported meanwhile: Ray forks as it starts, and a child can hang on another thread's lock.
        resources = _join_cluster(study, members) if on_cluster(os.environ) else _start_ray(study, members)
        run_simulation(
            _server_app(workspace, members),
            StagedClientApp(workspace.banks, workspace.bank_log),
            num_supernodes=members,
            backend_config={"client_resources": {**resources}},
        )
    except Exception as error:
        _fail(workspace, error)


def _start_ray(study: Study, members: int) -> dict[str, float]:
    """Start Ray here, and return what each actor gets. Flower fills every core that Ray has with one."""
    import ray

    actors = min(members, study.simulation.workers or cores())
    gpus = local_gpus(study.training.device)
    omit_cloud_services()
    omit_log_relay()
    # Ray starts a worker for each core at once. These get on with their imports before any bank is asked.
    os.environ.update(RAY_preload_python_modules=",".join(_ACTOR_MODULES))
    ray.init(address="local", num_cpus=actors, num_gpus=gpus, include_dashboard=False, log_to_driver=False)
    return {"num_cpus": 1, "num_gpus": gpu_share(gpus, actors)}


def _join_cluster(study: Study, members: int) -> dict[str, float]:
    import ray

    ray.init(runtime_env={"env_vars": {"OMP_NUM_THREADS": "1"}}, log_to_driver=False)
    cluster = ray.cluster_resources()
    gpus = 0 if study.training.device == "cpu" else cluster.get("GPU", 0)
    actors = min(members, study.simulation.workers or members, math.floor(cluster.get("CPU", 0)))
    if not actors:
        raise RunError("The Ray cluster at RAY_ADDRESS offers no cores. Start its workers first.")
    return {"num_cpus": 1, "num_gpus": gpu_share(gpus, actors)}


def _server_app(workspace: Workspace, members: int) -> ServerApp:
    """The coordinator's ServerApp, held back until the banks are staged."""
    app = ServerApp()

    @app.main()
    def coordinate(grid: Grid, context: Context) -> None:
        try:
            from server.app import app as coordinator

            while not workspace.staged.exists():
                time.sleep(0.01)
            context.run_config = {
                "study": str(workspace.study),
                "members": members,
                "out": str(workspace.root),
            }
            coordinator(seat_banks(grid, workspace.banks, simulated_nodes(grid, members)), context)
        except Exception as error:
            _fail(workspace, error)
        workspace.finished.touch()

    return app


def _fail(workspace: Workspace, error: BaseException) -> NoReturn:
    if isinstance(error, FedfraudError):
        message = str(error)
    else:
        # Flower wraps a failure in two more, neither of which says what happened.
        while error.__cause__:
            error = error.__cause__
        place = traceback.extract_tb(error.__traceback__)[-1:]
        where = "".join(f" ({frame.filename}, line {frame.lineno})" for frame in place)
        message = f"The run on Flower failed with {type(error).__name__}: {error}{where}"
    # The first failure is the cause. Others may follow from the killing of Ray.
    with suppress(OSError), workspace.failure.open("x", encoding="utf-8") as file:
        file.write(message)
    exit_with_session(1)


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    exit_with_session(0)


if __name__ == "__main__":
    main(Workspace(Path(sys.argv[1])), int(sys.argv[2]))
