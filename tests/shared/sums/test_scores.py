import numpy as np
import pytest
from sklearn import metrics

from shared.study.settings import Evaluation
from shared.sums.calibration import Calibration
from shared.sums.scores import FINE_BINS, RiskHistogram, risk_bins, sigmoid


def sample(seed, rows=40_000, rate=0.003, scale=1.0):
    rng = np.random.default_rng(seed)
    labels = (rng.random(rows) < rate).astype(int)
    return scale * rng.normal(-7 + 6 * labels, 1.5 + labels), labels


@pytest.mark.parametrize("scale", [0.3, 1, 10])
def test_summed_histograms_give_the_figures_of_the_pooled_scores(scale):
    banks = [sample(seed, rate=rate, scale=scale) for seed, rate in enumerate([0.0, 0.001, 0.004])]
    summed = RiskHistogram(sum(RiskHistogram.of(*bank).counts for bank in banks))
    risks, labels = map(np.concatenate, zip(*banks, strict=True))
    assert summed.average_precision() == pytest.approx(metrics.average_precision_score(labels, risks), abs=0.002)
    assert summed.roc_auc() == pytest.approx(metrics.roc_auc_score(labels, risks), abs=0.0005)

    cut = summed.best_f1_cut()
    alerts, figures = risk_bins(risks, FINE_BINS) >= cut, summed.at(cut)
    precision, recall, _ = metrics.precision_recall_curve(labels, risks)
    assert figures["f1"] == pytest.approx((2 * precision * recall / (precision + recall + 1e-12)).max(), abs=0.005)
    assert figures["precision"] == pytest.approx(metrics.precision_score(labels, alerts))
    assert figures["recall"] == pytest.approx(metrics.recall_score(labels, alerts))
    assert figures["false_positive_rate"] == pytest.approx(alerts[labels == 0].mean())


def test_the_budget_is_filled_and_not_passed():
    histogram = RiskHistogram.of(*sample(0))
    assert 390 <= histogram.at(histogram.budget_cut(0.01))["alerts"] <= 400


def test_figures_without_frauds_are_undefined():
    histogram = RiskHistogram.of(*sample(0, rate=0))
    assert histogram.average_precision() is histogram.roc_auc() is histogram.at(0)["recall"] is None
    assert histogram.at(0)["f1"] is None


def test_calibration_undoes_a_shifted_and_stretched_risk():
    rng = np.random.default_rng(0)
    logits = rng.normal(-5, 2, 300_000)
    labels = rng.random(len(logits)) < sigmoid(logits)
    calibration = Calibration.fit(RiskHistogram.of(2 * logits + 6, labels), Evaluation())
    assert (calibration.slope, calibration.intercept) == pytest.approx((0.5, -3), abs=0.05)


@pytest.mark.parametrize(
    ("risks", "labels"),
    [
        ([-9, -8, 7, 9], [0, 0, 1, 1]),
        ([9, 8, -7, -9] * 50, [0, 0, 1, 1] * 50),
        ([-3, -2], [0, 0]),
        ([], []),
        ([1, 1], [0, 1]),
    ],
)
def test_calibration_keeps_the_ranking_on_awkward_validation_rows(risks, labels):
    calibration = Calibration.fit(RiskHistogram.of(np.array(risks, float), np.array(labels)), Evaluation())
    assert (np.diff(calibration.probabilities(np.linspace(-10, 10, 9))) > 0).all()


def test_a_useless_model_alerts_within_the_budget_and_not_on_everything():
    risks, labels = sample(0, rate=0.05)
    histogram = RiskHistogram.of(np.random.default_rng(0).permutation(risks), labels)
    assert histogram.at(Calibration.fit(histogram, Evaluation()).cut)["alerts"] <= 400
