"""The coordinator's part in consortium signals. It relays the key's sealed parts, and can look nothing up."""

from collections.abc import Collection

import numpy as np

from server.grid import SummingGrid
from server.masking import MaskedGrid
from shared.errors import InputError
from shared.plan import Plan
from shared.progress import Progress
from shared.protocol import Request, pack_facts
from shared.signals.periods import KEY_OFFER, KEY_TAKE, MAX_PERIODS, SIGNALS, TABLE, Periods
from shared.signals.table import CELLS, filled_cells


def share_signals(grid: SummingGrid, plan: Plan, progress: Progress) -> Collection[str]:
    """Returns the members that now hold the table."""
    assert isinstance(grid, MaskedGrid)
    periods, nodes = Periods(plan.study), list(grid.roster)
    offers = grid.tell(dict.fromkeys(nodes, Request(KEY_OFFER, plan.text)), lists=("sealed", "signatures"))
    if len(offers) == len(nodes):  # otherwise only those who agreed it on an earlier day can go on
        parts = (
            {name: [offers[sender][name][place] for sender in nodes] for name in offers[nodes[0]]}
            for place in range(len(nodes))
        )
        grid.tell({node: Request(KEY_TAKE, plan.text, options=own) for node, own in zip(nodes, parts, strict=True)})

    stretches = []
    progress.step("Signals", 0, len(periods.asks))
    for done, first in enumerate(periods.asks, start=1):
        total = grid.ask(Request(SIGNALS, plan.text, options={"first": first})).arrays
        stretches.append(
            filled_cells({name: each[: periods.summed.stop - first] for name, each in total.items()}, first)
        )
        progress.step("Signals", done, len(periods.asks))
    if plan.budget and not any(len(each["period"]) for each in stretches):
        progress.note("Noise has drowned every count of the signals. A private run does better without them.")
    cells = pack_facts({name: np.concatenate([each[name] for each in stretches]) for name in CELLS})
    return [grid.roster[node] for node in grid.tell(dict.fromkeys(nodes, Request(TABLE, plan.text, cells)))]


def check_periods(plan: Plan) -> None:
    if plan.study.data.shared_entity and not 0 < len(Periods(plan.study).summed) <= MAX_PERIODS:
        raise InputError(
            f"Signals need from 1 to {MAX_PERIODS:,} periods between signals.start and signals.until. "
            "Set both, or a longer signal-period."
        )
