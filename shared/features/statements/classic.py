"""The 33 classic ratios, and the scores of Beneish and Altman, wherever the table has their items."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from shared.detectors.interface import Domain


def over(top: Tensor, bottom: Tensor) -> Tensor:
    """A zero denominator gives a missing value."""
    return top / torch.where(bottom == 0, torch.nan, bottom)


def growth(now: Tensor, before: Tensor) -> Tensor:
    """Over the earlier size, so that a shrinking loss is a rise."""
    return over(now - before, before.abs())


class Books:
    """One year's standard items, as attributes. One that the table lacks raises `KeyError`."""

    def __init__(self, values: Tensor, items: Mapping[str, int]) -> None:
        """`values` has the financial columns on its last axis."""
        self._values, self._items = values, items

    def __getattr__(self, item: str) -> Tensor:
        if item not in self._items and item in _STAND_INS:
            return _STAND_INS[item](self)
        return self._values[..., self._items[item]]


_STAND_INS: dict[str, Callable[[Books], Tensor]] = {
    "operating_profit": lambda b: b.pretax_profit + b.interest_expense,
    "pretax_profit": lambda b: b.net_profit + b.income_tax,
    "market_value": lambda b: b.share_price * b.shares,
    # A loss over negative equity would pass for a return, and heavy debt for little.
    "positive_equity": lambda b: b.equity.clamp_min(0),
}

Formula = Callable[[Books, Books], Tensor]
"""From this year's books and last year's."""

CLASSIC: dict[Domain, dict[str, Formula]] = {
    Domain.PROFITABILITY: {
        "net profit margin": lambda b, _: over(b.net_profit, b.revenue),
        "gross margin": lambda b, _: over(b.revenue - b.cost_of_sales, b.revenue),
        "operating margin": lambda b, _: over(b.operating_profit, b.revenue),
        "return on assets": lambda b, _: over(b.net_profit, b.total_assets),
        "return on equity": lambda b, _: over(b.net_profit, b.positive_equity),
        "cost ratio": lambda b, _: over(b.cost_of_sales, b.revenue),
        "revenue growth": lambda b, last: growth(b.revenue, last.revenue),
        "net profit growth": lambda b, last: growth(b.net_profit, last.net_profit),
    },
    Domain.LIQUIDITY: {
        "current ratio": lambda b, _: over(b.current_assets, b.current_liabilities),
        "quick ratio": lambda b, _: over(b.current_assets - b.inventory, b.current_liabilities),
        "cash ratio": lambda b, _: over(b.cash, b.current_liabilities),
        "debt ratio": lambda b, _: over(b.total_liabilities, b.total_assets),
        "equity multiplier": lambda b, _: over(b.total_assets, b.positive_equity),
        "interest coverage": lambda b, _: over(b.operating_profit, b.interest_expense.clamp_min(0)),
        "equity growth": lambda b, last: growth(b.equity, last.equity),
    },
    Domain.EFFICIENCY: {
        "inventory turnover": lambda b, _: over(b.cost_of_sales, b.inventory),
        "receivables turnover": lambda b, _: over(b.revenue, b.receivables),
        "payables turnover": lambda b, _: over(b.cost_of_sales, b.payables),
        "asset turnover": lambda b, _: over(b.revenue, b.total_assets),
        "fixed asset turnover": lambda b, _: over(b.revenue, b.fixed_assets),
        "net asset turnover": lambda b, _: over(b.revenue, b.positive_equity),
        "asset growth": lambda b, last: growth(b.total_assets, last.total_assets),
        "capital expenditure to depreciation": lambda b, _: over(b.capital_expenditure, b.depreciation),
    },
    Domain.CASH_FLOW: {
        "operating cash flow to current liabilities": lambda b, _: over(b.operating_cash_flow, b.current_liabilities),
        "operating cash flow to net profit": lambda b, _: over(b.operating_cash_flow, b.net_profit.abs()),
        "operating cash flow to liabilities": lambda b, _: over(b.operating_cash_flow, b.total_liabilities),
        "operating cash flow to current assets": lambda b, _: over(b.operating_cash_flow, b.current_assets),
        "capital expenditure coverage": lambda b, _: over(b.operating_cash_flow, b.capital_expenditure),
        "cash return on assets": lambda b, _: over(b.operating_cash_flow, b.total_assets),
        "operating cash in to revenue": lambda b, _: over(b.operating_cash_in, b.revenue),
        "operating cash out to cost": lambda b, _: over(b.operating_cash_out, b.cost_of_sales),
        "net cash flow to revenue": lambda b, _: over(b.net_cash_flow, b.revenue),
        "free cash flow to net profit": lambda b, _: over(
            b.operating_cash_flow - b.capital_expenditure, b.net_profit.abs()
        ),
    },
}


def beneish(b: Books, last: Books) -> Tensor:
    """The eight-variable M-score. An index that is undefined, or whose lesser items are absent, counts as no change."""

    def index(share: Callable[[Books], Tensor], *, inverse: bool = False, needed: bool = True) -> Tensor:
        try:
            ratio = over(share(last), share(b)) if inverse else over(share(b), share(last))
        except KeyError:
            if needed:
                raise
            return torch.ones(())
        return ratio.nan_to_num(1.0)

    try:
        accruals = b.net_profit - b.operating_cash_flow
    except KeyError:  # the balance-sheet form, for tables with no cash flow statement
        working = [each.current_assets - each.cash - each.current_liabilities for each in (b, last)]
        accruals = working[0] - working[1] - b.depreciation
    return (
        -4.84
        + 0.920 * index(lambda y: over(y.receivables, y.revenue))
        + 0.528 * index(lambda y: 1 - over(y.cost_of_sales, y.revenue), inverse=True)
        + 0.404 * index(lambda y: 1 - over(y.current_assets + y.fixed_assets, y.total_assets), needed=False)
        + 0.892 * over(b.revenue, last.revenue)
        + 0.115 * index(lambda y: over(y.depreciation, y.depreciation + y.fixed_assets), inverse=True, needed=False)
        - 0.172 * index(lambda y: over(y.overheads, y.revenue), needed=False)
        + 4.679 * over(accruals, b.total_assets)
        - 0.327 * index(lambda y: over(y.total_liabilities, y.total_assets))
    )


def altman(b: Books, _: Books) -> Tensor:
    """The 1968 Z-score. Low means distress."""
    working_capital = b.current_assets - b.current_liabilities
    earned = 1.2 * working_capital + 1.4 * b.retained_earnings + 3.3 * b.operating_profit + b.revenue
    return over(earned, b.total_assets) + 0.6 * over(b.market_value, b.total_liabilities)


def applies(formula: Formula, items: Mapping[str, int]) -> bool:
    books = Books(torch.ones(1 + max(items.values(), default=0)), items)
    try:
        formula(books, books)
    except KeyError:
        return False
    return True
