import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import fedfraud

QUICK = "--rounds 2 --baselines none --set workers=1"
ROLES = "--label fraud --time time --amount amount --entity customer --entity terminal --label-delay 3d"


def test_generate_simulate_and_score(command):
    assert command("generate transactions --rows 5000 --out payments.csv")[0] == 0
    status, said = command(f"simulate --data payments.csv {ROLES} --partition column:bank {QUICK} --out run")
    assert status == 0
    assert "Average precision" in said
    assert "report.html" in said

    new = pd.read_csv("payments.csv").drop(columns="fraud")[::-1]
    new.to_csv("new.csv", index=False)
    assert command("score run/model new.csv --out scores.csv")[0] == 0
    scores, expected = pd.read_csv("scores.csv"), fedfraud.load("run/model").score(new)
    np.testing.assert_allclose(scores.score, expected.score, rtol=1e-9)
    assert scores.alert.tolist() == expected.alert.tolist()

    assert "--overwrite" in command("score run/model new.csv --out scores.csv")[1]
    assert "itself" in command("score run/model new.csv --out new.csv --overwrite")[1]
    assert "part of the trained model" in command("score run/model new.csv --out s.csv --set rounds=3")[1]
    new.drop(columns="amount").to_csv("short.csv", index=False)
    status, said = command("score run/model short.csv --out s.csv")
    assert (status, "'amount'" in said) == (2, True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("simulate --data ok.csv --label frod", "Did you mean 'fraud'"),
        ("simulate --data ok.csv --label fraud --partition column:bnk", "Did you mean 'bank'"),
        ("simulate --data ok.csv", "--label"),
        ("simulate --data gone.csv --label fraud", "gone.csv"),
        ("simulate --data three.csv --label fraud", "'2'"),
        ("simulate --data none.csv --label fraud", "no frauds"),
        ("simulate --data ok.csv --label fraud --time time --test-from 2031-01-01", "nothing to test on"),
        ("simulate --data ok.csv --label fraud --time time --label-delay 1y", "No row is left to train on"),
        ("simulate --data ok.csv --label fraud --test-from 2025-01-05", "needs a time column"),
        ("simulate --data late.csv --label fraud --time time", "training rows hold no frauds"),
        ("simulate --label Class", "--data"),
        ("simulate ok.csv", "--data"),
        ("simulate ulbb", "Did you mean 'ulb'"),
        ("simulate --set round=3", "Did you mean 'rounds'"),
        ("score nowhere ok.csv --out s.csv", "not a model"),
    ],
)
def test_a_fault_in_the_input_gets_a_plain_message_and_leaves_nothing(command, payments, tmp_path, line, message):
    rows = payments[:2_000]
    labels = {"ok": rows.fraud, "three": rows.index % 3, "none": 0, "late": (rows.index > 1_990).astype(int)}
    for name, fraud in labels.items():
        rows.assign(fraud=fraud).to_csv(f"{name}.csv", index=False)
    status, said = command(line)
    error = said[said.index("Error: ") :]
    assert status == 2
    assert message in error
    assert len(error.splitlines()) <= 2
    assert not list(tmp_path.glob("runs/*"))


@pytest.mark.parametrize(("study", "first"), [("ulb", "Time"), ("kaggle-2023", "id")])
def test_the_ready_card_studies_read_the_published_layouts(command, tmp_path, study, first):
    rng = np.random.default_rng(0)
    fraud = rng.random(3_000) < 0.1
    table = pd.DataFrame(rng.normal(size=(3_000, 28)) + fraud[:, None], columns=[f"V{i}" for i in range(1, 29)])
    table.insert(0, first, np.arange(3_000))
    table.assign(Amount=rng.lognormal(3, 1, 3_000), Class=fraud.astype(int).astype(str)).to_csv(
        "cards.csv", index=False, quoting=2
    )
    assert command(f"simulate {study} --data cards.csv {QUICK} --out run")[0] == 0
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["federated"]["roc_auc"] > 0.95
    assert first not in fedfraud.load("run").study.data.numeric


def test_help_loads_no_heavy_library():
    program = (
        "import sys; from fedfraud.cli import app; app(['simulate', '--help'], standalone_mode=False);"
        "sys.exit(bool({'torch', 'flwr', 'pandas', 'numpy'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0
    assert "--label-delay" in done.stdout
