"""The public data sets, and how each is split and dealt to banks.

A protocol names column roles, dates and a partition. It never changes a model or training setting.
With `tuning`, the test rows are dropped and an earlier stretch takes their place.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.planting import planted

Settings = dict[str, Any]


def read(folder: Path, *names: str) -> pd.DataFrame:
    """The first of the files that exists: a Parquet copy, or the published CSV."""
    for path in (folder / name for name in names):
        if path.exists():
            return pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path)
    raise SystemExit(f"{folder} holds none of {', '.join(names)}. docs/results.md says where to get the data.")


def ulb(folder: Path, *, tuning: bool = False) -> tuple[pd.DataFrame, Settings]:
    table = read(folder, "ulb_creditcard.parquet", "creditcard.csv")
    settings: Settings = {
        "label": "Class",
        "time": "Time",
        "amount": "Amount",
        "banks": 10,
        "partition": "fraud-type",
    }
    if tuning:
        return table[table["Time"] < table["Time"].quantile(0.8)], settings | {"test-share": 0.3}
    return table, settings


def handbook(folder: Path, *, tuning: bool = False, by: str = "TERMINAL_ID") -> tuple[pd.DataFrame, Settings]:
    """A week to train, a week for labels to arrive, and a week to test, as in the book."""
    table = read(folder, "handbook_transactions.parquet", "handbook_transactions.csv")
    table = table[["TX_DATETIME", "CUSTOMER_ID", "TERMINAL_ID", "TX_AMOUNT", "TX_FRAUD"]]
    start, week = pd.Timestamp("2018-07-04" if tuning else "2018-07-25"), pd.Timedelta(days=7)
    table = table[pd.to_datetime(table["TX_DATETIME"]) < start + 3 * week]
    day = pd.to_datetime(table["TX_DATETIME"]).dt.floor("D")

    # A card already known to be compromised is not tested. With no label its rows are only history.
    first_fraud = day.where((table["TX_FRAUD"] == 1) & (day >= start)).groupby(table["CUSTOMER_ID"]).transform("min")
    known = (day >= start + 2 * week) & (first_fraud <= day - pd.Timedelta(days=8))
    return table.assign(TX_FRAUD=table["TX_FRAUD"].mask(known)), {
        "label": "TX_FRAUD",
        "time": "TX_DATETIME",
        "amount": "TX_AMOUNT",
        "entities": [by, *({"TERMINAL_ID", "CUSTOMER_ID"} - {by})],
        "label-delay": "7d",
        "train-from": start.date(),
        "train-until": (start + week).date(),
        "test-from": (start + 2 * week).date(),
        "banks": 10,
        "partition": "quantity",
        "alpha": 2,
    }


def sales(folder: Path, *, tuning: bool = False) -> tuple[pd.DataFrame, Settings]:
    if tuning:
        raise SystemExit("The sales reports have no dates, so no stretch of them is safe to tune on.")
    table = read(folder, "sales_reports_torgo.parquet", "sales.csv")[["ID", "Prod", "Quant", "Val", "Insp"]]
    return table, {"label": "Insp", "amount": "Val", "unlabelled": "unkn", "banks": 10}


def ashare(folder: Path, *, tuning: bool = False) -> tuple[pd.DataFrame, Settings]:
    """Each firm stays in its first industry. The columns that were filled in after a sanction are left out."""
    table = read(folder, "cn_ashare_income_panel.parquet", "cn_ashare_income_panel.csv").sort_values("sheet_year")
    table["industry"] = table.groupby("symbol")["INDUSTRY_CITIC"].transform("first").fillna("none")
    table = table.drop(columns=["first_declared", "DELIST_DATE", "INDUSTRY_CITIC", "INDUSTRY_CSRC12_N"])
    items = "revenue:OPER_REV,cost_of_sales:OPER_COST,interest_expense:FIN_EXP_IS,pretax_profit:TOT_PROFIT,"
    items += "net_profit:NET_PROFIT_IS,operating_cash_flow:NET_CASH_FLOWS_OPER_ACT"
    return table[table["sheet_year"] < 2015] if tuning else table, {
        "label": "fraud",
        "time": "sheet_year",
        "entities": ["symbol"],
        "items": items,
        "test-from": 2012 if tuning else 2015,
        "banks": 6,
        "partition": "column:industry",
    }


_UNSUPERVISED = {"detector": "mf-gan", "use-labels": False, "banks": 4}


def skab(folder: Path, *, tuning: bool = False) -> tuple[pd.DataFrame, Settings]:
    """The first 400 rows of each labelled series train, and the rest test."""
    table = read(folder, "skab.parquet", "skab.csv").dropna(subset="anomaly").sort_values(["series", "datetime"])
    table = table.assign(step=table.groupby("series").cumcount()).drop(columns=["datetime", "changepoint"])
    return table, _UNSUPERVISED | {"label": "anomaly", "time": "step", "entities": ["series"], "test-from": 400}


def msl(folder: Path, *, tuning: bool = False) -> tuple[pd.DataFrame, Settings]:
    """Each channel's published training stretch ends at step 0, where its test stretch starts."""
    table = read(folder, "nasa_msl.parquet", "nasa_msl.csv")
    training = table["t"].where(table["split"] == "train")
    table["t"] -= (training.groupby(table["chan_id"]).transform("max") + 1).astype(int) * training.notna()
    return table.drop(columns="split"), _UNSUPERVISED | {
        "label": "anomaly",
        "time": "t",
        "entities": ["chan_id"],
        "test-from": 0,
    }


def payments(folder: Path, *, tuning: bool = False) -> tuple[pd.DataFrame, Settings]:
    table = planted(read(folder, "corporate_payments_2010.parquet", "corporate_payments_2010.csv"))
    roles = {"label": "planted", "time": "Date", "amount": "Amount", "entities": ["VendorNum"], "invoice": "InvNum"}
    return table[table["Date"] < table["Date"].quantile(0.8)] if tuning else table, _UNSUPERVISED | roles


PROTOCOLS: dict[str, Callable[..., tuple[pd.DataFrame, Settings]]] = {
    "ulb": ulb,
    "handbook": handbook,
    "handbook-by-customer": lambda folder, **options: handbook(folder, by="CUSTOMER_ID", **options),
    "sales": sales,
    "ashare": ashare,
    "skab": skab,
    "msl": msl,
    "payments": payments,
}


def staged(name: str, folder: Path, scratch: Path, *, tuning: bool = False) -> Settings:
    """The protocol's settings, with its table written where a study can name it."""
    table, settings = PROTOCOLS[name](folder, tuning=tuning)
    table.to_parquet(scratch / f"{name}.parquet", index=False)
    return settings | {"data": scratch / f"{name}.parquet"}
