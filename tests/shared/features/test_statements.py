import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import chisquare, pointbiserialr
from sklearn.feature_selection import RFE
from sklearn.linear_model import LogisticRegression

from client.split import Part
from shared.detectors.interface import FRAUD_ODDS, as_batch
from shared.errors import InputError
from shared.features.scaling import squashed
from shared.features.statements import classic
from shared.features.statements.gray import benford_statistic, gray_samples
from shared.features.statements.layout import chain, energy, grid_distances, swap_search
from shared.features.statements.profiling import screened
from shared.features.statements.screening import Elimination, pearson
from shared.plan import plan_for
from simulations.baselines import Pool


def surveyed(consortium, *, pooled=False):
    """The facts and the sum after each survey, from the banks' fixed-point answers."""
    plan = plan_for(consortium.study.for_members())
    holders = [Pool(consortium.banks, plan)] if pooled else consortium.banks
    parts = [holder.samples(plan)[Part.TRAIN] for holder in holders]
    fraud_share = np.concatenate([part["label"] for part in parts]).mean()
    facts, steps = {FRAUD_ODDS: np.array([fraud_share / (1 - fraud_share)])}, {}
    for survey in plan.detector.surveys:
        total = survey.release.total(survey.release.to_fixed_point(survey.answer(part, facts)) for part in parts)
        facts = facts | survey.conclude(total, facts)
        steps[survey.release.name] = facts, total
    return plan.detector.encoding, Pool(consortium.banks, plan).samples(plan)[Part.TRAIN], steps


def test_federated_scaling_screening_and_correlations_equal_pooled_ones(firms_consortium):
    consortium = firms_consortium()
    (encoding, rows, steps), (_, _, pooled) = surveyed(consortium), surveyed(consortium, pooled=True)
    facts = steps["moments"][0]
    for name in ("items", "centre", "width", "mean", "spread", "correlation", "ratios"):
        np.testing.assert_allclose(facts[name], pooled["moments"][0][name], atol=1e-4, err_msg=name)

    values = squashed(encoding.this_year(as_batch(rows), facts), facts).numpy()
    np.testing.assert_allclose(facts["mean"], np.nanmean(values, axis=0, dtype=float), atol=1e-4)
    for ratio in facts["ratios"]:
        seen = ~np.isnan(values[:, ratio]) & ~rows["gray"]
        expected = pointbiserialr(rows["label"][seen], values[seen, ratio]).statistic
        assert facts["correlation"][ratio] == pytest.approx(expected, abs=1e-4)

    facts, total = steps["correlations"]
    kept = pd.DataFrame(encoding.standard_ratios(rows, facts, facts["ratios"]))
    np.testing.assert_allclose(pearson(total["sums"]), kept.corr(), atol=1e-4)
    assert sorted(facts["layout"]) == list(range(16))


def test_elimination_from_sums_keeps_what_scikit_learn_keeps_on_pooled_rows(firms_consortium):
    encoding, rows, steps = surveyed(firms_consortium(gray="ignore"))
    facts = steps["gains"][0]
    finalists, weights = facts["ratios"], {0: facts[FRAUD_ODDS].item(), 1: 1}
    for before, after in [(24, 24)] * 5 + [(size, size - 1) for size in range(24, 16, -1)]:
        survey = Elimination(encoding, 0, before, after)
        facts = facts | survey.conclude(survey.answer(rows, facts), facts)
    values = np.nan_to_num(encoding.standard_ratios(rows, facts, finalists))
    expected = RFE(LogisticRegression(C=0.1, class_weight=weights, tol=1e-8), n_features_to_select=16)
    expected = finalists[expected.fit(values.astype(float), rows["label"]).support_]
    assert facts["ratios"].tolist() == expected.tolist()
    assert len(set(steps["elimination 4"][0]["ratios"]) & set(expected)) >= 14


def named_ratios(consortium, table):
    encoding, _, steps = surveyed(consortium)
    facts, every = steps["items"][0], np.arange(encoding.pool.size)
    samples = plan_for(consortium.study.for_members()).detector.samples(table, past=None, wanted=np.arange(len(table)))
    values = encoding.ratios(as_batch(samples), facts, every).numpy()
    return pd.DataFrame(values, columns=encoding.pool.names(facts["items"], every)), samples


def test_gaps_negative_equity_zero_denominators_and_empty_text(firms_consortium):
    consortium = firms_consortium(max_items=30)
    table = consortium.banks[0].table
    table = table[table.firm == table.firm.value_counts().index[0]].iloc[[0, 1, 3, 4]].copy()
    table["year"] = np.array([2010, 2011, 2013, 2014]) * 365.25 * 86_400
    table["revenue"], table["net_profit"] = [100.0, 150, 0, 80], [10.0, -30, -10, 8]
    table["equity"], table["mda"] = [50.0, -20, 40, 40], pd.array(["A loss.", "", "<p> </p>", "Strong."], "str")
    ratios, samples = named_ratios(consortium, table)

    assert len(classic.CLASSIC) == 4 and sum(name in ratios for own in classic.CLASSIC.values() for name in own) == 33
    np.testing.assert_allclose(ratios["revenue growth"], [np.nan, 0.5, np.nan, np.nan])
    np.testing.assert_allclose(ratios["net profit growth"], [np.nan, -4, np.nan, 1.8])
    np.testing.assert_allclose(ratios["return on equity"], [0.2, np.nan, -0.25, 0.2])
    np.testing.assert_allclose(ratios["net_profit / revenue"], [0.1, -0.2, np.nan, 0.1])
    assert "revenue / net_profit" not in ratios
    assert samples["reported"].tolist() == [[0, 0, 0, 0, 1], [0, 0, 0, 1, 1], [0, 1, 1, 0, 1], [1, 1, 0, 1, 1]]
    assert np.isnan(samples["wording"][:, -1]).all(axis=1).tolist() == [False, True, True, False]


def test_a_repeated_firm_year_is_named_by_its_rows(firms_consortium, firms):
    consortium = firms_consortium(pd.concat([firms, firms.iloc[[6]]]))
    with pytest.raises(InputError, match=rf"Rows 7 and {len(firms) + 1} .* same firm and year: {firms.firm[6]}, 2010"):
        surveyed(consortium)


def test_a_table_of_ready_made_ratios_is_not_paired(firms_consortium, firms):
    ratios = firms[["firm", "year", "bank", "fraud"]].assign(
        margin=firms.net_profit / firms.revenue, credit=firms.receivables / firms.revenue
    )
    encoding, _, steps = surveyed(firms_consortium(ratios))
    assert set(encoding.names(steps["correlations"][0])["financial"]) == {"margin", "credit", ""}


def test_beneish_and_altman_by_hand():
    last = {"revenue": 100, "cost_of_sales": 60, "receivables": 10, "current_assets": 40, "fixed_assets": 50}
    last |= {"total_assets": 100, "depreciation": 10, "overheads": 20, "total_liabilities": 50}
    now = last | {"revenue": 200, "cost_of_sales": 160, "receivables": 60, "current_assets": 30}
    rest = {"net_profit": 12, "operating_cash_flow": 2, "current_liabilities": 20, "retained_earnings": 30}
    rest |= {"operating_profit": 10, "market_value": 75}
    items = {name: place for place, name in enumerate(now | rest)}
    books = [classic.Books(torch.tensor([float(v) for v in (year | rest).values()]), items) for year in (now, last)]
    m_score = -4.84 + 0.92 * 3 + 0.528 * 2 + 0.404 * 2 + 0.892 * 2 + 0.115 - 0.172 * 0.5 + 4.679 * 0.1 - 0.327
    assert classic.beneish(*books).item() == pytest.approx(m_score, abs=1e-5)
    assert classic.altman(*books).item() == pytest.approx(1.2 * 0.1 + 1.4 * 0.3 + 3.3 * 0.1 + 0.6 * 1.5 + 2)
    assert not classic.applies(classic.beneish, {"revenue": 0})


def test_a_gray_sample_fails_both_tests_and_is_no_known_fraud():
    rng = np.random.default_rng(0)
    books = (10 ** rng.uniform(3, 7, (300, 1, 1)) * 10 ** rng.uniform(0, 1, (300, 6, 8))).astype(np.float32)
    books[:2] = rng.uniform(9e5, 9.9e5, (2, 6, 8)) * [1, -1, 1, -1, 1, -1, 1, 1]  # odd, and made up
    books[2] = rng.uniform(9e5, 9.9e5, (6, 8))
    books[2, -1] = books[5, -1] * 0 + np.median(books[3:, -1] / books[3:, -1].mean(axis=1, keepdims=True)) * 3e5
    labels = np.arange(300) == 1
    assert gray_samples(books, labels, 0)[:3].tolist() == [True, False, False]

    digits = [int(f"{value:e}"[0]) for value in books[7].flat]
    expected = chisquare(np.bincount(digits, minlength=10)[1:], 48 * np.log10(1 + 1 / np.arange(1, 10))).statistic
    assert benford_statistic(books[7].reshape(1, -1))[0] == pytest.approx(expected)


def test_the_swap_search_takes_the_swaps_that_the_whole_energy_would():
    weights = np.abs(np.corrcoef(np.random.default_rng(1).normal(size=(25, 12))))
    layout, tried = swap_search(weights, np.random.default_rng(2))
    distances, start = grid_distances(5), np.random.default_rng(2).permutation(25)
    found = energy(weights, layout, distances)
    assert sorted(layout) == list(range(25)) and tried >= 75
    assert found < 0.95 * energy(weights, start, distances)
    better = 0
    for a, b in zip(*np.triu_indices(25, 1), strict=True):
        swapped = layout.copy()
        swapped[[a, b]] = layout[[b, a]]
        better += energy(weights, swapped, distances) < found - 1e-9
    assert better < 15  # of 300, and 75 refusals in a row end the search


def test_a_chain_keeps_correlated_ratios_together():
    group = np.array([0, 1, 0, 1, 0, 1])
    assert np.abs(np.diff(group[chain(0.1 + 0.8 * (group[:, None] == group))])).sum() == 1


@pytest.mark.parametrize(("frauds", "heard"), [(0, 20), (1, 0), (2, 0), (3, 20), (19, 0)])
def test_a_class_too_small_to_hide_in_a_sum_has_no_say_in_screening(frauds, heard):
    assert screened({"label": (np.arange(20) < frauds).astype(np.float32)}).sum() == heard
