"""What `flwr run` loads: a whole simulation, from the rows to the report, inside Flower's own process.

Flower starts a process for each run and imports this module before it starts Ray. That import is the only
moment at which Ray can still be set up, so it has side effects, and nothing else should import this module.
"""

import atexit
import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from shared.errors import FedfraudError, InputError
from shared.progress import PrintedProgress, Progress
from shared.study.files import override
from shared.study.settings import Study
from shared.switches import switched
from simulations.engines.flower.cleanup import private_folder
from simulations.engines.flower.nodes import StagedClientApp, seat_banks, simulated_nodes
from simulations.engines.flower.ray_node import omit_cloud_services, ray_folder
from simulations.engines.flower.run_config import banks_follow_data, out_of, project_folder, study_of

if TYPE_CHECKING:
    from client.institution import Institution
    from server.outcome import Outcome

_folders = ExitStack()
atexit.register(_folders.close)
_banks = _folders.enter_context(private_folder())
os.environ.update(switched(os.environ), RAY_TMPDIR=str(_folders.enter_context(ray_folder())))
# The baselines fork this process, and a forked child hangs on any OpenMP threads that it has started.
os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")
os.chdir(project_folder())
omit_cloud_services()

client = StagedClientApp(_banks)
server = ServerApp()


@server.main()
def _simulate(grid: Grid, context: Context) -> None:
    from simulations.results import fresh_folder
    from simulations.simulate import simulate
    from simulations.summary import print_summary

    try:
        study = study_of(context.run_config)
        nodes = simulated_nodes(grid)
        if study.simulation.banks is None and not banks_follow_data(study):
            study = override(study, {"banks": len(nodes)})
        out = out_of(context.run_config) or fresh_folder(project_folder() / "runs")
        print_summary(simulate(study, out, progress=PrintedProgress(), engine=partial(_run, grid, nodes)))
    except FedfraudError as error:
        print(f"Error: {error}", flush=True)
        # Raising marks the run as failed. Flower would also bury the message under a traceback.
        logging.getLogger("flwr").setLevel(logging.CRITICAL)
        raise


def _run(grid: Grid, nodes: list[int], study: Study, banks: Sequence["Institution"], progress: Progress) -> "Outcome":
    from server.run import coordinate
    from simulations.staging import stage_banks

    if len(banks) > len(nodes):
        raise InputError(
            f"The study has {len(banks)} banks, but Flower started {len(nodes)} nodes. Add: "
            f"--federation-config 'num-supernodes={len(banks)} client-resources-num-cpus=1'"
        )
    stage_banks(study, banks, _banks)
    return coordinate(seat_banks(grid, _banks, nodes[: len(banks)]), study, len(banks), progress)
