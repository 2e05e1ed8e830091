import numpy as np
import pandas as pd

from client.split import Part, split_rows
from shared.study.files import load_study


def test_from_is_inclusive_until_is_not_and_training_waits_for_labels():
    table = pd.DataFrame({"day": np.arange(-2, 10) * 86_400.0, "fraud": [0.0] * 11 + [np.nan]})
    roles = {"label": "fraud", "time": "day", "time-kind": "number", "time-unit": "day"}
    dates = {"train-from": "-1", "validate-from": "2", "test-from": "7"}

    def parts(**settings):
        return "".join("-tvT"[part] for part in split_rows(table, load_study(None, roles | dates | settings), "a"))

    assert parts() == "-tttvvvvvTT-"
    assert parts(**{"train-until": "4"}) == "-tttvv---TT-"
    assert parts(**{"label-delay": "3d"}) == "-tttvvv--TT-"


def test_without_times_each_class_is_held_out_in_proportion():
    labels = np.repeat([1.0, 0.0, np.nan], [50, 1_000, 300])
    parts = split_rows(pd.DataFrame({"fraud": labels}), load_study(None, {"label": "fraud"}), "a")
    assert [np.sum((parts == Part.TEST) & (labels == label)) for label in (1, 0)] == [10, 200]
    assert [np.sum((parts == Part.VALIDATION) & (labels == label)) for label in (1, 0)] == [6, 120]
    assert (parts[np.isnan(labels)] == Part.TRAIN).all()
