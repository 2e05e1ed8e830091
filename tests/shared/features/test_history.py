import numpy as np
import pandas as pd
import pytest

from shared.features.history import history_features
from shared.study.files import load_study

DAY = 86_400
ROLES = {"label": "fraud", "time": "time", "amount": "amount", "numeric": "amount", "entities": "card"}
STUDY = load_study(None, ROLES | {"label-delay": "2d", "windows": "1d,7d"})


def table(seed=0, rows=300):
    """Unsorted, with tied times, missing cards, missing amounts and missing labels."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "time": rng.integers(-40, 40, rows) * DAY / 4,
            "card": pd.Categorical(rng.choice(["a", "b", "c", None], rows)),
            "amount": np.where(rng.random(rows) < 0.1, np.nan, rng.lognormal(3, 1, rows)),
            "fraud": rng.choice([0, 1, np.nan], rows, p=[0.6, 0.3, 0.1]),
        }
    )


def features(rows, study=STUDY, past=None):
    past = np.ones(len(rows), bool) if past is None else past
    return pd.DataFrame(
        {
            name: values
            for entity in study.data.entities
            for name, values in history_features(rows, study, entity, past=past, wanted=np.arange(len(rows)))
        },
        rows.index,
    )


def test_features_equal_a_row_by_row_calculation():
    rows = table()
    found = features(rows)
    for index, row in rows.iterrows():
        earlier = rows[(rows.card == row.card) & (rows.time < row.time)].sort_values("time", kind="stable")
        week = earlier[earlier.time >= row.time - 7 * DAY]
        known = earlier[earlier.time <= row.time - 2 * DAY]
        known_week = known[known.time >= row.time - 9 * DAY].fraud
        since_normal = known.fraud[~(known.time <= known.time[known.fraud == 0].max())]
        expected = {
            "rows in 7d": np.log1p(len(week)),
            "mean amount in 7d": np.log1p(week.amount.mean()),
            "amount as times the mean in 7d": np.log1p(row.amount) - np.log1p(week.amount.mean()),
            "amount as times the usual": np.log1p(row.amount) - np.log1p(earlier.amount).mean(),
            "seconds since last row": np.log1p(row.time - earlier.time.max()),
            "known frauds in 7d": np.log1p(known_week.sum()),
            "known fraud rate in 7d": known_week.sum() / max(known_week.count(), 1),
            "known frauds in a row": np.log1p(since_normal.sum()),
        }
        for name, value in expected.items():
            assert found.loc[index, f"card: {name}"] == pytest.approx(value, nan_ok=True), (index, name)


def test_later_rows_and_labels_inside_the_delay_change_nothing():
    rows = table()
    changed = rows.assign(
        amount=rows.amount.mask(rows.time > 0, 1e16),
        fraud=rows.fraud.mask(rows.time > -2 * DAY, 1 - rows.fraud),
    )
    early = rows.time <= 0
    pd.testing.assert_frame_equal(features(rows)[early], features(changed)[early], check_exact=True)
    pd.testing.assert_frame_equal(features(rows)[early], features(rows[early]), check_exact=True)


def test_the_order_of_the_file_changes_nothing():
    rows = table()
    pd.testing.assert_frame_equal(features(rows), features(rows.sample(frac=1, random_state=0)).sort_index())


def test_with_no_delay_a_row_still_does_not_see_its_own_label():
    rows = table().assign(time=0.0, fraud=1.0)
    assert (features(rows, load_study(None, ROLES | {"label-delay": "0"})).filter(like="fraud") == 0).all().all()


def test_labels_are_not_used_unless_their_delay_is_stated():
    assert not features(table(), load_study(None, ROLES)).filter(like="fraud").columns.size


def test_without_times_all_other_rows_are_history_unless_held_out():
    rows = pd.DataFrame({"card": pd.Categorical([*"aaaab", None]), "amount": np.expm1([1.0, 9, 3, 5, 7, 2])})
    study = load_study(None, {"amount": "amount", "numeric": "amount", "entities": "card"})
    found = features(rows, study, past=np.arange(6) != 1)
    assert found["card: amount as times the usual"].tolist() == pytest.approx(
        [-3, 6, 0, 3, np.nan, np.nan], nan_ok=True
    )
    assert np.expm1(found["card: other rows"]).tolist() == pytest.approx([2, 3, 2, 2, 0, 0])
