"""The data contract: what each column means and how its values are spelt."""

import re
from typing import Literal, Self

from pydantic import Field, model_validator

from shared.study.section import Names, Section

TimeUnit = Literal[
    "nanosecond", "microsecond", "millisecond", "second", "minute", "hour", "day", "week", "month", "year"
]
Spelling = Literal["1.5", "1,5", "dd/mm/yyyy", "dd/mm/yy", "mm/dd/yyyy", "mm/dd/yy"]

DAY = 86_400.0
UNIT_SECONDS: dict[str, float] = {
    "nanosecond": 1e-9,
    "microsecond": 1e-6,
    "millisecond": 1e-3,
    "second": 1.0,
    "minute": 60.0,
    "hour": 3_600.0,
    "day": DAY,
    "week": 7 * DAY,
    "month": 365.25 * DAY / 12,
    "year": 365.25 * DAY,
}
_SHORT_UNITS = {"s": "second", "min": "minute", "h": "hour", "d": "day", "w": "week", "y": "year"}


class Contract(Section):
    label: str | None = None
    """The column that says whether a row is fraud."""
    time: str | None = None
    """The column that orders rows: dates, or numbers in `time-unit`."""
    amount: str | None = None
    """The column with the money at stake."""
    entities: Names = ()
    """Columns whose history matters, such as the card or the terminal."""
    invoice: str | None = None
    """The column with the invoice or document number, whose repeats `mf-gan` looks for."""
    case: str | None = None
    """The column that names a fraud's case. A case that reaches the test rows is unmarked in the training rows."""
    segment: str | None = None
    """The model card gives figures for each value of this column. Unset, for each institution."""
    shared_entity: str | None = None
    """A column, such as the terminal, for which members sum their counts of payments and frauds."""
    signal_period: str = "1d"
    """How often those counts are summed."""
    signal_buckets: int = Field(1 << 17, ge=16, le=1 << 24)
    """The table's width. Entities that share a bucket are counted together, so take eight times their number."""
    ignore: Names = ()
    """Columns that the model must not see."""
    label_delay: str | None = None
    """How long a label takes to become known, such as `7d`. Unset, history uses no labels."""
    time_unit: TimeUnit = "second"
    """What 1 means in a time column that holds numbers."""

    numeric: Names = ()
    """Columns read as numbers. Columns in no list are sorted by their values."""
    categorical: Names = ()
    """Columns read as categories. Name numeric codes here, such as a merchant category."""
    dates: Names = ()
    """Date columns other than `time`, such as the day an account was opened."""
    text: Names = ()
    """Columns of running text, such as a management discussion or a voucher's description."""
    files: Names = ()
    """Columns with the path of an image or a video, relative to the table's folder."""
    distinct: dict[str, int] = {}  # noqa: RUF012
    """Roughly how many values each categorical column has. It sizes the hash tables."""
    incomplete: Names = ()
    """Numeric columns that may be empty. The model is told when they are."""
    time_kind: Literal["date", "number"] | None = None
    """Whether the time column holds dates or numbers. Unset, its values decide."""

    fraud_labels: Names = ("1", "true", "t", "yes", "y", "fraud", "fraudulent")
    """Label values that mean fraud, in any letter case."""
    normal_labels: Names = ("0", "false", "f", "no", "n", "ok", "normal", "genuine", "legit", "legitimate")
    """Label values that mean no fraud."""
    unlabelled: Names = ()
    """Label values that mean "not known yet", as an empty cell does."""
    encoding: str = "utf-8"
    """The text encoding of a CSV file."""
    sheet: str | None = None
    """Which sheet of a workbook to read, if several have cells."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Needed only where the file leaves it ambiguous, as `1,234` does."""
    day_first: bool | None = None
    """Whether `03/04/2024` is in April. Needed only where the file leaves it ambiguous."""
    spelling: dict[str, Spelling] = {}  # noqa: RUF012
    """Each column's decimal mark or day order, as found in the training data. It settles ambiguous cells in scoring."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.label_delay is not None:
            self.seconds(self.label_delay)
            if self.time is None:
                raise ValueError("label-delay needs a time column. Name it with --time.")
        if self.shared_entity and self.seconds(self.signal_period) < 60:
            raise ValueError("signal-period must be at least a minute.")
        return self

    def seconds(self, duration: str) -> float:
        """The length of `7d`, `12 hours` or a bare number of `time-unit`s."""
        match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([a-z]*)", duration.strip().lower())
        unit = match and (_SHORT_UNITS.get(match[2]) or match[2].removesuffix("s") or self.time_unit)
        if not match or unit not in UNIT_SECONDS:
            raise ValueError(f"{duration!r} is not a duration. Write it as 30min, 12h, 7d, 2w or 1y.")
        if not match[2] and float(match[1]) and self.time_kind == "date":
            raise ValueError(f"the duration {duration!r} needs a unit, as in {duration}d.")
        return float(match[1]) * UNIT_SECONDS[unit]

    @property
    def delay_seconds(self) -> float:
        return self.seconds(self.label_delay or "0")

    @property
    def coded(self) -> tuple[str, ...]:
        """The inputs whose values are names and not quantities."""
        return tuple(dict.fromkeys(filter(None, (*self.entities, self.shared_entity, self.invoice, *self.categorical))))

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns that scoring needs."""
        roles = (
            self.time,
            self.amount,
            *self.entities,
            self.shared_entity,
            self.invoice,
            *self.numeric,
            *self.categorical,
            *self.dates,
        )
        return tuple(dict.fromkeys(name for name in (*roles, *self.text, *self.files) if name))

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that training needs."""
        return (*self.inputs, *filter(None, (self.case, self.label)))
