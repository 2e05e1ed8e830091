import json

import numpy as np
import pandas as pd
import pytest

import fedfraud


@pytest.fixture
def bundle(federate, tmp_path):
    model = federate().model
    model.save(tmp_path / "model")
    return model, tmp_path / "model"


def test_a_loaded_model_scores_as_the_trained_one(bundle, payments):
    model, path = bundle
    pd.testing.assert_frame_equal(fedfraud.load(path).score(payments), model.score(payments), check_exact=True)


def test_scores_keep_the_frames_order_and_index_and_alerts_follow_the_threshold(bundle, payments):
    model, shuffled = bundle[0], payments.sample(frac=1, random_state=0)
    scores = model.score(shuffled)
    assert scores.index.equals(shuffled.index)
    np.testing.assert_allclose(scores.sort_index().score, model.score(payments).score, rtol=1e-4)
    assert scores.alert.equals(scores.score >= model.threshold)


def test_a_row_gets_one_score_alone_or_in_a_batch(federate, payments):
    model = federate(entities=None, ignore="customer").model
    alone = [model.score(payments[index : index + 1]).score.item() for index in range(0, 8_000, 900)]
    np.testing.assert_allclose(alone, model.score(payments).score[::900], rtol=1e-4)


def test_unseen_and_missing_values_and_no_label_are_scored(bundle, payments):
    odd = payments[:5].drop(columns=["fraud", "bank"])
    odd = odd.assign(category="never seen", country=None, customer=None, amount=[np.nan, 0, -5, 1e16, 1])
    assert bundle[0].score(odd).score.between(0, 1).all()
    assert bundle[0].score(odd[:0]).empty


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda manifest: manifest["calibration"].update(cut=1), "cut off or altered"),
        (lambda manifest: manifest.update(format=2), "Upgrade fedfraud"),
        (lambda manifest: manifest.clear(), "cut off or altered"),
    ],
)
def test_an_altered_manifest_is_refused(bundle, damage, message):
    path = bundle[1] / "model.json"
    manifest = json.loads(path.read_text())
    damage(manifest)
    path.write_text(json.dumps(manifest))
    with pytest.raises(fedfraud.InputError, match=message):
        fedfraud.load(bundle[1])


def test_cut_off_arrays_are_refused(bundle):
    path = bundle[1] / "arrays.safetensors"
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(fedfraud.InputError, match="cut off or altered"):
        fedfraud.load(bundle[1])


def test_a_file_is_read_as_the_training_data_was_unless_it_shows_otherwise(federate, payments, tmp_path):
    rows = payments.assign(category=payments.category.astype(str) + "é")
    spelt = rows.assign(
        amount=rows.amount.map("{:.2f}".format).str.replace(".", ","), time=rows.time.dt.strftime("%d/%m/%Y %H:%M")
    )
    federate(spelt, decimal=",", encoding="cp1252").model.save(tmp_path / "model")
    model, path = fedfraud.load(tmp_path / "model"), tmp_path / "new.csv"
    clean = rows[:1].assign(amount=2500.0, time=pd.Timestamp("2025-05-03"))
    expected = model.score(clean).score.item()
    doubtful = clean.assign(amount="2.500", time="03/05/2025")
    assert model.score(doubtful).score.item() == expected
    for encoding in ("cp1252", "utf-8"):
        doubtful.to_csv(path, index=False, sep=";", decimal=",", encoding=encoding)
        assert model.score(str(path)).score.item() == expected
    other = pd.concat([clean] * 2).assign(amount=["2,500", "1.5"], time=["05/03/2025", "05/25/2025"])
    assert model.score(other).score.iloc[0] == pytest.approx(expected, rel=1e-4)
    other[:1].assign(fraud="open").to_csv(path, index=False)
    assert model.score(path, decimal=".", day_first=False, unlabelled=["open"]).score.item() == expected


def test_labels_are_read_only_with_a_label_delay(bundle, federate, payments):
    pending = payments[:50].assign(fraud="pending")
    with pytest.raises(fedfraud.InputError, match=r"(?s)not a known label.*In Python"):
        bundle[0].score(pending)
    model = federate(label_delay=None).model
    pd.testing.assert_frame_equal(model.score(pending), model.score(payments[:50]))


def test_wrong_arguments_are_named(bundle, payments):
    with pytest.raises(fedfraud.InputError, match="You can set: encoding, sheet, decimal, day_first"):
        bundle[0].score(payments, dayfirst=True)
    with pytest.raises(fedfraud.InputError, match="Cannot score a Series"):
        bundle[0].score(payments.iloc[0])
