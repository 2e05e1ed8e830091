import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from simulations.gains import paired_gain


def models(seed, lead=0.0, rows=3_000):
    rng = np.random.default_rng(seed)
    labels, common = (rng.random(rows) < 0.03).astype(int), rng.normal(size=rows)
    first, second = ((2 + extra) * labels + common + rng.normal(0, 0.5, rows) for extra in (lead, 0))
    return first.round(1), second, labels


def test_the_interval_matches_a_plain_bootstrap_on_scikit_learn():
    first, second, labels = models(0, lead=0.8)
    rng = np.random.default_rng(0)
    gain = paired_gain(first, second, labels, np.arange(len(labels)), rng)
    assert gain.first == pytest.approx(average_precision_score(labels, first))
    assert gain.second == pytest.approx(average_precision_score(labels, second))
    resamples = rng.integers(0, len(labels), (200, len(labels)))
    plain = [
        average_precision_score(labels[rows], first[rows]) - average_precision_score(labels[rows], second[rows])
        for rows in resamples
    ]
    assert gain.interval == pytest.approx(np.quantile(plain, [0.025, 0.975]), abs=0.025)
    assert gain.verdict == "gains"


def test_equally_good_models_are_mostly_within_noise():
    verdicts = [paired_gain(*models(seed), np.arange(3_000), np.random.default_rng(0)).verdict for seed in range(20)]
    assert verdicts.count("within noise") >= 17


def test_copies_of_a_cards_rows_do_not_narrow_the_interval():
    def width(copies):
        arrays = [np.repeat(array, copies) for array in (*models(0), np.arange(3_000))]
        return np.ptp(paired_gain(*arrays, np.random.default_rng(0)).interval)

    assert width(9) == pytest.approx(width(1), rel=0.2)


def test_few_frauds_get_no_verdict():
    first, second, _ = models(0)
    rows, rng = np.arange(3_000), np.random.default_rng(0)
    assert paired_gain(first, second, rows < 3, rows, rng).verdict == "too few cases to tell"
    assert paired_gain(first, second, rows < 0, rows, rng) is None
