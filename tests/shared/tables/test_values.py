import io
import re
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared.errors import InputError
from shared.study.contract import UNIT_SECONDS, Contract
from shared.tables.columns import categories, conform
from shared.tables.times import moment, spell

NAN = float("nan")
AFTERNOON = datetime(2024, 3, 25, 14, 5, tzinfo=UTC).timestamp()
MIDNIGHT = datetime(2024, 3, 25, tzinfo=UTC).timestamp()


def read(values, role, **settings):
    return conform(pd.DataFrame({"x": values}), Contract(**{role: "x"}, **settings), need_label=True)["x"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1e+05", " +2 ", ".5", "1.234"], [1e5, 2, 0.5, 1.234]),
        (["1.234", "12", "NA"], [1.234, 12, NAN]),
        (["1,234.50", "1,234", "12,34,567"], [1234.5, 1234, 1234567]),
        (["1.234,50", "1.234", "0,125"], [1234.5, 1234, 0.125]),
        (["1\u00a0234,5", "1'234"], [1234.5, 1234]),
        (["$1,200.00", "-$5", "($7.25)", "$(1)", "$ -"], [1200, -5, -7.25, -1, NAN]),
        (["12,50 €", "3,00-", "\u22124"], [12.5, -3, -4]),
        (["12.5%", "n/a", "NULL", "-", "", None], [0.125, *[NAN] * 5]),
        (["\uff11\uff12\uff0e\uff15"], [12.5]),
        (["TRUE", "false", None], [1, 0, NAN]),
        ([Decimal("1.234"), "2,5", 3, pd.NA], [1.234, 2.5, 3, NAN]),
        (pd.array([True, None]), [1, NAN]),
    ],
)
def test_numbers(values, expected):
    np.testing.assert_array_equal(read(values, "numeric"), expected)


def test_the_setting_or_another_column_decides_the_decimal_mark():
    assert read(["1,234"], "numeric", decimal=",")[0] == 1.234
    assert read(["1,234"], "numeric", decimal=".")[0] == 1234
    assert read(["1.234"], "numeric", decimal=",")[0] == 1234
    raw = pd.DataFrame({"count": ["1.234"], "price": ["2,50"]})
    assert conform(raw, Contract(numeric="count,price"), need_label=False)["count"][0] == 1234


def test_a_point_before_three_digits_is_ambiguous_between_semicolons():
    raw = pd.DataFrame({"x": ["1.234"]})
    raw.attrs["delimiter"] = ";"
    with pytest.raises(InputError, match="--set decimal=,"):
        conform(raw, Contract(numeric="x"), need_label=False)


@pytest.mark.parametrize(
    "value",
    [
        "2024-03-25 14:05",
        "2024-03-25T15:05:00+01:00",
        "2024-03-25T14:05:00.000000000Z",
        "2024/3/25 09:05:00 EST",
        "25.03.2024 14:05",
        "3/25/2024 2:05 PM",
        "25-MAR-24 14:05:00",
        "March 25th, 2024 at 2:05 p.m.",
        "Mon, 25 Mar 2024 16:05:00 +0200",
        "Mon Mar 25 14:05:00 UTC 2024",
        "2024年3月25日 14:05",
        20240325140500,
        pd.Timestamp("2024-03-25 23:05", tz="Asia/Tokyo"),
    ],
    ids=str,
)
def test_times(value):
    assert read([value], "time")[0] == AFTERNOON


def test_mixed_objects_keep_their_own_times():
    values = [date(2024, 3, 25), datetime(2024, 3, 25, 14, 5), "25 March 2024", None, "n/a"]
    np.testing.assert_array_equal(read(values, "dates"), [MIDNIGHT, AFTERNOON, MIDNIGHT, NAN, NAN])


def test_other_rows_or_the_setting_decide_the_order_of_day_and_month():
    april = read(["2024-04-03"], "time")[0]
    assert read(["03/04/2024", "25/03/2024"], "time")[0] == april
    assert read(["04/03/2024", "03/25/2024"], "time")[0] == april
    assert read(["03/04/24"], "time", day_first=True)[0] == april


@pytest.mark.parametrize(
    ("values", "role", "settings", "message"),
    [
        (["5", "1,234"], "numeric", {}, "index 1: '1,234' can be read two ways"),
        (["1,234", "1,5", "2.5", "3.5"], "numeric", {}, "'1,5' is spelt unlike"),
        (["1.234", "2.5"], "numeric", {"decimal": ","}, "'2.5' contradicts decimal=,"),
        (["1,2,3"], "numeric", {}, "is not a number"),
        (["10²"], "numeric", {}, "is not a number"),
        (["(-5)"], "numeric", {}, "is not a number"),
        (["$5", "€5"], "numeric", {}, "one currency"),
        (["inf"], "numeric", {}, "infinite"),
        ([-1e31], "numeric", {}, "beyond 1e+30"),
        (["03/04/2024"], "time", {}, "--set day-first=true"),
        (["24-03-25"], "time", {}, "year first or last"),
        (["2024-02-30"], "time", {}, "is not a date"),
        (["2024-03-25 14:05 IST"], "time", {}, "is not a date"),
        (["2024-03-25", ""], "time", {}, "gives the row no time"),
        ([1711375500], "time", {"time_kind": "date"}, "is not a date"),
        (["1.23457E+15"], "entities", {}, "lost digits"),
        ([[1, 2]], "categorical", {}, "--ignore x"),
        ([0, 1, 2], "label", {}, "(the column holds: 0, 1, 2)"),
        (["ok", "unkn"], "label", {}, "--set unlabelled=unkn"),
        (["a"], "label", {"fraud_labels": "a", "unlabelled": "A"}, "in both fraud-labels and unlabelled"),
    ],
)
def test_doubtful_values_are_refused(values, role, settings, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(values, role, **settings)


@pytest.mark.parametrize("value", [100000, 100000.0, "100000", " 100000.0", "1e+05", Decimal("100000.00")])
def test_a_code_is_the_same_however_it_is_stored(value):
    assert list(categories(pd.DataFrame({"Card No": [value]}), "cardno")) == ["100000"]


def test_entities_keep_their_text():
    codes = read(["007", "7", "NA", "1.10", "", "NULL"], "entities")
    assert codes[:4].tolist() == ["007", "7", "NA", "1.10"]
    assert codes[4:].isna().all()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["0742", "+5", "000", "-07", "12345678901234567"], ["742", "5", "0", "-7", "12345678901234567"]),
        (["1.50", ".5", "02.0", "1E3", "0.00000010", "NA"], ["1.5", "0.5", "2", "1000", "1e-07", None]),
        (["1,50", "1,500", "0742A", "1.2.0", "None"], ["1.5", "1,500", "0742a", "1.2.0", None]),
        (["DE", "de", "DE.", "\uff24\uff25"], ["de"] * 4),
    ],
)
def test_a_category_is_the_same_after_pandas_has_read_it(cells, expected):
    for values in (cells, pd.read_csv(io.StringIO("\n".join(["x", *cells])), sep=";").x):
        assert [None if pd.isna(code) else code for code in read(values, "categorical")] == expected


def test_labels():
    labels = read(["Fraud", "1.0", "OK", "0", "", "NA", "unkn"], "label", unlabelled="UNKN")
    np.testing.assert_array_equal(labels, [1, 1, 0, 0, NAN, NAN, NAN])
    assert labels.dtype == np.float32


def test_the_users_labels_outrank_the_defaults_even_in_a_saved_study():
    saved = Contract(fraud_labels="no", unlabelled="0").model_dump(by_alias=False, exclude={"label"})
    np.testing.assert_array_equal(read(["no", "0", "ok"], "label", **saved), [1, NAN, 0])


@given(st.floats(-1e18, 1e18, allow_subnormal=False), st.sampled_from(list(UNIT_SECONDS)))
def test_a_spelt_number_reads_back_exactly(value, unit):
    contract = Contract(time="x", time_kind="number", time_unit=unit)
    [seconds] = read([value], "time", time_kind="number", time_unit=unit)
    assert moment(spell(seconds, contract), contract) == seconds


@given(st.datetimes(max_value=datetime(9999, 12, 31, 23, 59, 59)))
def test_a_spelt_date_reads_back_exactly(value):
    contract = Contract(time="x", time_kind="date")
    [seconds] = read(np.array([value], "datetime64[us]"), "time")
    assert moment(spell(seconds, contract), contract) == seconds


def test_moments():
    years = Contract(time="x", time_kind="number", time_unit="year")
    dates = Contract(time="x", time_kind="date")
    assert spell(moment("2003", years), years) == "2003"
    assert spell(moment("25 Mar 2024", dates), dates) == "2024-03-25"
    for value, contract in [("2024-03-25", years), ("nan", years), ("5", dates), ("", dates)]:
        with pytest.raises(InputError):
            moment(value, contract)
