"""How a table of firm-years becomes features, for both statement detectors."""

from typing import Literal

from pydantic import Field, field_validator

from shared.errors import suggestion
from shared.study.section import Names, Section

ITEMS = (
    *("revenue", "cost_of_sales", "overheads", "depreciation", "operating_profit", "interest_expense"),
    *("pretax_profit", "income_tax", "net_profit", "cash", "receivables", "inventory", "current_assets"),
    *("fixed_assets", "total_assets"),
    *("payables", "current_liabilities", "total_liabilities", "equity", "retained_earnings"),
    *("operating_cash_flow", "operating_cash_in", "operating_cash_out", "capital_expenditure", "net_cash_flow"),
    *("market_value", "share_price", "shares"),
)
INDICATORS = (
    *("unemployment_rate", "gdp_growth", "tax_revenue_growth", "interest_rate", "penalty_growth"),
    *("independent_directors", "largest_holding", "management_holding", "board_size", "executive_pay"),
    *("top_ten_holding", "staff_turnover", "industry_concentration", "earnings_surprise", "share_volatility"),
    "gap_to_industry",
)
MODALITIES = ("financial", "non-financial", "wording", "semantic")


class Statements(Section):
    items: dict[str, str] = {}  # noqa: RUF012
    """The column of each standard line item, as in `revenue = "sale"`. One with the item's own name needs none."""
    ratios: Names = ()
    """Columns that are ratios already, and are not paired. So is any column whose values are nearly all under 200."""
    indicators: Names = ()
    """Non-financial numbers, such as the share of independent directors."""
    modalities: Names = MODALITIES
    """What the model may see, of what the table has."""
    years: int = Field(5, ge=1, le=20)
    """The years in a firm's window, its own included."""
    max_missing: float = Field(0.3, ge=0, lt=1)
    """Items and ratios that are missing more often than this are dropped."""
    max_items: int = Field(72, ge=2, le=200)
    """The most line items that are paired. The fullest are taken."""
    kept_ratios: int = Field(64, ge=1, le=1_024)
    """How many ratios screening keeps."""
    min_correlation: float = Field(0, ge=0, lt=1)
    """Screening first drops ratios whose correlation with the label is weaker than this."""
    scaling: Literal["rank", "standard"] = "rank"
    """Spread each feature evenly by its rank in the training rows, or keep its distance from the mean."""
    saturation: float = Field(3.0, gt=0)
    """How many standard deviations make a pixel black or white."""
    gray: Literal["mark", "drop", "ignore"] = "mark"
    """Suspect rows that are not marked as fraud are kept out of screening, or out of training too, or not sought."""

    @field_validator("items", mode="before")
    @classmethod
    def _pairs(cls, value: object) -> object:
        """Let `--set items=revenue:sale,equity:ceq` stand for a table."""
        return dict(pair.strip().partition(":")[::2] for pair in value.split(",")) if isinstance(value, str) else value

    @field_validator("items")
    @classmethod
    def _known_items(cls, items: dict[str, str]) -> dict[str, str]:
        items = {name.replace("-", "_"): column for name, column in items.items()}
        for name in items.keys() - set(ITEMS):
            raise ValueError(f"{name!r} is not a standard line item. {suggestion(name, ITEMS)}")
        return items

    @field_validator("modalities")
    @classmethod
    def _known_modalities(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in set(names) - set(MODALITIES):
            raise ValueError(f"{name!r} is not a modality. {suggestion(name, MODALITIES)}")
        return names
