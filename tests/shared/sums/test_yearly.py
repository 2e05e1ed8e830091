import numpy as np
import pytest
from sklearn.metrics import ndcg_score, roc_auc_score

from shared.sums.intervals import intervals_of_rows
from shared.sums.yearly import Yearly


def test_yearly_figures_from_two_banks_sums_equal_scikit_learns():
    rng = np.random.default_rng(0)
    label, year = (rng.random(6_000) < 0.03).astype(np.float32), rng.integers(2015, 2018, 6_000)
    rows = {"label": label, "year": year, "risk": rng.normal(size=6_000) + label}
    rows["fraud_history"] = rng.random((6_000, 2)) < 0.4
    survey = Yearly(2015)
    halves = (survey.answer({name: array[start::2] for name, array in rows.items()}, {}) for start in (0, 1))
    figures = survey.conclude(survey.release.total(map(survey.release.to_fixed_point, halves)), {})

    years = [(label[year == each], rows["risk"][year == each]) for each in (2015, 2016, 2017)]
    ndcg = [ndcg_score([truth], [risk], k=round(len(risk) / 100)) for truth, risk in years]
    precision = [truth[np.argsort(-risk)[: round(len(risk) / 100)]].mean() for truth, risk in years]
    assert figures["yearly_ndcg"] == pytest.approx(np.mean(ndcg), abs=2e-3)
    assert figures["yearly_precision"] == pytest.approx(np.mean(precision), abs=2e-3)
    assert figures["yearly_roc_auc"] == pytest.approx(np.mean([roc_auc_score(*each) for each in years]), abs=1e-4)
    lasting, again = rows["fraud_history"].T
    for kind, kept in {"multi_year": lasting | (label == 0), "first_offenders": ~again}.items():
        assert figures[f"{kind}_roc_auc"] == pytest.approx(roc_auc_score(label[kept], rows["risk"][kept]), abs=1e-4)


def test_an_interval_is_as_wide_as_the_figure_varies_and_repeating_a_firm_does_not_narrow_it():
    rng, label = np.random.default_rng(0), (np.arange(2_000) < 100).astype(np.float32)
    spread = np.std([roc_auc_score(label, rng.normal(size=2_000) + label) for _ in range(100)])
    risk, firms = rng.normal(size=2_000) + label, np.arange(2_000)
    for copies in (1, 4):
        low, high = intervals_of_rows(*(np.tile(each, copies) for each in (risk, label, firms)), 0, 0)["roc_auc"]
        assert low < roc_auc_score(label, risk) < high
        assert high - low == pytest.approx(2 * 1.96 * spread, rel=0.25)
