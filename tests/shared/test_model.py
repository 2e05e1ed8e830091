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
