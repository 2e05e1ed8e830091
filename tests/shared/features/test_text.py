import numpy as np
import pytest

from shared.errors import InputError
from shared.features.text.wording import NAMES, TONE, WORDING, wording_features


def features(text, dictionary=None):
    return dict(zip(NAMES, wording_features([text], dictionary)[0].tolist(), strict=True))


def test_there_are_49_features_of_wording_and_7_of_tone():
    assert (len(set(WORDING)), len(set(TONE)), len(NAMES)) == (49, 7, 51)


def test_english_is_counted_by_whole_words_and_phrases():
    found = features("<b>Losses</b> deteriorated in 2020. Related-party transactions may be glossy &amp; strong.")
    expected = {"negative": 2, "positive": 1, "weak modal": 1, '"related-party transactions"': 1, "numerals": 1}
    assert {name: round(found[name] * 11 / 1_000, 3) for name in expected} == expected
    assert (found["sentence length"], found["sentiment balance"]) == pytest.approx((5.5, -1 / 3))


def test_chinese_is_counted_and_a_clean_opinion_is_no_qualified_one():
    found = features("公司亏损，存在关联交易。审计师出具了无保留意见！公司亏损。")  # noqa: RUF001
    assert found["negative"] == pytest.approx(2 * found['"related-party transactions"']) and found["negative"] > 0
    assert found['"qualified audit opinion"'] == 0 < features("出具了保留意见")['"qualified audit opinion"']
    assert found["sentence length"] == pytest.approx(np.exp(found["log length"]) / 3)


def test_tables_repeated_lines_and_full_width_letters_change_nothing():
    plain = features("The risk rose.\nWe plan more.")
    assert features("The ｒｉｓｋ  rose.\n<table><td>9 loss</td></table>We plan more.\nWe plan more.") == plain  # noqa: RUF001


def test_the_users_own_dictionary_replaces_the_english_tone_words(tmp_path):
    header = "Word,Seq_num,Negative,Positive,Uncertainty,Litigious,Strong_Modal,Weak_Modal\n"
    (path := tmp_path / "lm.csv").write_text(header + "GLOOM,1,2009,0,0,0,0,0\nLOSS,2,-2020,0,0,0,0,0\n")
    assert features("gloom loss loss fine", str(path))["negative"] == 250
    (other := tmp_path / "other.csv").write_text("word\ngloom\n")
    with pytest.raises(InputError, match="not the master dictionary"):
        features("gloom", str(other))
