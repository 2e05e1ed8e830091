from decimal import Decimal

import pandas as pd
import pytest

from shared.errors import InputError
from shared.study.contract import Contract
from shared.tables.columns import conform, resolve_contract

MAY, MARCH = (pd.Timestamp(day).timestamp() for day in ("2024-05-03", "2024-03-05"))


def trained(*others, **columns):
    return resolve_contract(pd.DataFrame(columns), Contract(), [pd.DataFrame(other) for other in others])


def first(contract, *, training=False, **columns):
    return conform(pd.DataFrame(columns), contract, need_label=training)["x"][0]


@pytest.mark.parametrize(
    ("training", "scored", "expected"),
    [
        ({"x": ["1.234,50"]}, {"x": ["2.500"]}, 2500),
        ({"x": ["1.234,50"]}, {"x": ["2.500", "12,50"]}, 2500),
        ({"x": ["1.234,50"]}, {"x": ["2.500", "12.50"]}, 2.5),
        ({"x": ["1.234,50"]}, {"x": [Decimal("2.500")]}, 2.5),
        ({"x": ["12.50"]}, {"x": ["2,500"]}, 2500),
        ({"x": ["1", "1,5", *["7"] * 5_000]}, {"x": ["2.500"]}, 2500),
        ({"x": ["1,5"], "y": ["1,5"]}, {"x": ["2.500"], "y": ["1.5"]}, 2.5),
        ({"x": ["1,5"], "y": ["1.5"]}, {"x": ["2.500"], "y": ["1.5"]}, 2500),
        ({"x": ["7"], "y": ["1,5"]}, {"x": ["2.500"], "y": ["3"]}, 2500),
        ({"x": ["25/04/2024"]}, {"x": ["03/05/2024"]}, MAY),
        ({"x": ["04/25/2024"]}, {"x": ["03/05/2024"]}, MARCH),
        ({"x": ["25/04/99"]}, {"x": ["03/05/24"]}, MAY),
        ({"x": ["25/04/2024"]}, {"x": ["03/05/2024", "04/25/2024"]}, MARCH),
        ({"x": ["25/04/2024"], "y": ["25/04/2024"]}, {"x": ["03/05/2024"], "y": ["04/25/2024"]}, MARCH),
    ],
)
def test_training_settles_only_what_the_scored_rows_leave_open(training, scored, expected):
    assert first(trained(**training), **scored) == expected


def test_full_years_in_training_do_not_place_a_short_one():
    with pytest.raises(InputError, match="year first or last"):
        first(trained(x=["25/04/2024"]), x=["24-03-25"])


def test_one_banks_spelling_is_not_taken_for_anothers():
    with pytest.raises(InputError, match="day or the month first"):
        first(trained(x=["25/04/2024"]), x=["03/05/2024"], training=True)
    assert trained({"x": ["1.5"], "y": ["2,5"]}, x=["1,5"], y=["2"]).spelling == {"y": "1,5"}
