"""Interrupting a run anywhere, and resuming it, with real members."""

import time

import numpy as np
import pytest
from flwr.app import Array, Error, Message, Metadata, RecordDict

from client import masking
from server.checkpoints import StoredCheckpoints
from server.roster import agree
from server.run import carry_out, coordinate
from shared.detectors.weights import get_weights
from shared.errors import InputError, InterruptedRunError, RunError
from shared.masking.masks import MASKING
from shared.plan import plan_for
from shared.progress import Progress
from simulations.engines.embedded import EmbeddedGrid, Nodes
from simulations.sites import fresh_sites
from simulations.workers import Workers


class KilledError(Exception):
    pass


class Fragile(EmbeddedGrid):
    """Members answer each exchange, and `then` runs before the coordinator hears of it."""

    def __init__(self, banks, then=lambda grid, replies: None):
        self.nodes, self.then, self.exchanges = Nodes(banks), then, 0
        super().__init__(Workers(self.nodes, 1), [0] * len(banks))

    def pull_messages(self, message_ids):
        replies = list(super().pull_messages(message_ids))
        self.exchanges += 1
        self.then(self, replies)
        return replies

    def restart(self, member):
        state = self.nodes._contexts[member + 2].state[MASKING]
        for key in set(state) - set(masking.lasting(state)):
            del state[key]


def killed_at(*exchanges):
    def then(grid, replies):
        if grid.exchanges in exchanges:
            raise KilledError

    return then


def see_through(consortium, grid, folder):
    plan = plan_for(consortium.study.for_members())
    roster = agree(grid, plan, len(consortium.banks))
    StoredCheckpoints(folder).begin({})
    while True:
        (checkpoints := StoredCheckpoints(folder)).resume()
        try:
            return carry_out(grid, plan, roster, Progress(), checkpoints)
        except (KilledError, InterruptedRunError):
            assert checkpoints.attempt < 40


@pytest.mark.parametrize(
    "settings", [{"strategy": "fedadam"}, {"strategy": "median"}, {"secure_aggregation": True, "scoring": "prototypes"}]
)
def test_a_run_that_is_killed_again_and_again_ends_with_the_same_model(consortium_of, tmp_path, settings):
    consortium = consortium_of(rounds=4, **settings)
    with fresh_sites(consortium.study, consortium.banks):
        whole = coordinate(Fragile(consortium.banks), consortium.study, 3, Progress())
        broken = see_through(consortium, Fragile(consortium.banks, killed_at(*range(3, 80, 7), 8, 9)), tmp_path / "c")
    assert np.array_equal(get_weights(whole.model.network), get_weights(broken.model.network))
    assert (whole.figures, whole.run["curve"]) == (broken.figures, broken.run["curve"])


@pytest.mark.parametrize(("exchange", "rounds"), [(5, [3, 0, 3]), (7, [3, 3, 3]), (8, [3, 3, 3])])
def test_an_interrupted_private_question_is_not_put_again(consortium_of, tmp_path, exchange, rounds):
    consortium = consortium_of(rounds=3, epsilon=2, entities="customer")
    with fresh_sites(consortium.study, consortium.banks):
        outcome = see_through(consortium, Fragile(consortium.banks, killed_at(exchange)), tmp_path / "c")
        assert consortium.banks[0].site.ledger.epsilon(1e-6) == pytest.approx(2, abs=0.01)
    assert [point["members"] for point in outcome.run["curve"]] == rounds
    assert not outcome.run["absences"]


def test_private_profiling_that_was_interrupted_cannot_be_resumed(consortium_of, tmp_path):
    consortium = consortium_of(epsilon=2, entities="customer")
    plan, checkpoints = plan_for(consortium.study.for_members()), StoredCheckpoints(tmp_path / "c")
    with fresh_sites(consortium.study, consortium.banks), pytest.raises(KilledError):
        grid = Fragile(consortium.banks, killed_at(3))
        checkpoints.begin({})
        carry_out(grid, plan, agree(grid, plan, 3), Progress(), checkpoints)
    assert checkpoints.interrupted_profiling


@pytest.mark.parametrize("exchange", [15, 16, 17])
def test_a_member_that_restarts_in_any_phase_misses_at_most_one_round(consortium_of, tmp_path, exchange):
    consortium = consortium_of(rounds=4, secure_aggregation=True, partition="iid", ignore="bank", banks=5)
    with fresh_sites(consortium.study, consortium.banks):
        grid = Fragile(consortium.banks, lambda grid, replies: grid.exchanges == exchange and grid.restart(1))
        members = [point["members"] for point in see_through(consortium, grid, tmp_path / "c").run["curve"]]
    assert sorted(members) == [4, 5, 5, 5]
    assert members[-1] == 5


def test_a_repeated_question_goes_to_those_who_first_answered_it(consortium_of, tmp_path):
    """One of five misses the census, the coordinator dies as it is unmasked, and the member is back on resuming."""

    def then(grid, replies):
        if grid.exchanges == 3:
            replies[0] = Message(Error(0, "gone"), reply_to=Message(metadata=asked(replies[0]), content=RecordDict()))
        killed_at(5)(grid, replies)

    def asked(reply):
        return Metadata(1, reply.metadata.reply_to_message_id, 1, 2, "", "", time.time(), 60, "query")

    consortium = consortium_of(secure_aggregation=True, partition="iid", ignore="bank", banks=5)
    with fresh_sites(consortium.study, consortium.banks):
        outcome = see_through(consortium, Fragile(consortium.banks, then), tmp_path / "c")
    assert [point["members"] for point in outcome.run["curve"]] == [5, 5]


def test_a_damaged_checkpoint_is_named(consortium_of, tmp_path):
    consortium = consortium_of()

    def damage(grid, replies):
        if grid.exchanges == 4:
            [path] = tmp_path.glob("c/*census.safetensors")
            path.write_bytes(path.read_bytes()[:-8])
            raise KilledError

    with pytest.raises(InputError, match=r"census\.safetensors is damaged"):
        see_through(consortium, Fragile(consortium.banks, damage), tmp_path / "c")


def test_an_update_that_claims_absurdly_many_rows_is_left_out(consortium_of, notes):
    def inflate(grid, replies):
        for reply in replies:
            if reply.metadata.message_type == "train" and reply.metadata.src_node_id == 2:
                reply.content["arrays"]["rows"] = Array(np.asarray(reply.content["arrays"]["rows"].numpy() * 100))

    consortium = consortium_of()
    assert coordinate(Fragile(consortium.banks, inflate), consortium.study, 3, notes).run["absences"] == {"bank-1": 2}
    assert "far more rows" in notes.said[-1]


def test_under_masks_an_absurd_weight_ends_the_run(consortium_of, monkeypatch):
    consortium = consortium_of(secure_aggregation=True)
    bank, honest = consortium.banks[0], consortium.banks[0].answer

    def answer(request):
        said = honest(request)
        return said | {"rows": said["rows"] * 100} if "change" in said else said

    monkeypatch.setattr(bank, "answer", answer)
    with fresh_sites(consortium.study, consortium.banks), pytest.raises(RunError, match="absurd"):
        coordinate(Fragile(consortium.banks), consortium.study, 3, Progress())
