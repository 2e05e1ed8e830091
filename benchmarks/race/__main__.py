"""Race whole processes on the ULB cards: `python -m benchmarks.race DATA_FOLDER --pfl PYTHON`.

Every entrant trains a 29-128-128-1 network with plain cross-entropy, AdamW at 0.002 and batches of 256,
by FedAvg over 10 banks for 20 rounds of one full epoch, and evaluates once at the end.
"""

import argparse
import json
import os
import re
import shutil
import socket
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks.processes import Measured, flags, measure
from benchmarks.protocols import ulb
from shared.switches import switched

HERE, BANKS = Path(__file__).parent, 10
SAME_WORK = {
    "label": "Class",
    "time": "Time",
    "partition": "column:bank",
    "validation-share": 0,
    "evidence": "false",
    "contrastive-weight": 0,
    "entropy-weight": 0,
    "sparsity-weight": 0,
    "balance": "none",
    "hard-rows-per-batch": 0,
    "activation": "relu",
    "adam-epsilon": 1e-8,
    "strategy": "fedavg",
    "rounds": 20,
    "epoch": "own",
    "learning-rate": 0.002,
    "schedule": "constant",
    "baselines": "none",
}

Result = tuple[Measured, float]


def _deal(labels: np.ndarray, *, even: bool) -> np.ndarray:
    """Uneven is a Dirichlet(0.5) for each class: the first draw where one bank has over half of the rows."""
    rng, bank = np.random.default_rng(0), np.empty(len(labels), int)
    while True:
        for label in (0, 1):
            shares = None if even else rng.dirichlet([0.5] * BANKS)
            bank[labels == label] = rng.choice(BANKS, (labels == label).sum(), p=shares)
        sizes = np.bincount(bank, minlength=BANKS)
        if even or (sizes.max() > len(bank) / 2 and sizes.min() > 10):
            return bank


def stage(folder: Path, scratch: Path, *, even: bool) -> None:
    """The peers get ready arrays. fedfraud gets the raw table, which it must read, split and scale itself."""
    table, _ = ulb(folder)
    bank = _deal(table["Class"].to_numpy(), even=even)
    labels = table["Class"].to_numpy()
    table.assign(bank=bank).to_parquet(scratch / "table.parquet")
    training = (table["Time"] < np.sort(table["Time"])[int(0.8 * len(table))]).to_numpy()
    values = table.drop(columns=["Time", "Class"]).to_numpy(np.float32)
    values = (values - values[training].mean(axis=0)) / values[training].std(axis=0)
    for name, rows in {"test": ~training, **{str(index): training & (bank == index) for index in range(BANKS)}}.items():
        np.savez(scratch / f"{name}.npz", x=values[rows], y=labels[rows].astype(np.float32))
    print(f"\nThe largest bank holds {np.bincount(bank).max() / len(bank):.0%} of the rows")


def fedfraud(engine: str, scratch: Path, seed: int) -> Result:
    out = Path(tempfile.mkdtemp(dir=scratch))
    settings = SAME_WORK | {"data": scratch / "table.parquet", "engine": engine, "seed": seed}
    measured = measure([sys.executable, "-m", "fedfraud", "simulate", "--out", out, *flags(settings)])
    return measured, json.loads((out / "metrics.json").read_text())["federated"]["average_precision"]


def pfl(python: str, scratch: Path, seed: int) -> Result:
    return _reported(measure([python, "-m", "benchmarks.race.with_pfl", scratch, seed], cwd=HERE.parents[1]))


def copy_textbook(folder: Path) -> None:
    shutil.copytree(HERE / "textbook", folder)
    shutil.copy(HERE / "network.py", folder / "textbook_app")


def textbook(scratch: Path, seed: int) -> Result:
    """`flwr run` from a cold start. It gets one core for each client, which is faster than Flower's default of two."""
    home = Path(tempfile.mkdtemp(dir=scratch))
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")  # stops Ray's probe of cloud metadata addresses
    copy_textbook(home / "app")
    tools = Path(sys.executable).parent
    environment = switched(os.environ) | {
        "HOME": str(home),
        "FLWR_HOME": str(home / "flwr"),
        "RAY_TMPDIR": str(scratch),
        "PATH": f"{tools}{os.pathsep}{os.environ['PATH']}",
        "FLWR_LOCAL_SUPERLINK_HTTP_API_PORT": free_port(),
        "FLWR_LOCAL_CONTROL_API_PORT": free_port(),
    }
    config = f"data='{scratch}' seed={seed}"
    federation = f"num-supernodes={BANKS} client-resources-num-cpus=1"
    command = [tools / "flwr", "run", ".", "--stream", "-c", config, "--federation-config", federation]
    try:
        return _reported(measure(command, cwd=home / "app", env=environment))
    finally:  # the SuperLink that this run started outlives it, and is known by its private home
        for process in psutil.process_iter(["environ"]):
            if (process.info["environ"] or {}).get("FLWR_HOME") == environment["FLWR_HOME"]:
                process.kill()


def free_port() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1])


def _reported(measured: Measured) -> Result:
    if not (found := re.search(r"average precision ([\d.]+)", measured.output)):
        raise SystemExit(f"A peer reported no result:\n{measured.output[-3_000:]}")
    return measured, float(found[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--pfl", default=sys.executable, metavar="PYTHON", help="a Python with pfl, torch and scikit-learn"
    )
    parser.add_argument("--repeats", type=int, default=1)
    arguments = parser.parse_args()
    entrants: dict[str, Callable[[Path, int], Result]] = {
        "fedfraud": partial(fedfraud, "embedded"),
        "fedfraud --engine flower": partial(fedfraud, "flower"),
        "pfl": partial(pfl, arguments.pfl),
        "textbook Flower app": textbook,
    }
    for even in (False, True):
        with tempfile.TemporaryDirectory() as scratch:
            stage(arguments.folder, Path(scratch), even=even)
            for seed in range(arguments.repeats):
                for name, entrant in entrants.items():
                    measured, precision = entrant(Path(scratch), seed)
                    print(f"  {name:<26}{measured.seconds:6.1f} s   average precision {precision:.3f}", flush=True)


if __name__ == "__main__":
    main()
