import numpy as np
import pandas as pd
import pytest

from shared.errors import InputError
from shared.study.settings import PARTITIONS
from simulations.generators import transactions
from simulations.generators.transactions import SCHEMES


@pytest.fixture
def dealt(consortium_of):
    def deal(partition, **settings):
        banks = consortium_of(partition=partition, ignore="bank", **({"banks": 6} | settings)).banks
        return pd.concat([bank.table.assign(bank=bank.name).astype({"customer": str}) for bank in banks])

    return deal


@pytest.mark.parametrize("partition", PARTITIONS)
def test_every_row_is_dealt_once_every_bank_gets_some_and_entities_stay_whole(dealt, payments, partition):
    rows = dealt(partition, alpha=0.01)
    assert sorted(rows.amount) == sorted(payments.amount)
    assert rows.bank.nunique() == 6
    assert rows.groupby("customer").bank.nunique().max() == 1


def test_each_partition_skews_what_it_says(dealt):
    def skews(partition):
        banks = dealt(partition, whole_entities=False, banks=4, alpha=2).groupby("bank")
        return (
            banks.size().std() / banks.size().mean(),
            banks.fraud.mean().std(),
            banks.customer_age.mean().std(),
        )

    sizes, rates, ages = skews("iid")
    assert sizes < 0.001
    assert skews("quantity")[0] > 0.2
    assert skews("label")[1] > 2 * rates
    assert skews("feature")[2] > 2 * ages


def test_fraud_types_end_up_at_different_banks(consortium_of, payments):
    payments.loc[payments.fraud == 1, "amount"] = np.resize([1.0, 1e5], payments.fraud.sum())
    settings = {
        "partition": "fraud-type",
        "ignore": "bank,customer_age",
        "whole_entities": False,
        "banks": 8,
        "alpha": 0.1,
    }
    frauds = [bank.table.query("fraud == 1").amount for bank in consortium_of(payments, **settings).banks]
    assert sum(max((each > 1).sum(), (each == 1).sum()) for each in frauds) > 0.85 * payments.fraud.sum()


def test_a_column_names_the_banks_and_is_not_a_feature(consortium_of):
    consortium = consortium_of(partition="column:Channel", ignore="bank")
    assert sorted(bank.name for bank in consortium.banks) == ["chip", "contactless", "online"]
    assert "channel" not in consortium.study.data.inputs


def test_a_columns_values_can_be_grouped_into_fewer_banks(dealt, consortium_of):
    assert dealt("column:customer").groupby("customer").bank.nunique().max() == 1
    with pytest.raises(InputError, match="gives 3 banks, not 4"):
        consortium_of(banks=4)


def test_the_generator_is_seeded_and_its_schemes_differ_by_bank():
    table = transactions.generate(rows=50_000, seed=3)
    pd.testing.assert_frame_equal(table, transactions.generate(rows=50_000, seed=3))
    assert table.time.is_monotonic_increasing
    assert 0.008 < table.fraud.mean() < 0.015
    mix = pd.crosstab(table.bank, table.scheme)[list(SCHEMES)]
    assert mix.div(mix.sum(axis=1), axis=0).std().min() > 0.1
