"""Both ends of the exchange, with real banks and a network that tests can interfere with."""

import pickle
import random

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Error, Message

from client.institution import Institution
from server.run import coordinate
from shared.detectors.weights import get_weights
from shared.errors import RunError
from shared.plan import TRAIN
from shared.progress import Progress
from shared.protocol import Refusal, Request, from_record
from shared.study.files import override
from simulations.engines.embedded import EmbeddedGrid, Nodes
from simulations.workers import Workers


class Network(EmbeddedGrid):
    """Passes each batch of replies through `interfere`, and keeps what arrived."""

    def __init__(self, banks, interfere=list):
        super().__init__(Workers(Nodes(banks), 1), [0] * len(banks))
        self.interfere, self.seen = interfere, []

    def pull_messages(self, message_ids):
        replies = self.interfere(list(super().pull_messages(message_ids)))
        self.seen += replies
        return replies


def run(consortium, network=None, progress=None, **settings):
    network = network or Network(consortium.banks)
    return coordinate(network, override(consortium.study, settings), len(consortium.banks), progress or Progress())


def to_updates(change, banks=1):
    """Interference that applies `change` to the model updates of the first banks. None loses the reply."""

    def interfere(replies):
        if not replies or replies[0].metadata.message_type != "train":
            return replies
        replies.sort(key=lambda reply: reply.metadata.src_node_id)
        return [reply for reply in [*map(change, replies[:banks]), *replies[banks:]] if reply]

    return interfere


def replacing(name, change):
    def altered(reply):
        arrays = reply.content["arrays"]
        arrays[name] = Array(np.asarray(change(arrays["rows" if name == "extra" else name].numpy())))
        return reply

    return altered


def unreadable(reply):
    reply.content["arrays"] = ArrayRecord({"rows": Array("int64", (), "numpy.ndarray", b"junk")})
    return reply


def test_shuffled_replies_give_the_same_model(consortium_of):
    consortium, shuffler = consortium_of(), random.Random(0)
    shuffled = run(consortium, Network(consortium.banks, lambda replies: shuffler.sample(replies, len(replies))))
    assert np.array_equal(get_weights(shuffled.model.network), get_weights(run(consortium).model.network))


def test_a_round_is_the_row_weighted_mean_of_the_banks_models(consortium_of):
    consortium, answers = consortium_of(rounds=1), []

    class Watched(Institution):
        def answer(self, request):
            answer = super().answer(request)
            if request.question == TRAIN:
                answers.append((get_weights(self._session.network), answer["rows"]))
            return answer

    outcome = run(consortium, Network([Watched(bank.name, bank.table) for bank in consortium.banks]))
    weights, rows = zip(*answers, strict=True)
    np.testing.assert_allclose(get_weights(outcome.model.network), np.average(weights, 0, rows), atol=1e-6)


@pytest.mark.parametrize(
    "fault",
    [
        replacing("change", lambda change: change * np.nan),
        replacing("change", lambda change: change[:-1]),
        replacing("change", lambda change: np.full_like(change, 2**50)),
        replacing("rows", lambda rows: -rows),
        replacing("rows", lambda rows: np.int64(2**62)),
        replacing("extra", lambda rows: rows),
        unreadable,
        lambda reply: None,
    ],
)
def test_a_bad_or_lost_update_is_left_out_and_named(consortium_of, notes, fault):
    consortium = consortium_of(deadline=0.05)
    outcome = run(consortium, Network(consortium.banks, to_updates(fault)), notes)
    assert outcome.run["absences"] == {"bank-1": 2}
    assert [point["members"] for point in outcome.run["curve"]] == [2, 2]
    assert np.abs(get_weights(outcome.model.network)).max() < 1
    assert any("bank-1" in note for note in notes.said)


def test_a_lost_quorum_ends_the_run_and_names_who_was_missing(consortium_of):
    consortium = consortium_of(deadline=0.05)
    with pytest.raises(RunError, match=r"(?s)quorum was lost: 1 of 3.*bank-1: it did not answer within 0.05"):
        run(consortium, Network(consortium.banks, to_updates(lambda reply: None, banks=2)))


def test_too_few_members_end_the_run_at_the_deadline(consortium_of):
    consortium = consortium_of(deadline=0.05)
    with pytest.raises(RunError, match="Only 2 of 3 members connected"):
        run(consortium, Network(consortium.banks[:2]))


def test_another_version_fails_before_round_one_and_names_the_member(consortium_of, monkeypatch):
    monkeypatch.setattr("client.gate.VERSION", "0.0.1")
    with pytest.raises(RunError, match=r"bank-1 runs fedfraud 0\.0\.1"):
        run(consortium_of())


def test_a_missing_column_fails_before_round_one_and_names_the_member(consortium_of):
    consortium = consortium_of()
    del consortium.banks[1].table["channel"]
    with pytest.raises(RunError, match="bank-2 has no column 'channel'"):
        run(consortium)


@pytest.mark.parametrize(
    ("spoil", "refusal"),
    [
        (lambda answer: float("card 4111-SECRET"), Refusal.FAILED),
        (lambda answer: answer | {"change": answer["change"] * np.nan}, Refusal.BAD_ANSWER),
        (lambda answer: answer | {"SECRET": np.ones(3)}, Refusal.BAD_ANSWER),
    ],
)
def test_the_gate_lets_out_one_fixed_phrase_instead(consortium_of, spoil, refusal):
    class Faulty(Institution):
        def answer(self, request):
            answer = super().answer(request)
            return spoil(answer) if request.question == TRAIN else answer

    consortium = consortium_of()
    network = Network([Faulty("bank-1", consortium.banks[0].table), *consortium.banks[1:]])
    run(consortium, network)
    assert {reply.error.reason for reply in network.seen if reply.has_error()} == {refusal}
    assert b"SECRET" not in pickle.dumps(network.seen)


def test_the_gate_refuses_a_question_that_is_not_in_the_plan(consortium_of):
    consortium = consortium_of()
    Network(consortium.banks)
    reply = Nodes(consortium.banks)(Message(Request("rows", consortium.study.for_members()).content(), 2, "query"))
    assert reply.error == Error(0, Refusal.UNKNOWN_REQUEST.value)


def test_only_fixed_point_arrays_leave_and_no_identifier_or_category(consortium_of, payments):
    payments = payments.astype({"customer": str, "category": str})
    payments.loc[::7, ["customer", "category"]] = "MARKER"
    consortium = consortium_of(payments)
    network = Network(consortium.banks)
    run(consortium, network)
    assert b"MARKER" not in pickle.dumps(network.seen)
    for reply in network.seen[3:]:
        assert list(reply.content) == ["arrays"]
        assert all(array.dtype == np.int64 for array in from_record(reply.content["arrays"]).values())


def test_a_member_that_restarts_before_every_message_changes_nothing(consortium_of):
    class Forgetful(Institution):
        def answer(self, request):
            return Institution(self.name, self.table).answer(request)

    consortium = consortium_of(scoring="prototypes")
    restarted = run(consortium, Network([Forgetful(bank.name, bank.table) for bank in consortium.banks]))
    assert restarted.figures == run(consortium).figures


def test_an_earlier_round_is_kept_when_later_ones_are_clearly_worse(consortium_of):
    class Turncoat(Institution):
        def answer(self, request):
            answer = super().answer(request)
            if request.question == TRAIN and request.options["server-round"] == 6:
                answer["change"] = -answer["rows"] * request.weights.astype(float)
            return answer

    consortium = consortium_of(rounds=6, learning_rate=0.02, validation_share=0.4, strategy="fedavg")
    banks = [Turncoat(bank.name, bank.table) for bank in consortium.banks]
    outcome = run(consortium, Network(banks))
    curve = [point["validation_average_precision"] for point in outcome.run["curve"]]
    assert outcome.run["kept_round"] == 1 + np.argmax(curve) < 6
    assert outcome.figures["validation_average_precision"] == pytest.approx(max(curve), abs=0.02)
    assert run(consortium, Network(banks), keep="last").run["kept_round"] == 6
