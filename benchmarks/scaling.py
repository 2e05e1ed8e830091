"""How time and memory grow, for whole processes: `python -m benchmarks.scaling DATA_FOLDER`."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.parts import run_parts
from benchmarks.processes import Measured, flags, measure
from benchmarks.protocols import staged


def run(scratch: Path, title: str, settings: dict[str, Any], *command: str, quiet: bool = False) -> Measured:
    out = Path(tempfile.mkdtemp(dir=scratch))
    measured = measure([sys.executable, "-m", "fedfraud", *(command or ["simulate"]), "--out", out, *flags(settings)])
    if not quiet:
        metrics = out / "metrics.json"
        precision = json.loads(metrics.read_text())["federated"]["average_precision"] if metrics.exists() else None
        quality = "" if precision is None else f"   average precision {precision:.3f}"
        print(f"{title:<48}{measured.seconds:7.1f} s{measured.megabytes:7.0f} MB{quality}", flush=True)
    return measured


def banks(folder: Path, scratch: Path) -> None:
    settings = staged("ulb", folder, scratch) | {"partition": "iid"}
    for baselines in ("none", "all"):
        for count in (10, 100):
            run(
                scratch,
                f"ULB, {count} banks, baselines {baselines}",
                settings | {"banks": count, "baselines": baselines},
            )


def rows(folder: Path, scratch: Path) -> None:
    for count in (150_000, 1_500_000):
        run(scratch, f"{count:,} generated rows, no baselines", {"rows": count, "baselines": "none"})


def memory(folder: Path, scratch: Path) -> None:
    settings = staged("handbook", folder, scratch)
    run(scratch, "Handbook protocol, with baselines", settings)
    everything = {key: value for key, value in settings.items() if not key.startswith(("train-", "test-"))}
    run(scratch, "Handbook, training on all dates, with baselines", everything)


def sweep(folder: Path, scratch: Path, rounds: int = 20) -> None:
    settings = staged("ulb", folder, scratch) | {"baselines": "none", "rounds": rounds}
    sizes, seeds = (16, 32, 64, 128), 5
    vary = f"--vary=embedding-size={','.join(map(str, sizes))}"
    title = f"A sweep of 20 runs on ULB, {rounds} rounds each"
    together = run(scratch, title, settings, "sweep", vary, f"--seeds={seeds}").seconds
    apart = sum(
        run(scratch, "", settings | {"embedding-size": size, "seed": seed}, quiet=True).seconds
        for size in sizes
        for seed in range(seeds)
    )
    print(f"{'The same 20 runs, one by one':<48}{apart:7.1f} s: the sweep takes {together / apart:.0%}")


def short_sweep(folder: Path, scratch: Path) -> None:
    sweep(folder, scratch, rounds=5)


if __name__ == "__main__":
    run_parts(__doc__, banks, rows, memory, sweep, short_sweep)
