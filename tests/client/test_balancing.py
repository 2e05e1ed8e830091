import json

import numpy as np
import pytest
import torch

from client.balancing.gan import gan_samples, joint_mmd
from client.balancing.networks import FRAUD, GRAY, NORMAL, Gan
from client.balancing.quality import correlation_error, quality
from client.balancing.smote import smote
from client.release_log import LOG, ReleaseLog
from shared.detectors.weights import one_thread
from shared.errors import InputError
from shared.study.settings import Synthesis
from simulations.simulate import simulate

DOMAINS = np.array([0, 1, 2, 3, 4, 4, 5, 6])


def test_the_joint_mmd_equals_a_sum_over_pairs():
    rng = np.random.default_rng(0)
    real, fake, groups = rng.normal(size=(5, 3)), rng.normal(1, 2, (4, 3)), [np.array([0, 2]), np.array([1])]
    scales = [2 * np.mean([((a - b)[own] ** 2).sum() for a in real for b in real]) for own in groups]

    def mean_kernel(one, other):
        return np.mean(
            [
                np.prod(
                    [
                        np.exp(-((a - b)[own] ** 2).sum() / (width * scale))
                        for own, scale in zip(groups, scales, strict=True)
                    ]
                )
                for a in one
                for b in other
                for width in (0.25, 1, 4)
            ]
        )

    expected = mean_kernel(real, real) + mean_kernel(fake, fake) - 2 * mean_kernel(real, fake)
    assert joint_mmd(torch.tensor(real), torch.tensor(fake), groups).item() == pytest.approx(expected, abs=1e-5)


def test_the_joint_mmd_sees_modalities_that_are_each_right_but_do_not_belong_together():
    one, other = (torch.randn(400, 1, generator=torch.Generator().manual_seed(seed)).repeat(1, 2) for seed in (0, 1))
    groups, mixed = [np.array([0]), np.array([1])], torch.stack([other[:, 0], other[:, 1].flip(0)], dim=1)
    assert joint_mmd(one, mixed, groups) > 5 * joint_mmd(one, other, groups)


def test_fraudgan_has_seven_generators_and_five_discriminators_less_those_of_absent_modalities():
    whole, numbers = (Gan(domains, 8, joint=True, split=True) for domains in (DOMAINS, DOMAINS[:5]))
    assert (len(whole.generators), len(whole.discriminators)) == (7, 5)
    assert (len(numbers.generators), list(numbers.discriminators)) == (
        5,
        ["whole", "financial", "non-financial", "tasks"],
    )
    assert all(hasattr(each[0], "parametrizations") for each in whole.discriminators.values())


@one_thread()
def test_fraudgan_keeps_both_modes_and_the_gaps_and_copies_nothing():
    rng = np.random.default_rng(0)
    frauds = (rng.choice([-1.5, 1.5], (60, 1)) + 0.3 * rng.normal(size=(60, 8))).astype(np.float32)
    frauds[:10, 6:] = 0
    rows = {FRAUD: frauds, NORMAL: rng.normal(size=(200, 8)).astype(np.float32), GRAY: frauds[:0]}
    donors, settings = np.arange(600) % 60, Synthesis(gan_epochs=50, gan_batch_size=64, gan_width=24)
    made, losses = gan_samples(rows, DOMAINS, donors, settings, rng, joint=True, device=torch.device("cpu"))
    assert losses.shape == (50, 2)
    assert ((made[:, 6:] == 0).all(axis=1) == (donors < 10)).all()
    assert 0.25 < (made[:, 0] > 0).mean() < 0.75
    found = quality(frauds, made, DOMAINS)
    assert found["copies"] == 0 and found["coverage"] > 0.6 and 0.7 < found["spread"] < 1.3
    assert found["correlation_error"] < 0.3 * correlation_error(frauds, rng.permuted(frauds, axis=0), DOMAINS)


def test_quality_tells_copies_and_collapse():
    real = np.random.default_rng(0).normal(size=(40, 8))
    assert quality(real, real[:7], DOMAINS)["copies"] == 7
    collapsed = quality(real, real[[0] * 50] + 0.1, DOMAINS)
    assert (collapsed["spread"], collapsed["coverage"], collapsed["copies"]) == pytest.approx((0, 1 / 40, 0), abs=1e-9)


def test_smote_draws_on_the_line_between_two_frauds():
    made = smote(np.array([[0.0, 1], [2, 5]]), 50, np.random.default_rng(0))
    assert np.allclose(made[:, 1], 1 + 2 * made[:, 0]) and 0 <= made.min() < 0.5 and len(np.unique(made[:, 0])) == 50


def test_a_bank_with_few_frauds_falls_back_and_says_so_and_no_sample_leaves(firms_consortium, firms, tmp_path, notes):
    for bank, kept in (("bank-1", 0), ("bank-2", 4)):
        firms.loc[firms.index[(firms.bank == bank) & (firms.fraud == 1)][kept:], "fraud"] = 0
    settings = {"detector": "sfg-2dcnn", "balance": "fraudgan", "gan_epochs": 3, "fewest_frauds": 5}
    simulate(firms_consortium(firms, **settings).study, tmp_path / "run", progress=notes)
    folders = sorted((tmp_path / "run" / "banks").iterdir())
    assert [json.loads((each / "synthesis.json").read_text())["used"] for each in folders] == [
        "none",
        "smote",
        "fraudgan",
    ]
    assert any("simpler balancer was used: bank-1, bank-2" in note for note in notes.said)
    assert "too few for SMOTE-FraudGAN" in (folders[1] / "report.html").read_text()
    assert "Cross-modal correlation error" in (folders[2] / "report.html").read_text()
    sent = [[entry["what"] for entry in ReleaseLog(each / LOG).entries()] for each in folders]
    assert sent[0] == sent[2]


@pytest.mark.parametrize("balance", ["none", "smote", "gan", "fraudgan"])
def test_the_siamese_detector_learns_with_each_balancer(federate, balance):
    figures = federate(balance=balance, gan_epochs=5, synthetic_ratio=0.2, rounds=6, learning_rate=0.02).figures
    assert figures["roc_auc"] > 0.7


def test_an_epsilon_turns_synthesis_off_and_says_so_unless_it_was_asked_for(firms_consortium):
    study = firms_consortium(detector="sfg-2dcnn", preset="paper", epsilon=3).study
    assert study.training.balance == "weights" and any(
        "no frauds are synthesised" in each for each in study.detector.remarks(study)
    )
    with pytest.raises(InputError, match="several units' rows"):
        firms_consortium(epsilon=3, balance="smote")
