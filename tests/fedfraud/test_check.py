import tomllib
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedfraud
from shared.study.files import load_study


def test_check_drafts_a_study_that_runs_and_simulate_gives_the_same_warnings(command, payments, tmp_path):
    late = payments.time > payments.time.quantile(0.88)
    rows = payments.assign(fraud=payments.fraud * ~late, row=np.arange(len(payments)))
    rows = rows.assign(scenario=rows.fraud * (1 + rows.row % 3), reported=rows.time.where(rows.fraud == 1))
    pd.concat([rows, rows[-3:]]).assign(row=np.arange(len(rows) + 3)).to_csv("export.csv", index=False)
    status, said = command("check export.csv --out study.toml")
    warnings = [line.removeprefix("Warning: ") for line in said.splitlines() if line.startswith("Warning")]
    assert status == 0 and [each.split()[0] for each in warnings] == ["'scenario'", "'reported'", "'row'", "The"]
    assert "latest labels may not be final" in warnings[-1]

    assert tomllib.loads((tmp_path / "study.toml").read_text())["data"] == {
        **{"label": "fraud", "time": "time", "amount": "amount"},
        **{"entities": ["customer", "terminal"], "ignore": ["scenario", "reported", "row"]},
    }
    assert "3 rows repeat an earlier one" in command("check export.csv --study study.toml")[1]
    quick = "--rounds 1 --baselines none --set workers=1"
    assert command(f"simulate study.toml {quick}")[0] == 0
    said = command(f"simulate study.toml --ignore bank {quick}")[1]
    assert all(each in said for each in warnings)


def test_clean_files_raise_no_warning_and_statements_get_their_detector(command, payments, firms):
    payments.to_parquet("payments.parquet")
    firms.to_csv("firms.csv", index=False)
    assert "Nothing looks wrong" in command("check payments.parquet")[1]
    said = command("check firms.csv")[1]
    assert "Nothing looks wrong" in said and 'name = "df-fraudnet"' in said and '"firm"' in said


def test_a_workbook_scores_as_a_frame_does(card_run, payments, tmp_path):
    model, rows, path = fedfraud.load(card_run), payments[:300], tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame([["Payments, March"]]).to_excel(book, sheet_name="Rows", header=False, index=False)
        rows.iloc[:, ::-1].rename(columns=str.upper).to_excel(
            book, sheet_name="Rows", startrow=2, startcol=1, index=False
        )
        rows.astype({"amount": object}).assign(amount=[1.5, "many"] * 150).to_excel(book, sheet_name="Bad", index=False)
    with pytest.raises(fedfraud.InputError, match="several sheets: Rows, Bad"):
        model.score(path)
    assert model.score(path, sheet="Rows").equals(model.score(rows))
    with pytest.raises(fedfraud.InputError, match="row 3 of the sheet: 'many'"):
        model.score(path, sheet="Bad")
    path.write_bytes(path.read_bytes()[:2_000])
    with pytest.raises(fedfraud.InputError, match="damaged"):
        model.score(path)


def test_serial_dates_are_read_as_dates_or_asked_about(card_run, payments, command):
    model, rows = fedfraud.load(card_run), payments[:2_000]
    serial = rows.assign(time=(rows.time - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1))
    assert model.score(serial).equals(model.score(rows))
    serial.to_csv("serial.csv", index=False)
    assert "--set time-kind=date" in command("simulate --data serial.csv --label fraud --time time")[1]


def test_check_is_not_misled_by_names_that_only_look_like_roles(command, payments):
    row = np.arange(len(payments))
    decoys = {"flag": row % 2, "class": np.where(row % 3, "economy", "business"), "birth_year": 1950 + row % 40}
    rows = payments.rename(columns={"fraud": "is_fraud", "time": "transaction_date"}).assign(**decoys)
    rows.assign(amount=rows.amount + 1e6 * rows.is_fraud).to_csv("export.csv", index=False)
    assert "'amount'" in command("check export.csv --out study.toml")[1]
    study = load_study(Path("study.toml"))
    assert (study.data.label, study.data.time, study.detector.name) == ("is_fraud", "transaction_date", "siamese")
    assert study.data.amount not in study.data.ignore


def test_kept_identifiers_come_out_as_they_went_in(card_run, payments, command, monkeypatch):
    rows = payments[:4].assign(long=240_000_000_000, gaps=[240_000_000_001, None, 2, 3], mixed=[1001, "A2", None, 1.5])
    rows.to_excel("book.xlsx", index=False)
    assert command(f"score {card_run} book.xlsx --out scores.csv")[0] == 0
    assert pd.read_csv("scores.csv", dtype="str", keep_default_na=False)[
        ["long", "gaps", "mixed"]
    ].T.to_numpy().tolist() == [
        ["240000000000"] * 4,
        ["240000000001", "", "2", "3"],
        ["1001", "A2", "", "1.5"],
    ]
    monkeypatch.setattr("shared.tables.reader._PIECE_ROWS", 100)
    monkeypatch.setattr("shared.detectors.interface.Detector.block_rows", 100)
    numbers = [Decimal(n**7) for n in range(300)]
    payments[:300].assign(ref=numbers, amount=Decimal("1.25")).to_parquet("rows.parquet")
    assert command(f"score {card_run} rows.parquet --out scores.parquet")[0] == 0
    assert pd.read_parquet("scores.parquet").ref.tolist() == numbers

    payments[:3].assign(tags=[[1, 2], [], [3]]).to_parquet("lists.parquet")
    assert command(f"score {card_run} lists.parquet --keep tags --out kept.parquet")[0] == 0
    assert list(map(list, pd.read_parquet("kept.parquet").tags)) == [[1, 2], [], [3]]
    assert "holds lists" in command(f"score {card_run} lists.parquet --keep tags --out kept.csv")[1]
