"""Consortium signals: `python -m benchmarks.signals DATA_FOLDER`."""

import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.parts import run_parts
from benchmarks.protocols import staged
from client.institution import Institution
from client.signals import held_table
from server.masking import MaskedGrid
from server.roster import agree
from server.run import plan_of
from server.signals import share_signals
from shared.progress import Progress
from shared.signals.table import buckets_of
from shared.study.files import load_study
from simulations.consortium import build_consortium
from simulations.engines.embedded import EmbeddedGrid, Nodes
from simulations.sites import fresh_sites
from simulations.trial import federate
from simulations.workers import Workers

_ENTITIES, _BANKS = 1_000_000, 3


def quality(folder: Path, scratch: Path) -> None:
    settings = staged("handbook-by-customer", folder, scratch) | {"baselines": "none"}

    def precision(**more: object) -> dict[str, float]:
        metrics = federate(build_consortium(load_study(None, settings | more), Progress()), Progress()).metrics
        return {
            name: metrics[name]["average_precision"] for name in ("federated", "without_signals") if name in metrics
        }

    found = []
    for seed in range(3):
        shared = precision(seed=seed, shared_entity="TERMINAL_ID")
        found.append(
            {
                "with signals": shared["federated"],
                "its fallback": shared["without_signals"],
                "no signals": precision(seed=seed)["federated"],
            }
        )
    table = pd.DataFrame(found)
    print(pd.concat([table, table.mean().to_frame("mean").T]).round(3), flush=True)
    private = {"epsilon": 3, "secure-aggregation": True, "entities": ["CUSTOMER_ID"]}
    print("Epsilon 3 for a customer, with signals:", precision(**private, shared_entity="TERMINAL_ID"))
    print("and without:", precision(**private, ignore="TERMINAL_ID"))


def scale(folder: Path, scratch: Path) -> None:
    """One day's refresh among three banks in one process, on generated rows."""
    rng, names = np.random.default_rng(0), pd.Index(np.char.add("m", np.arange(_ENTITIES).astype(str)), dtype="str")
    contract = {
        "label": "fraud",
        "time": "time",
        "time-kind": "date",
        "numeric": "amount",
        "label-delay": "7d",
        "shared-entity": "merchant",
    }
    for rows, buckets in ((10**6, 1 << 21), (10**6, 1 << 23), (10**7, 1 << 23)):
        period = {"signals.start": "1970-01-02", "signals.until": "1970-01-03", "signals.refresh": True}
        study, banks = load_study(None, contract | period | {"signal-buckets": buckets}), []
        for bank, codes in enumerate(np.array_split(rng.permutation(np.arange(rows) % _ENTITIES), _BANKS)):
            columns = {
                "merchant": pd.Categorical.from_codes(codes, names),
                "time": 100_000.0,
                "amount": 1.0,
                "fraud": np.float32(0),
            }
            banks.append(Institution(f"bank-{bank}", pd.DataFrame(columns)))
        with fresh_sites(study, banks), Workers(Nodes(banks), 1) as workers:
            grid, plan, started = EmbeddedGrid(workers, [0] * _BANKS), plan_of(study, _BANKS), time.perf_counter()
            share_signals(masked := MaskedGrid(grid, agree(grid, plan, _BANKS), plan, Progress()), plan, Progress())
            seconds, tally = time.perf_counter() - started, masked.checkpoints.tally
            key = held_table(banks[0].site, study).key
        sharing = pd.Series(buckets_of(pd.Series(pd.Categorical(names)), key, buckets)).duplicated(keep=False).mean()
        print(
            f"{rows:,} rows, {buckets:,} buckets: {sharing:.1%} of entities share one. Each member sends "
            f"{tally.bytes_received / _BANKS / 1e6:.0f} MB and gets {tally.bytes_sent / _BANKS / 1e6:.0f} MB. "
            f"{seconds:.0f} s in all.",
            flush=True,
        )


if __name__ == "__main__":
    run_parts(__doc__, quality, scale)
