"""Differential privacy: the sensitivity of each release, the noise on it, and the books."""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from flwr.app import Message
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from scipy import integrate, special, stats

from benchmarks.audit import audit
from client.institution import Institution
from client.privacy import randomness
from client.privacy.clipping import ghost_clipped_sum
from client.privacy.ledger import Ledger, Limits, OverBudgetError
from client.privacy.units import UnitSampler
from client.split import Part
from shared.detectors import build_detector
from shared.detectors.weights import get_weights, initial_network
from shared.errors import InputError, RunError
from shared.plan import CENSUS, TRAIN, plan_for
from shared.privacy.accounting import ORDERS, Spend, run_divergence, to_epsilon
from shared.progress import Progress
from shared.protocol import Refusal, RefusedError, Request, from_record, pack_facts
from shared.study.files import load_study, override
from simulations.engines import embedded
from simulations.simulate import simulate
from simulations.sites import fresh_sites
from simulations.trial import federate

DATES = {"validate_from": "2025-03-20", "test_from": "2025-04-05"}
UNITS = {
    "row": {"entities": None, "ignore": "customer", **DATES},
    "entity": {"entities": "customer", **DATES},
    "row, no times": {"entities": None, "ignore": "customer,time", "time": None, "label_delay": None},
    "entity, no times": {"entities": "customer", "ignore": "time", "time": None, "label_delay": None},
}
PRIVATE = {"epsilon": 1, **UNITS["entity"]}


@pytest.mark.parametrize("unit", UNITS)
def test_one_unit_moves_each_release_by_at_most_its_sensitivity(consortium_of, monkeypatch, unit):
    consortium = consortium_of(epsilon=1, banks=1, sampling_rate=1, clip=0.01, **UNITS[unit])
    study, table = consortium.study, consortium.banks[0].table
    plan = plan_for(study.for_members())
    # Every unit draws the same point, so the others are sampled alike with and without the new one.
    monkeypatch.setattr(randomness, "uniform", lambda count: np.full(count, 1e-9))
    (survey,) = plan.detector.surveys
    facts = pack_facts(
        survey.conclude(Institution("a", table).answer(Request("ranges", plan.text)), {})
        | dict.fromkeys(("fraud_odds", "frauds"), np.ones(1))
    )
    weights, options = 3 * get_weights(initial_network(plan.detector)), {"normal-rate": 1.0}

    def answers(rows):
        bank = Institution("a", rows.reset_index(drop=True))
        return {
            name: bank.answer(Request(name, plan.text, facts, weights=weights, options=options))
            for name in plan.releases
        }

    moved = dict.fromkeys(plan.releases, 0.0)
    groups = (
        table.groupby("customer", observed=True).indices.values()
        if "entity" in unit
        else np.arange(0, 8_000, 530)[:, None]
    )
    wild = table.assign(amount=table.amount.mask(table.index % 3 == 0, 1e16))
    whole = answers(wild)
    for rows in list(groups)[:16]:
        without, touched = answers(wild.drop(index=rows)), set()
        for name, release in plan.exact_releases.items():
            gap = np.sqrt(sum(np.square(whole[name][key] - without[name][key]).sum() for key in release.arrays))
            moved[name] = max(moved[name], gap / plan.budget.sensitivity(release))
            touched |= {plan.budget.spends[name].group} if gap > 1e-3 else set()
        assert len(touched) <= 1
    assert max(moved.values()) <= 1.001
    assert min(moved[name] for name in (CENSUS, "ranges", TRAIN)) > 0.4


@pytest.mark.parametrize("settings", [{}, {"activation": "relu", "distance": "euclidean"}, {"scoring": "prototypes"}])
def test_the_clipped_sum_equals_a_loop_over_rows_and_ignores_a_spoilt_one(settings):
    detector = build_detector(load_study(None, {"numeric": "a,b,c", "epsilon": 1, **settings}))
    network, generator = initial_network(detector), torch.Generator().manual_seed(0)
    batch = {"numbers": 3 * torch.randn(40, 3, generator=generator), "label": torch.arange(40.0) % 2}
    gradients = []
    for index in range(1, 40):
        loss = detector.sample_losses(network, {name: tensor[index : index + 1] for name, tensor in batch.items()})
        gradients.append(torch.cat([each.flatten() for each in torch.autograd.grad(loss, list(network.parameters()))]))
    bound = torch.stack(gradients).norm(dim=1).median().item()
    batch["numbers"][0] = torch.nan
    expected = sum(each * min(1, bound / each.norm()) for each in gradients)
    np.testing.assert_allclose(
        ghost_clipped_sum(network, detector.sample_losses, batch, bound), expected, atol=2e-3 * bound
    )


@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_the_clipped_sum_equals_opacuss():
    network = torch.nn.Sequential(torch.nn.Linear(5, 8), torch.nn.ReLU(inplace=True), torch.nn.Linear(8, 1))
    batch = {"x": torch.randn(30, 5), "label": torch.randn(30)}

    def losses(network, batch):
        return (network(batch["x"]).squeeze(1) - batch["label"]).square()

    ours = ghost_clipped_sum(network, losses, batch, 1.0)
    network[1].inplace = False
    optimiser = DPOptimizer(
        torch.optim.SGD(network.parameters()), noise_multiplier=0, max_grad_norm=1, expected_batch_size=30
    )
    losses(GradSampleModule(network, loss_reduction="sum"), batch).sum().backward()
    optimiser.clip_and_accumulate()
    np.testing.assert_allclose(
        ours, torch.cat([each.summed_grad.flatten() for each in network.parameters()]), atol=3e-3
    )


def test_a_network_that_cannot_be_clipped_is_refused():
    batch = {"x": torch.ones(3, 2), "label": torch.ones(3)}
    layer = torch.nn.Linear(2, 2)
    for network in (torch.nn.Sequential(layer, torch.nn.LayerNorm(2)), torch.nn.Sequential(layer, layer)):
        with pytest.raises(TypeError):
            ghost_clipped_sum(network, lambda network, batch: network(batch["x"]).sum(dim=1), batch, 1)


def test_no_unit_is_sampled_above_the_accounted_rate_or_twice():
    units, labels = np.array([0, 1, *[2] * 50]), np.array([1, 0, *[1, 0] * 25])
    for normal_rate, expected in ((0.1, [0.4, 0.1, 0.4]), (7, [0.4, 0.4, 0.4])):
        sampler = UnitSampler(units, labels, rate=0.4, normal_rate=normal_rate)
        counts = np.array([np.bincount(units[sampler.draw()], minlength=3) for _ in range(6_000)])
        assert counts.max() == 1
        assert counts.mean(axis=0) == pytest.approx(expected, abs=0.04)


def test_noise_is_standard_normal():
    noise = randomness.gaussian((2, 100_000))
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-7
    assert abs(np.corrcoef(noise)[0, 1]) < 0.02 > abs(np.corrcoef(noise**2)[0, 1])
    assert [randomness.gaussian(shape).shape for shape in ((), (0, 3), (3,))] == [(), (0, 3), (3,)]


@pytest.mark.parametrize("masked", [False, True])
def test_a_sum_carries_the_noise_that_is_accounted(consortium_of, monkeypatch, masked):
    consortium, seen = consortium_of(**PRIVATE, banks=7, secure_aggregation=masked, partition="iid", ignore="bank"), {}
    monkeypatch.setattr(
        "server.grid.without_faint_counts",
        lambda release, total, noise: {name: 0 * each for name, each in seen.setdefault(release.name, total).items()},
    )
    monkeypatch.setattr(
        Institution,
        "answer",
        lambda self, request: {name: np.zeros(each.shape) for name, each in request.release.arrays.items()},
    )
    federate(consortium, Progress())
    plan = plan_for(consortium.study.for_members())
    for name, array in (("ranges", "magnitudes"), (TRAIN, "change")):
        accounted = plan.budget.spends[name].multiplier * plan.budget.sensitivity(plan.exact_releases[name])
        # Masked, any five of the seven less one colluder must make up the whole of it.
        assert seen[name][array].std() == pytest.approx(accounted * np.sqrt(7 / 4 if masked else 7), rel=0.1)


def integrated_epsilon(spends, delta):
    """A second accountant: each divergence by numerical integration, and the conversion of Canonne et al. (2020)."""

    def divergence(order, rate, sigma):
        x = np.linspace(-12 * sigma, order + 12 * sigma, 20_001)
        ratio = np.logaddexp(np.log(max(1 - rate, 1e-300)), np.log(rate) + (2 * x - 1) / (2 * sigma**2))
        logs = stats.norm.logpdf(x, scale=sigma) + order * ratio
        return (logs.max() + np.log(integrate.trapezoid(np.exp(logs - logs.max()), x))) / (order - 1)

    return min(
        sum(times * divergence(order, rate, sigma) for rate, sigma, times in spends)
        + np.log1p(-1 / order)
        - np.log(delta * order) / (order - 1)
        for order in ORDERS
    )


def test_a_runs_epsilon_covers_every_release_and_agrees_with_a_second_accountant(study_of, tmp_path):
    metrics = simulate(study_of(**PRIVATE, rounds=10, baselines="all"), tmp_path / "run", progress=Progress()).metrics
    folder = tmp_path / "run" / "banks" / "1-bank-1"
    spends = (
        sqlite3.connect(folder / "ledger.sqlite")
        .execute("SELECT rate, multiplier, count(*) FROM spends GROUP BY 1, 2")
        .fetchall()
    )
    released = [
        entry for entry in map(json.loads, (folder / "releases.jsonl").read_text().split("\n")[1:]) if "shapes" in entry
    ]
    assert len(released) == sum(times for _, _, times in spends) == 14
    assert 0.99 < metrics["privacy"]["epsilon"] <= 1
    assert released[-1]["epsilon"] == pytest.approx(metrics["privacy"]["epsilon"])
    assert metrics["privacy"]["epsilon"] == pytest.approx(integrated_epsilon(spends, 1e-6), rel=1e-3)
    assert metrics["privacy"]["unit"] == "customer"
    assert metrics["alone"]["test_rows"] == metrics["federated"]["test_rows"]
    assert not list((tmp_path / "run").rglob("*.key"))
    assert "differentially private for each customer" in (tmp_path / "run" / "report.html").read_text()


@pytest.mark.parametrize("sigma", [1, 5, 30])
def test_the_books_bound_the_exact_epsilon_of_a_gaussian(sigma):
    epsilon = to_epsilon(run_divergence({Spend("all", 1, sigma): 1}), 1e-6)

    def exact_delta(epsilon):
        return special.ndtr(0.5 / sigma - epsilon * sigma) - np.exp(epsilon) * special.ndtr(
            -0.5 / sigma - epsilon * sigma
        )

    assert exact_delta(epsilon) <= 1e-6 < exact_delta(0.85 * epsilon)


def test_the_seed_does_not_fix_the_noise(consortium_of):
    consortium = consortium_of(**PRIVATE)
    first, second = (get_weights(federate(consortium, Progress()).outcome.model.network) for _ in range(2))
    assert (first != second).mean() > 0.9


def test_a_ledger_grows_over_runs_and_restarts_and_stops_at_the_budget(consortium_of):
    consortium, spent = consortium_of(**PRIVATE, total_epsilon=1.6), []
    with fresh_sites(consortium.study, consortium.banks):

        def run():
            restarted = [
                Institution(bank.name, bank.table, type(bank.site)(bank.site.folder)) for bank in consortium.banks
            ]
            try:
                embedded.run(consortium.study, restarted, Progress())
            finally:
                spent.append(consortium.banks[0].site.ledger.epsilon(1e-6))

        run()
        run()
        with pytest.raises(RunError, match="bank-1 will not take part: its privacy budget"):
            run()
    assert spent[0] <= 1 < spent[1] == spent[2] <= 1.6


def test_a_coordinator_that_asks_again_and_again_is_stopped_at_the_runs_epsilon(consortium_of):
    consortium = consortium_of(**PRIVATE)
    with fresh_sites(consortium.study, consortium.banks):
        embedded.EmbeddedGrid(None, [])
        nodes, request = embedded.Nodes(consortium.banks), Request(CENSUS, consortium.study.for_members())
        replies = [nodes(Message(request.content(), 2, "query")) for _ in range(90)]
        assert from_record(replies[0].content["arrays"])["rows"].shape == (1, 2)
        assert replies[-1].error.reason == Refusal.BUDGET
        assert 0.95 < consortium.banks[0].site.ledger.epsilon(1e-6) <= 1


def test_nothing_leaves_if_the_ledger_cannot_be_written(consortium_of):
    consortium = consortium_of(**PRIVATE)
    with fresh_sites(consortium.study, consortium.banks):
        (consortium.banks[0].site.folder / "ledger.sqlite").write_text("not a database, and long enough to show it")
        embedded.EmbeddedGrid(None, [])
        reply = embedded.Nodes(consortium.banks)(
            Message(Request(CENSUS, consortium.study.for_members()).content(), 2, "query")
        )
    assert reply.error.reason == Refusal.FAILED


def test_runs_at_the_same_time_cannot_overspend(tmp_path):
    ledger, limits = Ledger(tmp_path / "ledger.sqlite"), Limits(9, 1e-6, 1, 1e-6)
    ledger.create()

    def charged(run):
        try:
            return bool(ledger.charge(str(run), Spend("all", 1, 15), sharers=1, limits=limits))
        except OverBudgetError:
            return False

    with ThreadPoolExecutor(4) as threads:
        assert sum(threads.map(charged, range(20))) == 10
    assert ledger.epsilon(1e-6) <= 1


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"entities": "customer,terminal"}, "--ignore terminal"),
        ({"entities": "customer", "unit": "row"}, "--ignore customer"),
        ({"unit": "customer"}, "--entity customer"),
        ({"local-epochs": 5}, "local-epochs=1"),
        ({"strategy": "median"}, "own update"),
        ({"evidence": True}, "evidence=false"),
        ({"entropy-weight": 0.1}, "entropy-weight=0"),
        ({"hard-rows-per-batch": 4}, "hard-rows-per-batch=0"),
    ],
)
def test_what_cannot_meet_the_guarantee_is_refused_with_a_remedy(settings, remedy):
    with pytest.raises(InputError, match=remedy):
        load_study(None, {"epsilon": 1, **settings})


def test_a_bank_with_no_frauds_or_no_rows_answers_like_any_other(consortium_of):
    consortium = consortium_of(**PRIVATE)
    consortium.banks[0].table["fraud"] = np.float32(0)
    consortium.banks[1].table = consortium.banks[1].table[:0]
    assert not federate(consortium, Progress()).metrics["run"]["absences"]
    assert not len(consortium.banks[1].samples(plan_for(consortium.study.for_members()))[Part.TRAIN]["label"])


def test_a_private_model_learns(study_of, tmp_path):
    rng = np.random.default_rng(0)
    fraud = rng.random(40_000) < 0.03
    frame = pd.DataFrame(
        {"amount": rng.lognormal(3 + 3 * fraud, 1), "kind": np.where(fraud, "a", rng.choice([*"abc"], 40_000))}
    )
    plain = {"time": None, "entities": None, "label_delay": None, "partition": "iid", "banks": 4}
    study = override(study_of(frame.assign(fraud=fraud), **plain, epsilon=2, secure_aggregation=True), {"rounds": 30})
    metrics = simulate(study, tmp_path / "run", progress=Progress()).metrics
    assert metrics["federated"]["average_precision"] > 0.6
    assert metrics["federated"]["f1"] > 0.4
    assert metrics["privacy"]["released"]["roc_auc"] == pytest.approx(metrics["federated"]["roc_auc"], abs=0.15)
    assert metrics["privacy"]["epsilon_own_noise"] > 2 >= metrics["privacy"]["epsilon"]


def test_planted_canaries_stay_within_epsilon_and_show_when_the_noise_is_off(tmp_path, monkeypatch):
    assert audit(tmp_path, confidence=0.9999) < 1
    monkeypatch.setattr(randomness, "gaussian", np.zeros)
    assert audit(tmp_path) > 1


def test_misshapen_facts_are_refused_whatever_the_rows(consortium_of):
    consortium = consortium_of(**PRIVATE)
    plan, table = plan_for(consortium.study.for_members()), consortium.banks[0].table
    weights = get_weights(initial_network(plan.detector))
    for rows in (table, table[:0]):
        with pytest.raises(RefusedError):
            Institution("a", rows).answer(
                Request("test", plan.text, pack_facts({"mean": np.ones((5, 1))}), weights=weights)
            )


def test_a_coordinator_can_change_neither_the_contract_nor_a_runs_study(consortium_of):
    consortium = consortium_of(**PRIVATE)
    with fresh_sites(consortium.study, consortium.banks):
        embedded.EmbeddedGrid(None, [])
        nodes = embedded.Nodes(consortium.banks)

        def ask(**changes):
            study = override(consortium.study, changes)
            reply = nodes(Message(Request(CENSUS, study.for_members()).content(), 2, "query"))
            return reply.error.reason if reply.has_error() else None

        assert [ask(), ask(seed=1), ask(entities=()), ask(label="amount")] == [
            None,
            Refusal.BUDGET,
            *[Refusal.CONTRACT] * 2,
        ]
        (consortium.banks[0].site.folder / "ledger.sqlite").unlink()
        assert ask() == Refusal.FAILED
