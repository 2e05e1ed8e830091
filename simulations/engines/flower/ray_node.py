"""The Ray node under a simulation. Ray's private names appear here and nowhere else."""

import math
import os
import shutil
import tempfile
from contextlib import AbstractContextManager
from pathlib import Path

from simulations.engines.flower.cleanup import private_folder

# A socket's path may have 103 bytes, of which Ray's own names and our folder's take up to 87.
_LONGEST_TEMP_PATH = 16


def ray_folder() -> AbstractContextManager[Path]:
    """A folder to be RAY_TMPDIR. Without one, every run's logs would pile up in /tmp/ray."""
    return private_folder(None if len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMP_PATH else "/tmp")


def omit_cloud_services() -> None:
    """Keep this process's `ray.init` from starting the dashboard and the autoscaler.

    Ray starts the dashboard's process even when told not to show one. That process then asks the clouds'
    metadata addresses where it is running, and no setting stops it. Both also slow every start.
    """
    _omit("start_api_server", "start_monitor")


def omit_log_relay() -> None:
    """Skip the process that forwards the actors' output, which Ray starts even when nobody listens."""
    _omit("start_log_monitor")


def _omit(*starters: str) -> None:
    from ray._private.node import Node

    for starter in starters:
        # Fail rather than let a renamed method bring the probe back.
        getattr(Node, starter)
        setattr(Node, starter, lambda *_, **__: None)


def local_gpus(device: str) -> int:
    """How many of this machine's GPUs a study with this `device` would use."""
    # Looking for the driver first spares most machines the import.
    if device == "cpu" or (device == "auto" and not shutil.which("nvidia-smi")):
        return 0
    import torch

    return torch.cuda.device_count()


def gpu_share(gpus: float, actors: int) -> float:
    """The part of a GPU for each actor, so that all of them fit. Ray counts in ten-thousandths."""
    return math.floor(10_000 / math.ceil(actors / gpus)) / 10_000 if gpus else 0.0


def cores() -> int:
    """The cores that this process may use, with a container's limit respected."""
    from ray._private.utils import get_num_cpus

    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else math.inf
    return max(1, int(min(get_num_cpus(override_docker_cpu_warning=True), allowed)))
