"""A year of journal entries at several subsidiaries. Each row debits one account and credits another, so it balances.

Five schemes are hidden among honest entries that look like them: instalments repeat an amount, rent is round,
accruals are reversed, and month ends are busy.
"""

import numpy as np
import pandas as pd

from shared.seeds import stream

ROWS = 40_000
ROLES = {
    "label": "fraud",
    "time": "posted",
    "amount": "amount",
    "entities": ("party", "debit"),
    "invoice": "invoice",
    "ignore": ("scheme",),
}
SCHEMES = ("inflated revenue", "duplicate payment", "split payment", "round trip", "period-end reversal")
START, DAYS = np.datetime64("2025-01-01"), 365
APPROVAL_LIMIT = 10_000
# Kind of party: its share, its usual amount, and the accounts that its entries debit and credit.
_PARTIES = {
    "customer": (0.35, 2_500, (("receivables", "revenue"), ("bank", "receivables"))),
    "supplier": (0.35, 1_200, (("inventory", "payables"), ("payables", "bank"))),
    "contractor": (0.15, 900, (("services", "payables"), ("payables", "bank"))),
    "landlord": (0.04, 4_000, (("rent", "bank"), ("rent", "bank"))),
    "employee": (0.08, 150, (("travel", "bank"), ("office", "bank"))),
    "affiliate": (0.03, 6_000, (("intercompany", "bank"), ("bank", "intercompany"))),
}
_FRAUD_SHARE = 0.012


def generate(*, rows: int = ROWS, banks: int = 5, seed: int = 0) -> pd.DataFrame:
    """About `rows` entries in time order, a little over 1% of them part of a scheme."""
    rng = stream(seed, "ledger")
    honest = _honest(rng, rows, banks)
    cases = max(1, round(_FRAUD_SHARE * rows / 10))
    planters = (_inflated_revenue, _duplicates, _splits, _round_trips, _reversals)
    planted = [plant(honest, rng, cases).assign(scheme=name) for name, plant in zip(SCHEMES, planters, strict=True)]
    table = pd.concat([honest.assign(scheme=""), *planted], ignore_index=True)
    table = table[table["day"].between(0, DAYS - 1)].sample(frac=1, random_state=seed).sort_values("day", kind="stable")
    fresh = "INV-" + pd.Series(100_000 + np.arange(len(table)), table.index).astype("str")
    return pd.DataFrame(
        {
            "posted": (START + table["day"].to_numpy()).astype("datetime64[s]"),
            **{name: table[name].to_numpy() for name in ("bank", "party", "debit", "credit")},
            "invoice": fresh.reindex(table["original"].fillna(-1)).set_axis(table.index).fillna(fresh).to_numpy(),
            "amount": table["amount"].round(2).to_numpy(),
            "scheme": table["scheme"].to_numpy(),
            "fraud": (table["scheme"] != "").to_numpy(np.int8),
        }
    )


def _honest(rng: np.random.Generator, rows: int, banks: int) -> pd.DataFrame:
    shares, usual, accounts = zip(*_PARTIES.values(), strict=True)
    parties = max(len(_PARTIES) * banks, rows // 40)
    kind = rng.choice(len(_PARTIES), parties, p=shares)
    kind[: len(_PARTIES) * banks] = np.arange(len(_PARTIES) * banks) // banks
    size, activity = np.array(usual)[kind] * rng.lognormal(0, 0.8, parties), rng.gamma(1.2, size=parties)
    party = rng.choice(parties, rows, p=activity / activity.sum())
    party[:parties] = np.arange(parties)[:rows]
    names = np.array(list(_PARTIES))[kind[party]]

    dates = pd.date_range(START, periods=DAYS)
    busy = np.where(dates.day_of_week < 5, 1, 0.03) * np.where(dates.days_in_month - dates.day < 2, 2, 1)
    amount = size[party] * rng.lognormal(0, rng.uniform(0.2, 0.7, parties)[party])
    amount = np.where(names == "landlord", np.ceil(size[party] / 100) * 100, amount)
    amount = np.where(rng.random(rows) < 0.04, np.ceil(amount / 100) * 100, amount)
    debit, credit = np.array(accounts)[kind[party], rng.integers(2, size=rows)].T
    table = pd.DataFrame(
        {
            "day": rng.choice(DAYS, rows, p=busy / busy.sum()),
            "bank": np.char.add("bank-", (party % banks + 1).astype(str)),
            "party": np.char.add(np.char.add(names, "-"), party.astype(str)),
            "kind": names,
            "debit": np.where(rng.random(rows) < 0.005, "sundry", debit),
            "credit": credit,
            "amount": amount.round(2),
            "original": np.nan,
        }
    )
    instalments = _drawn(table, rng, rows // 100, "supplier", "contractor")
    corrected = _drawn(table, rng, rows // 200, "customer", "supplier")
    return pd.concat(
        [table, _later(instalments, rng, 14, 45), _reversed(_later(corrected, rng, 1, 20))], ignore_index=True
    )


def _drawn(table: pd.DataFrame, rng: np.random.Generator, count: int, *kinds: str) -> pd.DataFrame:
    return table[table["kind"].isin(kinds)].sample(count, replace=True, random_state=rng)


def _later(entries: pd.DataFrame, rng: np.random.Generator, fewest: int, most: int) -> pd.DataFrame:
    days = START + entries["day"].to_numpy() + rng.integers(fewest, most + 1, len(entries))
    return entries.assign(day=(np.busday_offset(days, 0, roll="forward") - START).astype(int))


def _reversed(entries: pd.DataFrame) -> pd.DataFrame:
    return entries.assign(debit=entries["credit"], credit=entries["debit"])


def _at_period_end(entries: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    ends = (START + entries["day"].to_numpy()).astype("datetime64[M]") + 1
    return entries.assign(day=(ends.astype("datetime64[D]") - START).astype(int) - rng.integers(1, 4, len(entries)))


def _inflated_revenue(honest: pd.DataFrame, rng: np.random.Generator, cases: int) -> pd.DataFrame:
    sales = _at_period_end(_drawn(honest, rng, 2 * cases, "customer"), rng)
    amount = sales["amount"] * rng.uniform(3, 12, len(sales))
    return sales.assign(
        debit="receivables", credit="revenue", amount=amount.mask(rng.random(len(sales)) < 0.5, amount.round(-2) + 100)
    )


def _duplicates(honest: pd.DataFrame, rng: np.random.Generator, cases: int) -> pd.DataFrame:
    paid = _drawn(honest[honest["credit"] == "bank"], rng, 2 * cases, "supplier", "contractor", "employee", "landlord")
    # Some are keyed in again under a new number.
    return _later(paid.assign(original=np.where(rng.random(len(paid)) < 0.7, paid.index, np.nan)), rng, 0, 20)


def _splits(honest: pd.DataFrame, rng: np.random.Generator, cases: int) -> pd.DataFrame:
    orders = _drawn(honest, rng, max(1, 2 * cases // 3), "supplier", "contractor")
    parts = orders.iloc[np.repeat(np.arange(len(orders)), rng.integers(2, 5, len(orders)))]
    return _later(
        parts.assign(debit="payables", credit="bank", amount=APPROVAL_LIMIT * rng.uniform(0.85, 0.999, len(parts))),
        rng,
        0,
        1,
    )


def _round_trips(honest: pd.DataFrame, rng: np.random.Generator, cases: int) -> pd.DataFrame:
    out = _drawn(honest, rng, cases, "affiliate")
    out = out.assign(
        debit="services", credit="bank", amount=(out["amount"] * rng.uniform(1.5, 6, cases)).round(-2) + 100
    )
    return pd.concat([out, _later(out.assign(debit="bank", credit="revenue"), rng, 2, 15)])


def _reversals(honest: pd.DataFrame, rng: np.random.Generator, cases: int) -> pd.DataFrame:
    booked = _at_period_end(_drawn(honest, rng, cases, "customer"), rng)
    booked = booked.assign(
        debit="receivables", credit="revenue", amount=(booked["amount"] * rng.uniform(2, 6, cases)).round(2)
    )
    return pd.concat([booked, _reversed(_later(booked, rng, 3, 8))])
