"""The Siamese paper's two claims, on public data: `python -m benchmarks.claims DATA_FOLDER`.

It reports that 5 local epochs beat 1 and 20, and that 128 dimensions beat fewer and more.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.protocols import PROTOCOLS, staged
from shared.progress import Progress
from shared.study.files import load_study
from simulations.studies import find_study, ready_studies
from simulations.summary import print_sweep
from simulations.sweeps.sweep import sweep


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=PROTOCOLS, default=["ulb", "handbook"])
    parser.add_argument(
        "--studies", nargs="+", choices=ready_studies(), default=["aggregation-frequency", "embedding-size"]
    )
    parser.add_argument("--out", type=Path, default=Path("runs/claims"), help="a second call resumes from here")
    arguments = parser.parse_args()
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as scratch:
            settings = staged(name, arguments.folder, Path(scratch))
            for study in arguments.studies:
                print(f"\n{name}: {study}", flush=True)
                out = arguments.out / f"{name}-{study}"
                print_sweep(sweep(load_study(find_study(study), settings), out, progress=Progress()))


if __name__ == "__main__":
    main()
