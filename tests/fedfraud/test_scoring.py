import hashlib
import json
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from fastapi.testclient import TestClient

import fedfraud
from fedfraud.service import MAX_ROWS, service
from shared.detectors.interface import Detector
from shared.progress import Progress
from shared.scoring.live import LiveHistory
from shared.scoring.onnx import as_onnx
from simulations.trial import federate


@pytest.fixture
def small_blocks(monkeypatch):
    """So that a small file is scored as a huge one is."""
    monkeypatch.setattr("shared.tables.reader._PIECE_ROWS", 500)
    monkeypatch.setattr("shared.tables.delimited.MAX_ROW_BYTES", 1 << 15)
    monkeypatch.setattr(Detector, "block_rows", 1_000)


def client_of(model, history=None, token=None):
    held, reading = LiveHistory(model), model.reading({})
    if history is not None:
        held.add(reading.conformed(history))
    return TestClient(service(model, reading, held, token), base_url="http://localhost")


def as_json(rows):
    return {"rows": json.loads(rows.to_json(orient="records", date_format="iso"))}


def run_onnx(graph, model, rows):
    return onnxruntime.InferenceSession(graph).run(["score", "alert"], model.onnx_inputs(rows))


def test_the_command_python_onnx_and_the_service_agree_with_history(command, card_run, payments, small_blocks):
    model, payments = fedfraud.load(card_run), payments[:4_000]
    expected = model.score(payments)
    assert np.abs(model.score(payments[-50:]).score - expected.score[-50:]).max() > 0.01

    shuffled = payments.sample(frac=1, random_state=0)
    shuffled.to_csv("rows.csv", index=False)
    assert command(f"score {card_run} rows.csv --out scores.csv")[0] == 0
    np.testing.assert_allclose(pd.read_csv("scores.csv").score, expected.score[shuffled.index], atol=1e-6)

    assert command(f"export {card_run} --onnx model.onnx")[0] == 0
    score, alert = run_onnx("model.onnx", model, payments)
    np.testing.assert_allclose(score, expected.score, atol=1e-5)
    assert alert.tolist() == expected.alert.tolist()

    # The last weeks come one request after another, and their labels afterwards.
    client, found = client_of(model, payments[:3_000]), []
    for start in range(3_000, 4_000, 50):
        rows = payments[start : start + 50]
        found += client.post("/score", json=as_json(rows.drop(columns="fraud"))).json()["rows"]
        assert client.post("/history", json=as_json(rows)).json() == {"known": 50, "added": 0}
    np.testing.assert_allclose([row["score"] for row in found], expected.score[3_000:], atol=1e-6)
    assert [row["alert"] for row in found] == expected.alert[3_000:].tolist()


@pytest.mark.parametrize(
    "settings", [{"epsilon": 3, "entities": "customer", "ignore": "terminal"}, {"scoring": "prototypes"}]
)
def test_onnx_holds_the_other_encodings_and_scorings(consortium_of, payments, settings):
    model = federate(consortium_of(**settings), Progress()).outcome.model
    np.testing.assert_allclose(run_onnx(as_onnx(model), model, payments)[0], model.score(payments).score, atol=1e-5)


def test_onnx_holds_the_statement_encoding_and_refuses_sequences(firms_consortium, firms):
    model = federate(firms_consortium(detector="sfg-2dcnn"), Progress()).outcome.model
    np.testing.assert_allclose(run_onnx(as_onnx(model), model, firms)[0], model.score(firms).score, atol=1e-5)
    with pytest.raises(fedfraud.InputError, match="no ONNX form"):
        as_onnx(federate(firms_consortium(), Progress()).outcome.model)


def test_a_block_is_read_as_the_whole_file_shows_and_a_fault_names_its_line(command, card_run, payments, small_blocks):
    rows = payments[payments.time.dt.day <= 12][:2_999].assign(amount=lambda rows: 1_000 + rows.amount.round())
    rows = pd.concat([rows, payments[payments.time.dt.day == 25][:1].assign(amount=7.5)])
    spelt = rows.assign(amount=[f"{each:,.0f}".replace(",", ".") for each in rows.amount[:-1]] + ["7,5"])
    spelt.to_csv("rows.csv", index=False, date_format="%m/%d/%Y %H:%M:%S")
    assert command(f"score {card_run} rows.csv --out scores.csv")[0] == 0
    np.testing.assert_allclose(pd.read_csv("scores.csv").score, fedfraud.load(card_run).score(rows).score, atol=1e-6)

    spelt.iloc[2_500, spelt.columns.get_loc("amount")] = "lots"
    spelt.to_csv("bad.csv", index=False)
    status, said = command(f"score {card_run} bad.csv --out bad-scores.csv")
    assert status == 2 and "line 2502: 'lots'" in said
    assert not list(Path().glob("*bad-scores*")) and not list(Path().glob(".fedfraud*"))


def test_identifiers_are_kept_as_text_and_the_budget_and_reasons_hold_across_blocks(
    command, card_run, payments, small_blocks
):
    rows = payments[:2_500].assign(ref=[f"{n:06}" for n in range(2_500)], **{"=note": "=1+1", "score": "-5"})
    rows.to_csv("rows.csv", index=False)
    assert command(f"score {card_run} rows.csv --out scores.csv --alert-budget 10% --explain")[0] == 0
    scores = pd.read_csv("scores.csv", dtype={"ref": "str"})
    assert list(scores) == [
        *("time", "bank", "customer", "terminal", "ref", "'=note", "input_score"),
        *("score", "alert", "reason_1", "reason_2", "reason_3"),
    ]
    assert (
        scores.ref.tolist() == rows.ref.tolist()
        and set(scores["'=note"]) == {"'=1+1"}
        and set(scores.input_score) == {-5}
    )
    assert (
        set(scores.nlargest(250, "score").index)
        == set(scores.index[scores.alert == 1])
        == set(scores.reason_1.dropna().index)
    )
    said = [
        (row, *each.split(" = "))
        for row, own in scores[["reason_1", "reason_2", "reason_3"]].iterrows()
        for each in own.dropna()
        if " = " in each
    ]
    own_columns = [(row, name, value) for row, name, value in said if name in ("amount", "channel", "category")]
    assert own_columns and all(
        str(rows[name][row]) == value or rows[name][row] == float(value) for row, name, value in own_columns
    )

    assert command(f"score {card_run} rows.csv --out few.parquet --alert-budget 3 --keep REF")[0] == 0
    few = pd.read_parquet("few.parquet")
    assert (list(few), few.alert.sum()) == (["ref", "score", "alert"], 3)


def test_memory_does_not_grow_with_the_file(command, card_run, payments, small_blocks):
    peaks = []
    for copies in (1, 1, 3):
        parts = [
            payments.assign(
                customer=payments.customer.astype("str") + str(n), terminal=payments.terminal.astype("str") + str(n)
            )
            for n in range(copies)
        ]
        pd.concat(parts).to_parquet("rows.parquet", index=False)
        tracemalloc.start()
        assert command(f"score {card_run} rows.parquet --out scores.csv --overwrite")[0] == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.6 * peaks[1]


def test_drift_is_told_only_where_there_is_some(card_run, payments, recwarn):
    model = fedfraud.load(card_run)
    model.score(payments)
    assert not [each for each in recwarn if "drifted" in str(each.message)]
    with pytest.warns(UserWarning, match=r"PSI: amount \d\.\d\d\)"):
        model.score(payments.assign(amount=100 * payments.amount))


def test_the_service_refuses_strangers_and_bad_requests_and_one_fault_spoils_no_other(card_run, payments, command):
    model, body = fedfraud.load(card_run), as_json(payments[:2])
    guarded = client_of(model, token="s" * 16)
    assert [guarded.get(path).status_code for path in ("/health", "/docs", "/openapi.json")] == [200, 401, 401]
    assert guarded.post("/score", json=body, headers={"Authorization": "Bearer wrong"}).status_code == 401
    assert guarded.post("/score", json=body, headers={"Authorization": f"Bearer {'s' * 16}"}).status_code == 200
    assert "FEDFRAUD_TOKEN" in command(f"serve {card_run} --host 0.0.0.0")[1]

    with client_of(model) as client:
        assert client.post("/score", json=body, headers={"Host": "elsewhere.example"}).status_code == 403
        assert client.post("/score", json={"rows": [{}] * (MAX_ROWS + 1)}).status_code == 413
        assert client.post("/score", content=b" " * (17 << 20)).status_code == 413
        assert (
            client.post("/score", content=b"{").status_code
            == client.post("/score", json={"rows": [{"a": []}]}).status_code
            == 422
        )
        assert "1,000 columns" in client.post("/score", json={"rows": [{f"c{n}": 1} for n in range(2_000)]}).text
        assert client.post("/score", json={"rows": []}).json() == {"rows": []}
        assert (
            "no column 'amount'"
            in client.post("/score", json=as_json(payments[:1].drop(columns="amount"))).json()["detail"]
        )
        assert "/score" in client.get("/openapi.json").json()["paths"] and "<script" not in client.get("/docs").text

        bodies = [as_json(payments[n : n + 1].assign(amount=1e99 if n % 4 == 0 else 5.0)) for n in range(16)]
        with ThreadPoolExecutor(8) as pool:
            statuses = [reply.status_code for reply in pool.map(lambda each: client.post("/score", json=each), bodies)]
        assert statuses == [422, 200, 200, 200] * 4
        assert "12 rows of history" in client.get("/docs").text


def test_the_model_card_has_what_a_review_needs_and_its_command_repeats_the_run(card_run, command, tmp_path, payments):
    card, metrics = (json.loads((card_run / name).read_text()) for name in ("model-card.json", "metrics.json"))
    digest = hashlib.sha256((card_run.parent / "payments.parquet").read_bytes()).hexdigest()
    assert [each["sha256"] for each in card["data"]] == [digest]
    assert card["intervals"]["roc_auc"][0] < metrics["federated"]["roc_auc"] < card["intervals"]["roc_auc"][1]
    tested = payments[payments.time >= card["split"]["test-from"]]
    assert {name: own["rows"] for name, own in card["segments"].items()} == tested.channel.value_counts().to_dict()
    assert sum(own["frauds_caught"] for own in card["segments"].values()) == metrics["federated"]["frauds_caught"]
    assert card["calibration"] and card["privacy"] and digest in (card_run / "model-card.html").read_text()

    assert command(card["command"].removeprefix("fedfraud ") + " --out again")[0] == 0
    assert json.loads((tmp_path / "again" / "model-card.json").read_text())["model_sha256"] == card["model_sha256"]


def test_a_statement_that_the_service_holds_can_be_scored_again(firms_consortium, firms):
    model = federate(firms_consortium(), Progress()).outcome.model
    client, expected = client_of(model, firms), model.score(firms).score[-3:]
    for _ in range(2):
        found = client.post("/score", json=as_json(firms[-3:])).json()["rows"]
        np.testing.assert_allclose([row["score"] for row in found], expected, atol=1e-6)
