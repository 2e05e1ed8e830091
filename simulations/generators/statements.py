"""Firms' annual statements, with governance indicators and a management discussion. The books always balance.

A *chronic* scheme follows years of falling margins, and books a little more fictitious revenue every year. An
*acute* one hides costs in a single year. Honest firms also decline, boom and give credit, some frauds are never
found, and the text only leans one way. So no model can be perfect.
"""

import numpy as np
import pandas as pd

from shared.seeds import stream

ROWS = 12_000
ROLES = {"label": "fraud", "time": "year", "entities": ("firm",), "ignore": ("scheme",)}
YEARS = np.arange(2010, 2025)

_SENTENCES = {
    "plain": (
        "Revenue was {revenue:,.0f} million and net profit was {profit:,.1f} million.",
        "The board of directors met {number} times, and the audit committee reviewed our disclosures.",
        "We plan to open {number} new sites next year.",
        "Our team kept to its programme of cost control.",
        "Demand in our main markets was in line with last year.",
        "We expect raw material prices to follow the industry.",
    ),
    "glad": (
        "Our strategy achieved strong and profitable growth.",
        "Margins improved, and we are confident in the outlook.",
        "Innovation will always be our leading advantage.",
        "It was an outstanding year, with record orders.",
    ),
    "worried": (
        "Weak demand and tougher competition caused a decline in margins.",
        "The economy remains uncertain, and results may fluctuate.",
        "We recorded an asset impairment and raised the provision for bad debts.",
        "We might refinance some liabilities, which could carry risk.",
        "A lawsuit by a former supplier is pending.",
    ),
    "evasive": (
        "Certain related party transactions were concluded on approximately customary terms.",
        "Notwithstanding macroeconomic circumstances, the classification of arrangements "
        "could possibly be reconsidered.",
        "A shareholder pledged shares, and we gave guarantees to related parties.",
        "Our policy for revenue recognition was refined, and the finance director resigned.",
    ),
}


def generate(*, rows: int = ROWS, banks: int = 5, seed: int = 0) -> pd.DataFrame:
    """About `rows` firm-years. Each firm is with one institution, whose firms differ in size and margin."""
    rng, firms = stream(seed, "statements"), max(banks, round(rows / (0.8 * len(YEARS))))
    bank, shape = np.arange(firms) % banks, (firms, len(YEARS))
    weakness = rng.normal(size=firms)  # of governance
    economy = rng.normal(0.03, 0.02, len(YEARS))
    strain = _wandering(rng, shape, 0.8)
    growth = 2 * economy + rng.normal(0, 0.04, (firms, 1)) - 0.04 * strain + rng.normal(0, 0.09, shape)
    revenue = np.exp(rng.normal(19 + rng.normal(0, 0.6, banks)[bank], 1.2)[:, None] + growth.cumsum(axis=1))
    margin = (rng.uniform(0.22, 0.4, banks)[bank] + rng.normal(0, 0.05, firms))[:, None] - 0.03 * strain

    chronic, acute = _schemes(rng, strain, weakness)
    books = _books(rng, revenue, margin, chronic, acute)
    cheating = (chronic > 0) | acute
    found = cheating & (rng.random((firms, 1)) < 0.85)
    columns = {
        "firm": np.char.add("F", np.char.zfill(np.arange(firms).astype(str), 5))[:, None],
        "year": YEARS,
        "bank": np.char.add("bank-", (bank + 1).astype(str))[:, None],
        **books,
        **_indicators(rng, weakness, economy, strain, growth),
        "mda": _discussions(rng, books, strain, cheating),
        "scheme": np.select([chronic > 0, acute], ["chronic", "acute"], ""),
        "fraud": found.astype(np.int8),
    }
    listed = YEARS[0] + rng.integers(-12, len(YEARS) - 2, (firms, 1)) <= YEARS
    listed &= rng.random(shape) > 0.01  # a statement is sometimes missing
    table = pd.DataFrame({name: np.broadcast_to(values, shape)[listed] for name, values in columns.items()})
    return table.sort_values(["year", "firm"], ignore_index=True)


def _wandering(rng: np.random.Generator, shape: tuple[int, int], memory: float) -> np.ndarray:
    values = rng.normal(size=shape)
    for year in range(1, shape[1]):
        values[:, year] = memory * values[:, year - 1] + (1 - memory**2) ** 0.5 * values[:, year]
    return values


def _schemes(rng: np.random.Generator, strain: np.ndarray, weakness: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many years each chronic scheme has run, and where an acute one falls."""
    chronic = np.zeros(strain.shape, int)
    for year in range(2, strain.shape[1]):
        pressure = strain[:, year - 2 : year + 1].mean(axis=1)
        starts = rng.random(len(strain)) < 0.005 * np.exp(pressure + 0.6 * weakness)
        goes_on = (chronic[:, year - 1] > 0) & (rng.random(len(strain)) < np.where(chronic[:, year - 1] < 2, 1, 0.55))
        chronic[:, year] = np.where(goes_on, chronic[:, year - 1] + 1, starts)
    acute = rng.random(strain.shape) < 0.012 * np.exp(0.8 * weakness)[:, None]
    return chronic, acute & (chronic == 0)


def _books(
    rng: np.random.Generator, true_revenue: np.ndarray, margin: np.ndarray, chronic: np.ndarray, acute: np.ndarray
) -> dict[str, np.ndarray]:
    """In whole units of money. The first year's flows are from an opening balance equal to its own."""
    shape = true_revenue.shape

    def share(usual: float, between_firms: float, between_years: float) -> np.ndarray:
        own = rng.normal(0, between_firms, (shape[0], 1)) + between_years * _wandering(rng, shape, 0.6)
        return np.rint(true_revenue * usual * np.exp(own))

    def change(balance: np.ndarray) -> np.ndarray:
        return np.diff(balance, axis=1, prepend=balance[:, :1])

    # Fictitious sales are never paid for, and hidden costs sit in stock. Both are written off when a scheme ends.
    fictitious = np.rint(true_revenue * rng.uniform(0.01, 0.05, (shape[0], 1)) * chronic * (chronic + 1) / 2)
    hidden = np.rint(true_revenue * rng.uniform(0.02, 0.1, shape) * acute)
    revenue = np.rint(true_revenue) + change(fictitious).clip(min=0)
    cost = np.rint(true_revenue * (1 - margin)) - change(hidden)
    receivables, inventory = share(0.16, 0.4, 0.15) + fictitious, share(0.14, 0.4, 0.15) + hidden
    payables, fixed, debt = share(0.12, 0.3, 0.12), share(0.55, 0.45, 0.05), share(0.3, 0.6, 0.15)
    overheads = share(0.15, 0.15, 0.06) - change(fictitious).clip(max=0)
    depreciation, interest = np.rint(0.08 * fixed), np.rint(0.05 * debt)
    operating = revenue - cost - overheads - depreciation
    pretax = operating - interest
    profit = pretax - np.rint(0.25 * pretax.clip(min=0))
    cash_flow = profit + depreciation - change(receivables) - change(inventory) + change(payables)

    # Owners take out, or put in, whatever leaves the cash that the firm wants.
    cash = share(0.15, 0.5, 0.25)
    current, current_liabilities = cash + receivables + inventory, payables + np.rint(0.4 * debt)
    assets, liabilities = current + fixed, payables + debt
    equity, cash_in = assets - liabilities, revenue - change(receivables)
    return {
        "revenue": revenue,
        "cost_of_sales": cost,
        "overheads": overheads,
        "depreciation": depreciation,
        "operating_profit": operating,
        "interest_expense": interest,
        "pretax_profit": pretax,
        "net_profit": profit,
        "cash": cash,
        "receivables": receivables,
        "inventory": inventory,
        "current_assets": current,
        "fixed_assets": fixed,
        "total_assets": assets,
        "payables": payables,
        "current_liabilities": current_liabilities,
        "total_liabilities": liabilities,
        "equity": equity,
        "retained_earnings": equity - share(0.25, 0.3, 0.03),
        "operating_cash_flow": cash_flow,
        "operating_cash_in": cash_in,
        "operating_cash_out": cash_in - cash_flow,
        "capital_expenditure": change(fixed) + depreciation,
        "net_cash_flow": change(cash),
        "market_value": share(1.2, 0.5, 0.3),
    }


def _indicators(
    rng: np.random.Generator, weakness: np.ndarray, economy: np.ndarray, strain: np.ndarray, growth: np.ndarray
) -> dict[str, np.ndarray]:
    def own(usual: float, spread: float, leaning: float = 0) -> np.ndarray:
        lasting = leaning * weakness + rng.normal(size=len(weakness))
        return usual * np.exp(spread * (lasting[:, None] + 0.3 * rng.normal(size=strain.shape)))

    def national(usual: float, slope: float, noise: float) -> np.ndarray:
        return usual + slope * (economy - 0.03) + rng.normal(0, noise, len(economy))

    largest = own(0.3, 0.25, 0.7).clip(max=0.9)
    indicators = {
        "unemployment_rate": national(0.06, -0.4, 0.004),
        "gdp_growth": economy,
        "tax_revenue_growth": national(0.04, 1.2, 0.01),
        "interest_rate": national(0.03, 0.3, 0.005),
        "penalty_growth": national(0.05, 0, 0.1),
        "independent_directors": own(0.38, 0.15, -0.8).clip(max=0.9),
        "largest_holding": largest,
        "management_holding": own(0.05, 0.6).clip(max=0.6),
        "board_size": own(0.004, 0.5),
        "executive_pay": own(0.03, 0.5, 0.4),
        "top_ten_holding": (largest + own(0.2, 0.25)).clip(max=0.99),
        "staff_turnover": own(0.12, 0.3, 0.4) * np.exp(0.1 * strain),
        "industry_concentration": own(0.35, 0.3).clip(max=0.95),
        "earnings_surprise": -0.04 * strain + rng.normal(0, 0.12, strain.shape),
        "share_volatility": own(0.03, 0.25) * np.exp(0.1 * strain),
        "gap_to_industry": growth - growth.mean(axis=0),
    }
    return {name: values.round(4) for name, values in indicators.items()}


def _discussions(
    rng: np.random.Generator, books: dict[str, np.ndarray], strain: np.ndarray, cheating: np.ndarray
) -> np.ndarray:
    """Strained firms sound worried, unless they cheat."""
    worry = np.where(cheating, 0.3 * strain, strain)
    odds = np.stack(
        [np.full(strain.shape, 4.0), 2 * np.exp(-0.5 * worry), 1.5 * np.exp(0.5 * worry), 0.5 + 0.5 * cheating], -1
    )
    sentences = [sentence for own in _SENTENCES.values() for sentence in own]
    odds = np.repeat(
        odds / [len(own) for own in _SENTENCES.values()], [len(own) for own in _SENTENCES.values()], axis=-1
    )
    # Eight sentences without repeats, by the Gumbel trick.
    chosen = np.argsort(-np.log(odds) - rng.gumbel(size=odds.shape), axis=-1)[..., :8].reshape(-1, 8)
    numbers = zip(books["revenue"].flat, books["net_profit"].flat, rng.integers(2, 12, strain.size), strict=True)
    texts = [
        " ".join(sentences[index] for index in own).format(revenue=revenue / 1e6, profit=profit / 1e6, number=number)
        for own, (revenue, profit, number) in zip(chosen, numbers, strict=True)
    ]
    return np.array(texts, object).reshape(strain.shape)
