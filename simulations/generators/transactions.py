"""Card payments at several issuing banks, with three fraud schemes whose mix differs by bank.

Each scheme has an honest look-alike (trips and sprees, runs of small online payments), some
frauds copy their victim's habits, and some are never reported. So no model can be perfect.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from shared.seeds import stream

ROWS = 150_000
DAYS = 120
START = np.datetime64("2025-01-01T00:00:00")
PAYMENTS_PER_CUSTOMER = 100
# The study settings that describe the generated table.
ROLES = {
    "label": "fraud",
    "time": "time",
    "amount": "amount",
    "entities": ("customer", "terminal"),
    "ignore": ("scheme",),
    "label-delay": "3d",
}
SCHEMES = ("stolen card", "card testing", "compromised terminal")
# Merchant category: share of terminals, typical amount, share that is online, appeal to a thief.
CATEGORIES = {
    "grocery": (0.24, 32, 0.05, 0.5),
    "restaurant": (0.20, 24, 0.10, 0.3),
    "fuel": (0.10, 48, 0.00, 1.0),
    "pharmacy": (0.07, 19, 0.10, 0.3),
    "clothing": (0.12, 60, 0.40, 1.5),
    "electronics": (0.06, 170, 0.55, 5.0),
    "travel": (0.05, 210, 0.80, 3.0),
    "digital goods": (0.09, 8, 1.00, 1.0),
    "jewellery": (0.02, 240, 0.20, 6.0),
    "transport": (0.05, 7, 0.30, 0.3),
}
COUNTRIES = ("DE", "FR", "ES", "IT", "NL", "PL", "GB", "US")
_SHARE, _TYPICAL, _ONLINE, _APPEAL = map(np.array, zip(*CATEGORIES.values(), strict=True))


@dataclass
class _World:
    """Customers and terminals, as arrays indexed by their numbers."""

    rng: np.random.Generator
    customers: int
    banks: int

    def __post_init__(self) -> None:
        rng, terminals = self.rng, max(60, self.customers // 2)
        sizes = rng.lognormal(0, 0.5, self.banks)
        self.bank = rng.choice(self.banks, self.customers, p=sizes / sizes.sum())
        self.bank[: self.banks] = np.arange(self.banks)
        self.wealth = rng.lognormal(rng.normal(0, 0.2, self.banks)[self.bank], 0.45)
        self.activity = rng.gamma(4, size=self.customers)
        self.usual_hour = rng.normal(14.5, 2, self.customers)
        self.age = np.where(rng.random(self.customers) < 0.08, np.nan, rng.integers(18, 85, self.customers))
        self.scheme_mix = rng.dirichlet([0.6] * len(SCHEMES), self.banks)

        self.category = rng.choice(len(CATEGORIES), terminals, p=_SHARE)
        self.online = rng.random(terminals) < _ONLINE[self.category]
        self.abroad = rng.random(terminals) < np.where(self.online, 0.3, 0.08)
        self.country = np.where(self.abroad, rng.integers(1, len(COUNTRIES), terminals), 0)
        self.popularity = rng.lognormal(0, 1, terminals) * np.where(self.abroad, 0.3, 1)
        self.haunts = self.terminals((self.customers, 12), 1)

    def terminals(self, shape: int | tuple[int, int], appeal: np.ndarray | float) -> np.ndarray:
        weight = self.popularity * appeal
        return self.rng.choice(len(weight), shape, p=weight / weight.sum())

    def people(self, count: int, scheme: int | None = None) -> np.ndarray:
        weight = self.activity if scheme is None else self.scheme_mix[self.bank, scheme] + 1e-9
        return self.rng.choice(self.customers, count, p=weight / weight.sum())

    def payments(
        self, customer: np.ndarray, terminal: np.ndarray, day: np.ndarray, scale: np.ndarray | float
    ) -> pd.DataFrame:
        amount = self.rng.lognormal(np.log(_TYPICAL[self.category[terminal]] * self.wealth[customer] * scale), 0.65)
        return pd.DataFrame({"customer": customer, "terminal": terminal, "day": day, "amount": amount, "scheme": ""})

    def daytime(self, customer: np.ndarray, day: np.ndarray) -> np.ndarray:
        return day + self.rng.normal(self.usual_hour[customer], 3.5) % 24 / 24

    def bursts(
        self, customer: np.ndarray, length: float, gap_hours: float, night: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """A run of payments in quick succession for each customer: whose each one is, and when."""
        start = self.daytime(customer, self.rng.integers(0, DAYS, len(customer)))
        start = np.where(self.rng.random(len(customer)) < night, self.rng.uniform(0, DAYS, len(customer)), start)
        burst = np.repeat(np.arange(len(customer)), 1 + self.rng.poisson(length - 1, len(customer)))
        return customer[burst], start[burst] + self.rng.exponential(gap_hours * length / 48, len(burst))


def _everyday(world: _World, rows: int) -> pd.DataFrame:
    rng, customer = world.rng, world.people(rows)
    haunt = world.haunts[customer, rng.integers(0, world.haunts.shape[1], rows)]
    terminal = np.where(rng.random(rows) < 0.75, haunt, world.terminals(rows, 1))
    return world.payments(customer, terminal, world.daytime(customer, rng.integers(0, DAYS, rows)), 1)


def _sprees(world: _World, customer: np.ndarray, *, thief: bool) -> pd.DataFrame:
    who, day = world.bursts(customer, 4, 1.0 if thief else 2.5, night=0.7 if thief else 0.05)
    appeal = (_APPEAL[world.category] * np.where(world.abroad, 5, 1)) ** (1 if thief else 0.5)
    careful = world.rng.random(len(who)) < 0.25
    terminal = np.where(careful, world.terminals(len(who), 1), world.terminals(len(who), appeal))
    return world.payments(who, terminal, day, np.where(careful, 1, 2.2 if thief else 1.2))


def _small_runs(world: _World, customer: np.ndarray, *, thief: bool) -> pd.DataFrame:
    who, day = world.bursts(customer, 5 if thief else 3, 0.05 if thief else 0.25, night=0.9 if thief else 0.2)
    appeal = (world.online + 1e-6) * np.where(world.abroad & thief, 4, 1)
    payments = world.payments(who, world.terminals(len(who), appeal), day, 1)
    small = world.rng.lognormal(0.5 if thief else 1.4, 0.7, len(who))
    # A card that passes the test is sometimes cashed out at once.
    return payments.assign(amount=np.where(world.rng.random(len(who)) < 0.15, payments["amount"] * 2, small))


def _compromised_terminals(world: _World, rows: int) -> pd.DataFrame:
    rng, cases = world.rng, max(3, rows // 30)
    terminal, start = world.terminals(cases, 1 / world.popularity), rng.integers(-10, DAYS, cases)
    case, customer = rng.integers(0, cases, rows), world.people(rows, scheme=2)
    day = world.daytime(customer, start[case] + rng.integers(0, 21, rows))
    return world.payments(customer, terminal[case], day, 1.4)


def generate(*, rows: int = ROWS, banks: int = 5, seed: int = 0) -> pd.DataFrame:
    """About `rows` payments in time order, a little over 1% of them fraud.

    `bank` is the card's issuer. `scheme` names each fraud's scheme, so it gives the label away.
    """
    rng = stream(seed, "transactions")
    world = _World(rng, max(banks, rows // PAYMENTS_PER_CUSTOMER), banks)
    each = max(12, round(rows * 0.004))
    honest = [
        _everyday(world, round(rows * 0.958)),
        _sprees(world, world.people(round(rows * 0.02 / 4)), thief=False),
        _small_runs(world, world.people(round(rows * 0.01 / 3)), thief=False),
    ]
    frauds = [
        _sprees(world, world.people(each // 4, scheme=0), thief=True),
        _small_runs(world, world.people(each // 5, scheme=1), thief=True),
        _compromised_terminals(world, each),
    ]
    for scheme, payments in zip(SCHEMES, frauds, strict=True):
        payments["scheme"] = np.where(rng.random(len(payments)) < 0.95, scheme, "")  # the rest go unreported
    table = pd.concat(honest + frauds).query(f"0 <= day < {DAYS}").sort_values("day", kind="stable")

    customer, terminal = table["customer"].to_numpy(), table["terminal"].to_numpy()

    def named(codes: np.ndarray, names: list[str]) -> pd.Categorical:
        return pd.Categorical.from_codes(codes, names)

    tapped = (table["amount"].to_numpy() < 50) & (rng.random(len(table)) < 0.7)
    return pd.DataFrame(
        {
            "time": START + (table["day"].to_numpy() * 86_400).astype("timedelta64[s]"),
            "bank": named(world.bank[customer], [f"bank-{i + 1:0{len(str(banks))}}" for i in range(banks)]),
            "customer": named(customer, [f"C{i:06}" for i in range(world.customers)]),
            "terminal": named(terminal, [f"T{i:06}" for i in range(len(world.category))]),
            "category": named(world.category[terminal], list(CATEGORIES)),
            "country": named(world.country[terminal], list(COUNTRIES)),
            "channel": named(np.where(world.online[terminal], 2, tapped), ["chip", "contactless", "online"]),
            "customer_age": world.age[customer],
            "amount": table["amount"].to_numpy().round(2).clip(min=0.01),
            "scheme": table["scheme"].to_numpy(),
            "fraud": (table["scheme"].to_numpy() != "").astype(np.int8),
        }
    )
