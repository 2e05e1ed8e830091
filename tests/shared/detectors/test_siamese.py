from itertools import combinations

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal

from shared.detectors import build_detector
from shared.detectors.sampling import add_hard_rows, class_weights, draw_batches
from shared.detectors.siamese.losses import contrastive_loss, entropy_loss, paired_rows, squared_distances
from shared.detectors.weights import get_weights, initial_network, set_weights
from shared.study.files import load_study

POINTS = torch.tensor(np.random.default_rng(0).normal(0, 0.4, (7, 3)))


def detector(**settings):
    return build_detector(load_study(None, {"numeric": "a,b", "evidence": False, "embedding-size": 4, **settings}))


@pytest.mark.parametrize("frauds", [0, 1, 3, 7])
def test_the_contrastive_loss_is_the_papers_formula_averaged_over_kinds_of_pair(frauds):
    kinds = {}
    for i, j in combinations(range(7), 2):
        distance, kind = (POINTS[i] - POINTS[j]).norm().item(), (i < frauds) + (j < frauds)
        kinds.setdefault(kind, []).append(max(0, 1 - distance) ** 2 if kind == 1 else distance**2)
    expected = np.mean([np.mean(losses) for losses in kinds.values()])
    assert contrastive_loss(squared_distances(POINTS.float()), frauds, 1.0).item() == pytest.approx(expected, rel=1e-4)


def test_the_entropy_is_that_of_a_gaussian_kernel_density():
    kernel = multivariate_normal(np.zeros(3), 0.5**2)
    densities = [kernel.pdf((POINTS - point).numpy()).mean() for point in POINTS]
    expected = -np.log(densities).mean() + kernel.logpdf(np.zeros(3))
    assert entropy_loss(squared_distances(POINTS), 0.5).item() == pytest.approx(expected)


@pytest.mark.parametrize(("frauds", "paired"), [(0, 0), (8, 8), (100, 16), (250, 26), (256, 32)])
def test_pairs_hold_both_classes_whenever_the_batch_does(frauds, paired):
    labels = (torch.randperm(256) < frauds).float()
    rows, count = paired_rows(labels)
    assert (count, len(rows.unique())) == (paired, 32)
    assert labels[rows].tolist() == [1] * paired + [0] * (32 - paired)


@pytest.mark.parametrize(("frauds", "in_batch"), [(0, 0), (1, 8), (2, 8), (500, 32), (1_000, 64)])
def test_batches_hold_frauds_on_purpose_and_cover_the_rows(frauds, in_batch):
    labels = (np.arange(1_000) < frauds).astype(np.float32)
    drawn = draw_batches(labels, 20, np.random.default_rng(0), size=64, frauds=8)
    assert drawn.shape == (20, 64)
    assert (labels[drawn].sum(axis=1) == in_batch).all()
    assert len(np.unique(drawn)) == 1_000


@pytest.mark.parametrize("frauds", [1, 10, 300])
def test_every_bank_raises_its_odds_of_fraud_by_the_same_factor(frauds):
    labels, batches = (np.arange(1_000) < frauds).astype(np.float32), {"size": 72, "frauds": 8}
    rows = draw_batches(labels, 1, np.random.default_rng(0), **batches)[0]
    weights = class_weights(labels, 1 / 80, **batches)[rows]
    assert weights @ labels[rows] / (weights @ (1 - labels[rows])) == pytest.approx(10 * frauds / (1_000 - frauds))


def test_batches_end_with_the_normal_rows_that_look_most_like_fraud():
    labels, rng = (np.arange(2_000) >= 1_990).astype(np.float32), np.random.default_rng(0)
    batches = draw_batches(labels, 30, rng, size=64, frauds=8)
    before = batches.copy()
    add_hard_rows(batches, labels, lambda rows: rows.astype(float), rng, count=4)
    assert set(batches[:, -4:].ravel()) == set(range(1_981, 1_990))
    assert np.array_equal(batches[:, :-4], before[:, :-4])


def test_identical_rows_give_finite_gradients():
    siamese = detector()
    network = initial_network(siamese)
    loss = siamese.loss(network, {"numbers": torch.zeros(6, 2), "label": torch.tensor([1.0, 1, 0, 0, 0, 0])})
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(loss, list(network.parameters())))


def test_with_both_weights_at_zero_it_is_a_plain_classifier():
    plain = detector(**{"contrastive-weight": 0, "entropy-weight": 0, "sparsity-weight": 0})
    network, batch = (
        initial_network(plain),
        {"numbers": POINTS[:, :2].float(), "label": torch.arange(7.0) % 2},
    )
    expected = torch.nn.functional.binary_cross_entropy_with_logits(plain.risk(network, batch, {}), batch["label"])
    assert plain.loss(network, batch) == expected


def banks(count):
    generator = torch.Generator().manual_seed(0)
    return [
        {"numbers": torch.randn(50, 2, generator=generator), "label": (torch.arange(50) < 3 * bank).float()}
        for bank in range(count)
    ]


def concluded(survey, network, batches):
    replies = [survey.release.to_fixed_point(survey.answer((network, batch), {})) for batch in batches]
    return survey.conclude(survey.release.total(replies), {})


@torch.no_grad()
def test_alignment_is_the_mean_cosine_over_pairs_of_banks_with_frauds():
    siamese = detector()
    network, directions = initial_network(siamese), []
    for batch in banks(4)[1:]:
        points = siamese.embed(network, batch)
        directions.append(points[batch["label"] == 1].mean(0) - points[batch["label"] == 0].mean(0))
    expected = np.mean([torch.cosine_similarity(a, b, dim=0) for a, b in combinations(directions, 2)])
    assert concluded(siamese.closing, network, banks(4))["embedding_alignment"] == pytest.approx(expected, abs=1e-5)
    assert np.isnan(concluded(siamese.closing, network, banks(2))["embedding_alignment"])


@torch.no_grad()
def test_prototypes_are_the_pooled_means_and_the_nearer_one_wins():
    siamese = detector(scoring="prototypes", distance="euclidean")
    network = initial_network(siamese)
    facts = concluded(siamese.fitting, network, banks(3))
    pooled = {name: torch.cat([batch[name] for batch in banks(3)]) for name in ("numbers", "label")}
    points = network(pooled)
    means = torch.stack([points[pooled["label"] == label].mean(0) for label in (0, 1)])
    np.testing.assert_allclose(facts["prototypes"], means, atol=1e-5)
    assert torch.equal(siamese.risk(network, pooled, facts) > 0, torch.cdist(points, means).argmin(1) == 1)


def test_weights_round_trip_and_leave_buffers_alone():
    source, target = (torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3)) for _ in range(2))
    source(torch.randn(5, 2))
    set_weights(target, get_weights(source))
    assert all(torch.equal(a, b) for a, b in zip(source.parameters(), target.parameters(), strict=True))
    assert target[1].num_batches_tracked == 0
