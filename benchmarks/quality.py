"""Detection quality with default settings: `python -m benchmarks.quality DATA_FOLDER`."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.protocols import PROTOCOLS, staged
from shared.progress import Progress
from shared.study.files import load_study, parse_assignments
from simulations.simulate import simulate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=PROTOCOLS, default=["ulb", "handbook", "sales"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tuning", action="store_true", help="test on an earlier stretch, never on the test rows")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()

    for name in arguments.only:
        with tempfile.TemporaryDirectory() as scratch:
            settings = staged(name, arguments.folder, Path(scratch), tuning=arguments.tuning) | parse_assignments(
                arguments.set
            )
            started = time.monotonic()
            runs = [
                simulate(
                    load_study(None, settings | {"seed": seed}),
                    Path(scratch) / str(seed),
                    progress=Progress(),
                ).metrics
                for seed in range(arguments.seeds)
            ]
        tested = runs[0]["federated"]
        seconds = (time.monotonic() - started) / len(runs)
        print(f"{name}: {tested['test_rows']:,} test rows, {tested['test_frauds']} frauds, {seconds:.0f} s a run")
        for model in [model for model in ("alone", "federated", "pooled") if model in runs[0]]:
            print(f"  {model:<10}", end="")
            for key in ("average_precision", "roc_auc"):
                values = [run[model][key] for run in runs]
                print(f"  {key} {np.mean(values):.3f} ({' '.join(f'{value:.3f}' for value in values)})", end="")
            print(flush=True)


if __name__ == "__main__":
    main()
