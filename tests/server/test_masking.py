"""Secure aggregation, with real members and a coordinator that tests can make dishonest."""

import pickle
from itertools import combinations, pairwise

import numpy as np
import pytest
from flwr.app import Array, Message

from client.institution import Institution
from server.masking import MaskedGrid
from server.roster import agree
from server.run import coordinate
from server.signals import share_signals
from shared.detectors.weights import get_weights
from shared.errors import InputError, RunError
from shared.masking import shamir
from shared.masking.masks import CONFIRM, MASKING, UNMASK
from shared.plan import CENSUS, MAX_WEIGHT_CHANGE, TRAIN, plan_for
from shared.progress import Progress
from shared.protocol import Refusal, Request, from_record
from shared.signals.periods import SIGNALS
from simulations.engines.embedded import EmbeddedGrid, Nodes
from simulations.sites import fresh_sites
from simulations.trial import federate
from simulations.workers import Workers

SEVEN = {"secure_aggregation": True, "partition": "iid", "ignore": "bank", "banks": 7, "deadline": 0.02}


class Wire(EmbeddedGrid):
    """`alter` may change a request in place. `lose` says which replies never arrive, though they were sent."""

    def __init__(self, banks):
        self.nodes, self.traffic = Nodes(banks), []
        self.alter = self.lose = lambda question, member, content: False
        super().__init__(Workers(self.carry, 1), [0] * len(banks))

    def carry(self, message):
        message = pickle.loads(pickle.dumps(message))
        question, member = message.content["config"]["question"], message.metadata.dst_node_id - 2
        self.alter(question, member, message.content)
        reply = self.nodes(message)
        self.traffic.append((question, member, message, reply))
        lost = self.lose(question, member, reply.content if reply.has_content() else None)
        return Message(message.content, 1, "query") if lost else reply

    def refusals(self):
        return {member: reply.error.reason for _, member, _, reply in self.traffic if reply.has_error()}


@pytest.fixture
def session(consortium_of):
    """A masked grid over seven banks, its wire, and a census request."""
    consortium = consortium_of(**SEVEN)
    with fresh_sites(consortium.study, consortium.banks):
        wire, plan = Wire(consortium.banks), plan_for(consortium.study.for_members())
        request = Request(CENSUS, plan.text)
        wire.counts = [bank.answer(request)["rows"] for bank in consortium.banks]
        wire.start = lambda: MaskedGrid(wire, agree(wire, plan, 7), plan, Progress())
        yield wire.start(), wire, request


def test_any_threshold_of_shares_gives_the_secret_and_fewer_do_not():
    for secret in (bytes(32), b"\xff" * 32):
        shares = dict(enumerate(shamir.split(secret, members=5, threshold=3)))
        for size in (2, 3, 4):
            for holders in combinations(shares, size):
                assert (shamir.combine({holder: shares[holder] for holder in holders}) == secret) == (size >= 3)


@pytest.mark.parametrize("scoring", ["head", "prototypes"])
def test_a_masked_run_equals_a_plain_one_exactly(consortium_of, scoring):
    plain, masked = (
        federate(consortium_of(secure_aggregation=on, scoring=scoring, workers=2), Progress()).outcome
        for on in (False, True)
    )
    assert np.array_equal(get_weights(plain.model.network), get_weights(masked.model.network))
    assert (plain.figures, plain.run["curve"]) == (masked.figures, masked.run["curve"])


def test_the_sum_is_exact_with_fifty_million_rows_and_very_uneven_banks(session, monkeypatch):
    grid, _, census = session
    rows, rng, sent = iter([50_000_000, 1, 0, 12, 3_000, 7, 900_000]), np.random.default_rng(0), []
    release = census.plan.releases[TRAIN]

    def answer(self, request):
        count, shape = next(rows), release.arrays["change"].shape
        change = count * rng.uniform(-MAX_WEIGHT_CHANGE, MAX_WEIGHT_CHANGE, shape)
        validation = np.full(release.arrays["validation"].shape, count)
        sent.append(
            {"change": change, "loss": np.array(count * 999.0), "rows": np.array(count), "validation": validation}
        )
        return sent[-1]

    monkeypatch.setattr(Institution, "answer", answer)
    total = grid.ask(Request(TRAIN, census.study)).arrays
    plain = release.total(map(release.to_fixed_point, sent))
    assert all(np.array_equal(total[name], plain[name]) for name in plain)
    assert total["rows"] == 50_903_020
    np.testing.assert_allclose(total["change"], sum(each["change"] for each in sent), atol=1e-4, rtol=0)


@pytest.mark.parametrize("settings", [{}, {"secure_aggregation": True}, {"epsilon": 1, "secure_aggregation": True}])
def test_a_marker_in_one_banks_rows_appears_in_no_message(consortium_of, payments, settings):
    marker, payments = 987_654.25, payments.astype({"customer": str, "category": str})
    own = payments.index[payments.bank == "bank-1"]
    payments.loc[own[-900:], "fraud"] = 0
    payments.loc[[own[5], own[-1]], ["customer", "category", "amount", "fraud"]] = "MARKER", "MARKER", marker, 1
    consortium = consortium_of(payments, entities="customer", **settings)
    with fresh_sites(consortium.study, consortium.banks):
        wire = Wire(consortium.banks)
        coordinate(wire, consortium.study, 3, Progress())
    everything = pickle.dumps(wire.traffic)
    scales = {
        each.scale
        for release in plan_for(consortium.study.for_members()).releases.values()
        for each in release.arrays.values()
    }
    spellings = [
        b"MARKER",
        b"987654",
        np.float64(marker).tobytes(),
        *(np.int64(marker * scale).tobytes() for scale in scales if scale > 2**10 and marker * scale < 2**63),
    ]
    assert not [spelling for spelling in spellings if spelling in everything]


def test_a_masked_answer_looks_like_noise_and_differs_each_time(session):
    grid, wire, census = session
    for _ in range(2):
        grid.ask(Request("ranges", census.study))
    first, second = (
        from_record(reply.content["arrays"])["masked"]
        for asked, member, _, reply in wire.traffic
        if (asked, member) == ("ranges", 0)
    )
    assert np.unpackbits(first.view(np.uint8)).mean() == pytest.approx(0.5, abs=0.002)
    assert not (first == second).any()


@pytest.mark.parametrize(("phase", "counted"), [("offer", False), (CENSUS, False), (CONFIRM, True), (UNMASK, True)])
def test_two_of_seven_can_drop_out_at_any_point_and_come_back(session, phase, counted):
    grid, wire, census = session
    wire.lose = lambda question, member, content: question == phase and member in (1, 4)
    expected = sum(counts for member, counts in enumerate(wire.counts) if counted or member not in (1, 4))
    assert np.array_equal(grid.ask(census).arrays["rows"], expected)
    wire.lose = lambda *_: False
    assert len(grid.ask(Request("ranges", census.study)).members) == 7


def test_with_three_of_seven_gone_nothing_is_unmasked(session):
    grid, wire, census = session
    wire.lose = lambda question, member, content: question == CENSUS and member < 3
    with pytest.raises(RunError, match="quorum was lost"):
        grid.ask(census)
    assert UNMASK not in {question for question, *_ in wire.traffic}


def test_a_late_reply_stays_masked(session):
    """Its sender's key is given up, but no share of its seeds is, however the coordinator asks."""
    grid, wire, census = session
    wire.lose = lambda question, member, content: question == CENSUS and member == 6
    grid.ask(census)
    exchanges = [(message, reply) for question, _, message, reply in wire.traffic if question in (CONFIRM, UNMASK)]
    assert {len(reply.content[MASKING]["shares"][6]) for _, reply in exchanges[6:]} == {shamir.SHARE_BYTES}
    for message, _ in exchanges:
        if "survivors" in message.content[MASKING]:
            message.content[MASKING]["survivors"] = [True] * 7
        assert wire.nodes(message).error.reason == Refusal.UNSAFE_MASKING


def test_a_repeatable_release_is_unmasked_for_one_cohort_only(session):
    grid, wire, census = session
    assert np.array_equal(grid.ask(census).arrays["rows"], grid.ask(census).arrays["rows"])
    wire.lose = lambda question, member, content: question == CENSUS and member == 0
    for each in (grid, None):  # greeting the members afresh does not make them forget
        with pytest.raises(RunError, match="will not unmask a second"):
            (each or wire.start()).ask(census)


def test_training_survives_drop_outs_which_hide_that_rounds_counts(consortium_of):
    settings = SEVEN | {"deadline": 60, "dropout": 0.06, "rounds": 8, "keep": "last"}
    masked, plain = (
        federate(consortium_of(**settings | {"secure_aggregation": on}), Progress()).outcome for on in (True, False)
    )
    curve = masked.run["curve"]
    assert min(point["members"] for point in curve) >= 5
    assert {6, 7} <= {point["members"] for point in curve}
    assert len({after["members"] for before, after in pairwise(curve) if before["validation_average_precision"]}) == 1
    # Where the rows stay hidden an estimate weights the round, so the models are close and not equal.
    np.testing.assert_allclose(get_weights(masked.model.network), get_weights(plain.model.network), atol=0.01)


def swap_a_key(question, member, content):
    if question == CENSUS and member != 0:
        content[MASKING]["keys"] = [bytes(range(32)), *content[MASKING]["keys"][1:]]


def shrink_the_cohort(question, member, content):
    if question == CENSUS:
        content[MASKING]["keys"] = [
            key if (peer - member) % 7 < 4 else b"" for peer, key in enumerate(content[MASKING]["keys"])
        ]


def shrink_the_survivors(question, member, content):
    if question == CONFIRM:
        content[MASKING]["survivors"] = [(peer - member) % 7 < 4 for peer in range(7)]


def tell_two_stories(question, member, content):
    if question == CONFIRM and member < 3:
        content[MASKING]["survivors"] = [True] * 6 + [False]


def ask_different_things(question, member, content):
    if question == CENSUS:
        content["config"]["hint"] = member % 2


def switch_the_study(question, member, content):
    if question == CENSUS:
        content["config"]["study"] = content["config"]["study"].replace('"quorum":0.6', '"quorum":0.5')


@pytest.mark.parametrize(
    "trick",
    [swap_a_key, shrink_the_cohort, shrink_the_survivors, tell_two_stories, ask_different_things, switch_the_study],
)
def test_a_dishonest_coordinator_gets_no_share(session, trick):
    grid, wire, census = session
    wire.alter = trick
    with pytest.raises(RunError):
        grid.ask(census)
    assert set(wire.refusals().values()) == {Refusal.UNSAFE_MASKING}
    assert all(reply.has_error() for question, _, _, reply in wire.traffic if question == UNMASK)


def test_a_request_cannot_be_replayed_in_its_run_or_in_a_later_one(session):
    grid, wire, census = session
    grid.ask(census)
    old = [message for question, member, message, _ in wire.traffic if member == 0]
    assert wire.nodes(old[2]).has_error()
    wire.start()
    assert all(wire.nodes(message).has_error() for message in old[1:])


def test_a_false_mask_is_noticed(session):
    grid, wire, census = session

    def corrupt(question, member, content):
        if question == CENSUS and member == 0:
            content["arrays"]["masked"] = Array(content["arrays"]["masked"].numpy()[::-1].copy())

    wire.lose = corrupt
    with pytest.raises(RunError, match="does not add up"):
        grid.ask(census)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"banks": 2}, "at least 3 banks"),
        ({"participation": 0.5}, "Raise participation"),
        ({"strategy": "median"}, "own update"),
    ],
)
def test_masking_that_would_hide_nothing_is_refused(consortium_of, settings, reason):
    with pytest.raises(InputError, match=reason):
        consortium_of(**SEVEN | settings)


def test_signals_are_unmasked_for_every_member_or_not_at_all(consortium_of, monkeypatch):
    consortium = consortium_of(**SEVEN, shared_entity="terminal", entities="customer", signal_buckets=64)
    with fresh_sites(consortium.study, consortium.banks):
        wire, plan = Wire(consortium.banks), plan_for(consortium.study.for_members())
        wire.lose = lambda question, member, content: (question, member) == (SIGNALS, 3)
        with pytest.raises(RunError, match="every member or not at all"):
            share_signals(MaskedGrid(wire, agree(wire, plan, 7), plan, Progress()), plan, Progress())
        monkeypatch.setattr("server.masking.SIGNALS", None)  # a coordinator that goes on regardless
        with pytest.raises(RunError):
            share_signals(MaskedGrid(wire, agree(wire, plan, 7), plan, Progress()), plan, Progress())
    assert len(wire.refusals()) == 6 and UNMASK not in [question for question, *_ in wire.traffic]
