import numpy as np
import pytest
import torch

from client.privacy.clipping import clipped_sum
from client.split import Part
from shared.detectors.df_fraudnet.network import DFFraudNet
from shared.detectors.df_fraudnet.settings import Settings
from shared.detectors.interface import as_batch
from shared.detectors.weights import get_weights
from shared.plan import plan_for
from shared.progress import Progress
from simulations.trial import federate


def trained(consortium):
    return federate(consortium, Progress()).outcome.model


def test_the_paper_preset_has_the_shapes_of_table_5():
    settings = Settings(preset="paper", width=1, shortcut=False)
    network = DFFraudNet(settings, {"financial": 576, "indicators": 16, "wording": 49}, private=False)
    assert {name: tuple(each.shape) for name, each in network.named_parameters() if "bias" not in name} == {
        "alpha": (1,),
        "acute.financial.first.weight": (64, 1, 3, 3),
        "acute.financial.second.weight": (128, 64, 3, 3),
        "acute.financial.dense.weight": (256, 128 * 6 * 6),
        "acute.indicators.first.weight": (32, 1, 3, 3),
        "acute.indicators.second.weight": (64, 32, 3, 3),
        "acute.indicators.dense.weight": (64, 64),
        "acute.wording.0.weight": (64, 49),
        "acute.wording.2.weight": (32, 64),
        "chronic.financial.weight_ih_l0": (4 * 256, 576),
        "chronic.financial.weight_hh_l0": (4 * 256, 256),
        "chronic.wording.weight_ih_l0": (4 * 64, 49),
        "chronic.wording.weight_hh_l0": (4 * 64, 64),
        "heads.action.0.weight": (128, 256 + 64 + 32),
        "heads.action.3.weight": (1, 128),
        "heads.motive.0.weight": (128, 256 + 64),
        "heads.motive.3.weight": (1, 128),
    }
    assert network.motive_weight.item() == 0.5


def test_a_year_that_was_not_reported_is_skipped():
    network = DFFraudNet(Settings(), {"financial": 9}, private=False).eval()
    years, reported = torch.randn(1, 5, 9), torch.tensor([[0.0, 1, 0, 1, 1]])
    [states] = network.states({"financial": years, "reported": reported})
    expected = network.chronic["financial"](years[:, [1, 3, 4]])[0]
    torch.testing.assert_close(states[:, [1, 3, 4]], expected)
    torch.testing.assert_close(states[:, 2], expected[:, 0])


def test_a_later_year_changes_neither_the_model_nor_an_earlier_score(firms_consortium, firms):
    late, changed = firms.year >= 2021, firms.copy()
    changed.loc[late, ["revenue", "net_profit", "largest_holding"]] *= 3
    changed.loc[late, "mda"], changed.loc[late, "fraud"] = "Losses.", 1 - firms.fraud[late]
    one, other = (trained(firms_consortium(each, balance="smote", text="mda")) for each in (firms, changed))
    assert np.array_equal(get_weights(one.network), get_weights(other.network))
    scores = one.score(firms)
    assert scores[~late].equals(one.score(changed)[~late])
    np.testing.assert_allclose(one.score(firms[~late]).score, scores.score[~late], atol=1e-6)
    assert scores.short_history.tolist() == (scores.years < 5).tolist() and scores.years[firms.year == 2010].max() == 1


def test_a_case_that_reaches_the_test_years_is_unmarked_in_training(firms_consortium, firms):
    firm = firms.firm.value_counts().index[0]
    firms["fraud"] = firms.fraud.mask(firms.firm == firm, firms.year.isin([2012, 2020, 2021]).astype("int8"))
    firms["case"] = np.select([(firms.firm == firm) & (firms.year >= 2020), firms.fraud == 1], ["late", "early"], "")
    consortium = firms_consortium(firms, case="case")
    [bank] = [bank for bank in consortium.banks if (bank.table.firm == firm).any()]
    marked = [
        part["year"][(part["label"] == 1) & (bank.table.firm.to_numpy()[part["row"]] == firm)]
        for part in bank.samples(plan_for(consortium.study.for_members())).values()
    ]
    assert sorted(np.concatenate(marked)) == [2012, 2021]


def test_explanations_add_up_and_fusion_is_on_logits(firms_consortium):
    consortium = firms_consortium(rounds=4, shortcut=True)
    model = trained(consortium)
    samples = {
        k: v[:20] for k, v in consortium.banks[0].samples(plan_for(model.study.for_members()))[Part.TEST].items()
    }
    explanation, scores = model.explain(samples), model.scores(samples)
    inputs = as_batch(model.detector.encode(samples, model.facts))
    with torch.no_grad():
        average = {name: each * (name == "reported") for name, each in inputs.items()}
        wordless = inputs | {"wording": average["wording"]}
        above = model.network(inputs) - model.network(average)
        by_wording = model.network.logits(inputs)["action"] - model.network.logits(wordless)["action"]
    np.testing.assert_allclose(explanation.reasons.weights.sum(axis=1), above, atol=0.02)
    np.testing.assert_allclose(explanation.views["wording"].weights.sum(axis=1), by_wording, atol=1e-5)
    np.testing.assert_allclose(explanation.curves["motive_by_year"][:, -1], scores.motive, rtol=1e-4)
    assert set(explanation.views["activation"].names) == set(model.detector.encoding.names(model.facts)["financial"])

    weight, logit = explanation.constants["motive_weight"], lambda p: np.log(p / (1 - p))
    assert weight != 0.5
    fused = weight * logit(scores.motive) + (1 - weight) * logit(scores.action)
    np.testing.assert_allclose(logit(scores.score), fused, atol=1e-4)


def test_private_gradients_equal_a_loop_over_firms_and_one_moves_the_sum_by_at_most_the_bound(firms_consortium):
    consortium = firms_consortium(epsilon=3, **{"detector.dropout": 0})
    model = trained(consortium)
    assert type(model.network.chronic["financial"]).__name__ == "DPLSTM"
    samples = {k: v[:6] for k, v in consortium.banks[0].samples(plan_for(model.study.for_members()))[Part.TEST].items()}
    batch = as_batch(model.detector.encode(samples, model.facts) | {"label": np.float32([1, 0, 1, 0, 1, 1])})
    network, losses, expected = model.network.train(), model.detector.sample_losses, 0
    for index in range(6):
        gradient = torch.autograd.grad(losses(network, batch)[index], list(network.parameters()))
        flat = torch.cat([each.flatten() for each in gradient])
        expected = expected + flat * min(1, 0.5 / flat.norm())
    whole = clipped_sum(network, losses, batch, 0.5)
    np.testing.assert_allclose(whole, expected, atol=2e-4)
    for spoilt in (1e6, torch.nan):
        batch["financial"][0] = spoilt
        rest = clipped_sum(network, losses, {name: each[1:] for name, each in batch.items()}, 0.5)
        assert (clipped_sum(network, losses, batch, 0.5) - rest).norm() <= 0.5


def test_removing_a_firm_moves_the_private_survey_by_at_most_its_sensitivity(firms_consortium, firms):
    firms.loc[firms.firm == firms.firm[0], ["revenue", "equity", "largest_holding"]] = -1e15
    consortium = firms_consortium(firms, epsilon=3, banks=1)
    plan = plan_for(consortium.study.for_members())
    [survey], rows = plan.detector.surveys, consortium.banks[0].samples(plan)[Part.TRAIN]
    assert "gray" not in rows
    for row in range(8):
        answer = survey.answer({name: array[row : row + 1] for name, array in rows.items()}, {})
        assert all(np.linalg.norm(answer[name]) <= each.sensitivity for name, each in survey.release.arrays.items())


@pytest.mark.parametrize(
    "settings",
    [
        {"acute": "single-cnn", "chronic": "single-lstm"},
        {"acute": "mlp", "chronic": "none", "modalities": "semantic,non-financial"},
        {"acute": "none", "modalities": "wording"},
        {"fusion": "features", "kernel": 2},
        {"time": None, "entities": None, "test_from": None, "ignore": "firm,year"},
        {"preset": "paper", "width": 0.03, "patience": 1, "rounds": 8, "synthetic_ratio": 0.1},
    ],
)
def test_each_variant_trains_scores_and_explains(firms_consortium, firms, settings):
    scores = trained(firms_consortium(**settings)).score(firms.tail(40), explain=True)
    assert scores.score.nunique() > 30 and scores.reason_1.str.len().gt(0).sum() > 30
