"""Every detector through every interface, on generated data and ten times as much: `python -m benchmarks.timing`.

Each cell is one whole process, with its seconds and its peak megabytes. Runs have two rounds and no baselines.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.processes import measure
from shared.detectors import REGISTRY, detector_settings

_ROWS = {"transactions": 20_000, "statements": 2_000, "ledger": 4_000, "videos": 24}
_ROLES = {
    "transactions": "--label fraud --time time --amount amount --entity customer --entity terminal --label-delay 3d",
    "statements": "--label fraud --time year --entity firm",
    "ledger": "--label fraud --time posted --amount amount --entity party --entity debit",
}
_INTERFACES = ("embedded", "flower", "deployment", "sweep", "score", "explain", "python", "service")
_PYTHON = "import sys, fedfraud; fedfraud.load(sys.argv[1]).score(sys.argv[2])"
# Starts the service with all but the last rows as history, and sends those one at a time.
_SERVICE = """
import json, subprocess, sys, httpx, pandas as pd
rows = pd.read_parquet(sys.argv[2])
rows[:-50].to_parquet(history := sys.argv[2] + ".history.parquet")
command = [sys.executable, "-u", "-m", "fedfraud", "serve", sys.argv[1], "--history", history, "--port", "0"]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, httpx.Client(trust_env=False) as client:
    try:
        address = server.stdout.readline().split()[2].rstrip(",")
        for row in json.loads(rows[-50:].to_json(orient="records", date_format="iso")):
            client.post(address + "/score", json={"rows": [row]}, timeout=60).raise_for_status()
    finally:
        server.terminate()
"""


def _row(detector: str, times: int, interfaces: list[str], scratch: Path) -> list[str]:
    kind, fedfraud = detector_settings(detector).generator, [sys.executable, "-m", "fedfraud"]
    data, run = scratch / ("clips" if kind == "videos" else "rows.parquet"), scratch / "embedded"
    measure([*fedfraud, "generate", kind, "--rows", _ROWS[kind] * times, "--banks", 3, "--seed", 7, "--out", data])
    study = ["--detector", detector, "--data", data, "--rounds", 2, "--baselines", "none", "--set", "min-rows=0"]
    study += [*_ROLES[kind].split(), "--partition", "column:bank"] if kind in _ROLES else []
    commands = {
        engine: [*fedfraud, "simulate", *study, "--engine", engine, "--out", scratch / engine]
        for engine in _INTERFACES[:3]
    }
    commands |= {
        "sweep": [
            *fedfraud,
            "sweep",
            *study,
            "--vary",
            "strategy=fedavg,fedavgm",
            "--seeds",
            1,
            "--out",
            scratch / "sweep",
        ],
        "score": [*fedfraud, "score", run, data, "--out", scratch / "scores.csv"],
        "explain": [*fedfraud, "score", run, data, "--out", scratch / "reasons.csv", "--explain"],
        "python": [sys.executable, "-c", _PYTHON, run, data],
    } | ({"service": [sys.executable, "-c", _SERVICE, run, data]} if kind in _ROLES else {})
    cells, figures = [f"`{detector}`, {_ROWS[kind] * times:,}"], set()
    for name in interfaces:
        if name not in commands:
            cells.append("")
            continue
        done = measure(commands[name], env=os.environ | {"FEDFRAUD_CACHE": str(scratch / f"cache-{name}")})
        cells.append(f"{done.seconds:.1f} s, {done.megabytes:.0f}")
        if name in _INTERFACES[:3]:
            figures.add(json.loads((scratch / name / "metrics.json").read_bytes())["federated"]["roc_auc"])
    if len(figures) > 1:
        raise SystemExit(f"The engines gave {detector} different models: AUROC {figures}.")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--detectors", nargs="+", choices=REGISTRY, default=list(REGISTRY))
    parser.add_argument("--interfaces", nargs="+", choices=_INTERFACES[1:], default=list(_INTERFACES[1:]))
    parser.add_argument("--times", nargs="+", type=int, default=[1, 10])
    arguments = parser.parse_args()
    interfaces = [_INTERFACES[0], *arguments.interfaces]
    started = {"fedfraud --help": ["-m", "fedfraud", "--help"], "import torch": ["-c", "import torch"]}
    print(
        {
            name: round(min(measure([sys.executable, *each]).seconds for _ in range(3)), 2)
            for name, each in started.items()
        }
    )
    print("| Detector, rows |", " | ".join(interfaces), "|")
    for detector in arguments.detectors:
        for times in arguments.times:
            with tempfile.TemporaryDirectory() as scratch:
                print("|", " | ".join(_row(detector, times, interfaces, Path(scratch))), "|", flush=True)


if __name__ == "__main__":
    main()
