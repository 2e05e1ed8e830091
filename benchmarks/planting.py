"""Schemes planted among real payments, which have no labels of their own. The rest are taken as honest."""

import numpy as np
import pandas as pd

from shared.seeds import stream

_CASES, _LIMIT = 250, 5_000


def planted(payments: pd.DataFrame, seed: int = 0) -> pd.DataFrame:
    """`payments` has VendorNum, Date, InvNum and Amount. About 0.8% of the result is marked `planted`."""
    rng = stream(seed, "planting")
    payments = payments.assign(Date=pd.to_datetime(payments["Date"]))
    positive = payments[payments["Amount"] > 0]

    def drawn(count: int) -> pd.DataFrame:
        return positive.sample(count, random_state=rng)

    def later(rows: pd.DataFrame, fewest: int, most: int) -> pd.DataFrame:
        return rows.assign(Date=rows["Date"] + pd.to_timedelta(rng.integers(fewest, most + 1, len(rows)), "D"))

    def renumbered(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.assign(InvNum=rng.integers(10**6, 10**7, len(rows)).astype(str))

    orders, inflated, invented, out = drawn(_CASES // 2), drawn(_CASES), drawn(_CASES), drawn(_CASES // 2)
    parts = orders.iloc[np.repeat(np.arange(len(orders)), rng.integers(2, 5, len(orders)))]
    out = renumbered(out.assign(Amount=(out["Amount"] * rng.uniform(5, 20, len(out))).round(2)))
    schemes = [
        later(drawn(_CASES), 1, 25),  # paid twice
        renumbered(parts.assign(Amount=(_LIMIT * rng.uniform(0.9, 0.999, len(parts))).round(2))),  # split under a limit
        renumbered(inflated.assign(Amount=(inflated["Amount"] * rng.uniform(10, 50, _CASES)).round(2))),
        renumbered(later(invented.assign(Amount=1_000.0 * rng.integers(1, 30, _CASES)), 0, 6)),  # round, on any day
        pd.concat([out, renumbered(later(out.assign(Amount=-out["Amount"]), 2, 15))]),  # out and back
    ]
    table = pd.concat([payments.assign(planted=0), *(rows.assign(planted=1) for rows in schemes)])
    return (
        table[table["Date"] <= payments["Date"].max()]
        .sample(frac=1, random_state=seed)
        .sort_values("Date", kind="stable")
    )
