import numpy as np
import pandas as pd
import pytest

from shared.errors import InputError
from shared.study.contract import Contract
from shared.tables.columns import conform, resolve_contract

ROLES = Contract(label="FRAUD", time="when", amount="Value", entities="cardno")


@pytest.fixture
def raw():
    columns = {
        "When": ["2024-01-01", "2024-01-02", "2024-01-03"],
        "Card No": pd.array([1, None, 1]),
        "value": ["1,5", "2", "NA"],
        "fraud": [True, False, False],
        "zip": ["0123", "4567", "8901"],
        "Age": [30, 40, 50],
        "online": ["true", "false", "true"],
        "country": ["NA", "DE", "FR"],
        "branch": pd.Categorical([3, 1, 3]),
        "opened": ["25/03/2020", "01/02/2021", None],
        "closed": [20240131.0, None, 20240229.0],
        "blank": [None, None, None],
    }
    return pd.DataFrame(columns, index=["c", "a", "a"])


def test_columns_are_sorted_by_their_values(raw):
    contract = resolve_contract(raw, ROLES)
    assert (contract.label, contract.time, contract.entities) == ("fraud", "When", ("Card No",))
    assert contract.time_kind == "date"
    assert contract.numeric == ("value", "Age", "online")
    assert contract.categorical == ("branch", "country", "zip")
    assert contract.dates == ("closed", "opened")
    assert contract.ignore == ("blank",)


def test_resolving_is_idempotent_and_ignores_column_order(raw):
    contract = resolve_contract(raw, ROLES)
    assert resolve_contract(raw, contract) == contract
    assert resolve_contract(raw.iloc[:, ::-1], ROLES) == contract


def test_a_role_takes_a_column_out_of_a_resolved_list(raw):
    contract = resolve_contract(raw, ROLES).model_copy(update={"ignore": ("age",)})
    assert resolve_contract(raw, contract).numeric == ("value", "online")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"label": "froud"}, "Did you mean 'fraud'"),
        ({"label": "fraud", "ignore": "FRAUD"}, "two roles, label and ignore"),
        ({"amount": "value", "categorical": "value"}, "two roles"),
        ({"numeric": "zip", "categorical": "zip"}, "two roles"),
        ({"time": "when", "label_delay": "7"}, "^The duration '7' needs a unit"),
    ],
)
def test_bad_contracts_are_refused(raw, settings, message):
    with pytest.raises(InputError, match=message):
        resolve_contract(raw, Contract(**settings))


@pytest.mark.parametrize("usual", ["12.5", "2024-01-01"])
def test_one_stray_text_does_not_make_a_category(usual):
    raw = pd.DataFrame({"x": [usual] * 4_001 + ["pending"] + [usual] * 999})
    with pytest.raises(InputError, match=r"(?s)index 4001: 'pending'.*--set categorical=x or --ignore x"):
        resolve_contract(raw, Contract())
    assert resolve_contract(raw, Contract(categorical="x")).categorical == ("x",)


def test_conform_types_the_inputs_and_leaves_the_original_alone(raw):
    contract, before = resolve_contract(raw, ROLES), raw.copy()
    frame = conform(raw.rename(columns=str.upper), contract, need_label=True)
    assert list(frame) == [*contract.inputs, "fraud"]
    assert frame.index.equals(pd.RangeIndex(3))
    assert frame["Card No"].cat.categories.tolist() == ["1"]
    assert frame["When"].diff()[1] == 86_400
    np.testing.assert_array_equal(frame["value"], [1.5, 2, np.nan])
    frame.iloc[0, frame.columns.get_loc("Age")] = 0
    pd.testing.assert_frame_equal(raw, before)


def test_a_row_is_the_same_alone_or_in_a_batch(raw):
    contract = resolve_contract(raw, ROLES).model_copy(update={"day_first": True})
    batch = conform(raw, contract, need_label=True).astype(object)
    for position, row in enumerate(raw.to_dict("records")):
        alone = conform(pd.DataFrame([row]), contract, need_label=True).astype(object)
        pd.testing.assert_series_equal(alone.iloc[0], batch.iloc[position], check_names=False)


def test_the_label_is_optional_only_for_scoring(raw):
    contract, unlabelled = resolve_contract(raw, ROLES), raw.drop(columns="fraud")
    assert conform(unlabelled, contract, need_label=False)["fraud"].isna().all()
    with pytest.raises(InputError, match="no column 'fraud'"):
        conform(unlabelled, contract, need_label=True)


def test_zero_rows(raw):
    contract = resolve_contract(raw, ROLES)
    expected = conform(raw, contract, need_label=True).dtypes.astype(str)
    for empty in (raw.iloc[:0], pd.DataFrame(columns=raw.columns)):
        assert conform(empty, contract, need_label=True).dtypes.astype(str).equals(expected)
