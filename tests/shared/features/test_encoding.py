import numpy as np
import pandas as pd
import pytest

from shared.detectors import build_detector
from shared.study.files import load_study
from shared.tables.columns import conform


def surveyed(frames, **settings):
    """The detector, each frame's samples, and the facts from summing the frames' answers."""
    study = load_study(None, {"label": "fraud", **settings})
    detector, samples, facts = build_detector(study), [], {}
    for frame in frames:
        table, rows = conform(frame, study.data, need_label=True), np.arange(len(frame))
        samples.append(detector.samples(table, past=rows >= 0, wanted=rows) | {"label": table["fraud"].to_numpy()})
    for survey in detector.surveys:
        replies = [survey.release.to_fixed_point(survey.answer(each, facts)) for each in samples]
        facts |= survey.conclude(survey.release.total(replies), facts)
    return detector, samples, facts


def plain(detector, samples, facts, training=False):
    matrix = detector.baseline_features(samples, facts, training=training)
    return pd.DataFrame(matrix[:, : len(detector.encoding.names)], columns=detector.encoding.names)


@pytest.fixture
def numbers():
    rng, rows = np.random.default_rng(0), 6_000
    return pd.DataFrame(
        {
            "huge": rng.lognormal(30, 3, rows),
            "tiny": rng.normal(0, 1e-4, rows),
            "narrow": rng.normal(40.7, 0.05, rows),
            "rare": (rng.random(rows) < 0.03) * 500.0,
            "gappy": np.where(rng.random(rows) < 0.3, np.nan, rng.normal(-5, 2, rows)),
            "constant": 7.0,
            "fraud": (rng.random(rows) < 0.05).astype(int),
        }
    ).sort_values("huge")


def test_uneven_banks_reach_the_pooled_encoding(numbers):
    columns = {"numeric": list(numbers.columns[:-1])}
    detector, (pooled,), pooled_facts = surveyed([numbers], **columns)
    _, _, facts = surveyed([numbers[:10], numbers[10:10], numbers[10:4_000], numbers[4_000:]], **columns)
    np.testing.assert_allclose(plain(detector, pooled, facts), plain(detector, pooled, pooled_facts), atol=1e-3)
    np.testing.assert_allclose(facts["evidence"], pooled_facts["evidence"], atol=0.02)


def test_columns_of_any_size_end_on_one_scale(numbers):
    detector, (samples,), facts = surveyed([numbers], numeric=list(numbers.columns[:-1]))
    found = plain(detector, samples, facts)
    assert found.mean().abs().max() < 0.01
    assert found.std().drop("constant").to_numpy() == pytest.approx(1, abs=0.01)
    assert np.isfinite(detector.encode(samples, facts)["numbers"]).all()


def test_evidence_follows_the_frauds_and_noise_is_damped(numbers):
    numbers["fraud"] = numbers["gappy"].isna().astype(int)
    detector, (samples,), facts = surveyed([numbers], numeric="gappy,tiny")
    evidence = detector.encode(samples, facts)["numbers"][:, 2]
    assert evidence[numbers.fraud == 1].min() > 0 > evidence[numbers.fraud == 0].max()
    assert facts["relevance"][1] < 0.2 * facts["relevance"][0]


@pytest.fixture
def sales():
    rng, rows = np.random.default_rng(0), 40_000
    product = rng.integers(0, 2_000, rows)
    fraud, quantity = rng.random(rows) < 0.01, rng.lognormal(5, 1, rows)
    price = rng.lognormal(2, 1, 2_000)[product] * rng.lognormal(0, 0.05, rows) * np.where(fraud, 4, 1)
    return pd.DataFrame({"product": product, "quantity": quantity, "value": price * quantity, "fraud": fraud})


SALES = {
    "amount": "value",
    "numeric": "value,quantity",
    "categorical": "product",
    "distinct": {"product": 2_048},
}


def test_a_price_is_compared_with_its_products_over_thousands_of_products(sales):
    detector, samples, facts = surveyed([sales[:20_000], sales[20_000:]], **SALES)
    gap = plain(detector, samples[0], facts)["product: value per quantity against usual"]
    fraud = samples[0]["label"] == 1
    assert gap[fraud].quantile(0.05) > gap[~fraud].quantile(0.97)


def test_a_training_rows_own_label_is_not_in_its_fraud_record(sales):
    def record(frame):
        detector, samples, facts = surveyed([frame], **SALES)
        return plain(detector, samples[0], facts, training=True)["product: fraud record"][0]

    assert record(sales) == record(sales.assign(fraud=sales.fraud ^ (sales.index == 0)))


def test_a_value_seen_at_one_bank_only_gets_no_statistics():
    banks = [pd.DataFrame({"who": [own] * 20 + ["shop"] * 3, "x": 1.0, "fraud": 0}) for own in ("ann", "bob")]
    detector, samples, facts = surveyed(banks, numeric="x", categorical="who")
    assert facts["category0.buckets"].tolist() == [samples[0]["buckets"][-1, 0]]
    assert detector.surveys[0].answer(samples[0], {})["category0.seen"].max() == 4


def test_a_value_that_is_common_at_its_only_bank_is_learnt():
    banks = [pd.DataFrame({"shop": np.repeat([f"{bank}1", f"{bank}2"], 100), "x": 1.0, "fraud": 0}) for bank in "ab"]
    banks[0].loc[:99:2, "fraud"] = 1
    detector, samples, facts = surveyed(banks, numeric="x", categorical="shop")
    record = plain(detector, samples[0], facts)["shop: fraud record"]
    assert record[0] > 1 > -1 > record[100]
