import numpy as np
import pytest
from flwr.app import Message

from client.release_log import ReleaseLog
from fedfraud.release_log import print_log
from server.run import coordinate
from shared.errors import RunError
from shared.plan import plan_for
from shared.progress import Progress
from shared.protocol import Refusal, Request
from simulations.engines.embedded import EmbeddedGrid, Nodes
from simulations.simulate import simulate
from simulations.sites import fresh_sites
from simulations.trial import federate
from simulations.workers import Workers

PRIVATE = {"epsilon": 2, "entities": "customer"}


@pytest.mark.parametrize(
    ("settings", "refusal"),
    [
        ({"require_secure_aggregation": True}, Refusal.UNMASKED),
        ({"secure_aggregation": True, "min_cohort": 4}, Refusal.COHORT),
        ({"secure_aggregation": True, "min_cohort": 6, "banks": 7, "partition": "iid"}, Refusal.COHORT),
        ({"max_epsilon": 1}, Refusal.EPSILON),
        ({"total_epsilon": 5}, Refusal.EPSILON),
        ({"max_epsilon": 1, **PRIVATE}, Refusal.EPSILON),
        ({"max_epsilon": 3, "delta": 1e-3, **PRIVATE}, Refusal.EPSILON),
        ({"min_colluders": 2, "secure_aggregation": True, **PRIVATE}, Refusal.COLLUDERS),
        ({"allowed_detectors": "mf-gan"}, Refusal.DETECTOR),
        ({"allow_single_updates": False, "strategy": "median"}, Refusal.SINGLE_UPDATES),
    ],
)
def test_a_policy_stops_a_run_before_round_one_and_any_request_made_regardless(consortium_of, settings, refusal):
    consortium = consortium_of(**settings)
    study = consortium.study
    assert "policy" not in study.for_members()
    with fresh_sites(study, consortium.banks):
        nodes = Nodes(consortium.banks)
        with pytest.raises(RunError, match=f"bank-1 will not take part: {refusal}"):
            coordinate(
                EmbeddedGrid(Workers(nodes, 1), [0] * len(consortium.banks)), study, len(consortium.banks), Progress()
            )
        assert nodes(Message(Request("census", study.for_members()).content(), 2, "query")).error.reason == refusal
        assert [entry["refused"] for entry in consortium.banks[0].site.log.entries()] == [refusal] * 2


def test_a_bank_of_a_few_rows_says_nothing_about_them(consortium_of, payments, notes):
    payments["bank"] = payments.bank.astype(str).mask(payments.index % 1_000 == 999, "tiny")
    consortium = consortium_of(payments)
    metrics = federate(consortium, notes).metrics
    assert metrics["federated"]["test_rows"] == metrics["run"]["rows"]["test"]["rows"] + 1
    assert any("sent nothing" in note for note in notes.said)
    with fresh_sites(consortium.study, consortium.banks):
        text = plan_for(consortium.study.for_members()).text
        answer = consortium.banks[-1].answer(Request("ranges", text))
    assert not any(np.any(array) for name, array in answer.items() if name != "members")


def test_the_log_accounts_for_every_byte_that_left(study_of, tmp_path, capsys, monkeypatch):
    metrics = simulate(study_of(secure_aggregation=True), tmp_path / "run", progress=Progress()).metrics
    entries = [
        entry for path in (tmp_path / "run" / "banks").glob("*/releases.jsonl") for entry in ReleaseLog(path).entries()
    ]
    assert sum(entry["bytes"] for entry in entries if entry["what"] != "agree") == metrics["run"]["bytes_from_members"]
    assert all(entry["masked"] for entry in entries if "shapes" in entry)

    folder = tmp_path / "run" / "banks" / "1-bank-1"
    with (folder / "releases.jsonl").open("a") as file:
        file.write('\n{"format": 1, "ti')
    ReleaseLog(folder / "releases.jsonl").append(run=1, what="after a crash")
    monkeypatch.setenv("COLUMNS", "150")
    print_log(folder, each=False)
    shown = capsys.readouterr().out
    assert all(text in shown for text in ("update", "rows 3x2", "no noise", "after a crash", "1 of the log's lines"))
