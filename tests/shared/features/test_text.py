import numpy as np
import pytest

from shared.errors import InputError, RunError
from shared.features.text.semantic import text_vectors
from shared.features.text.wording import NAMES, TONE, WORDING, wording_features
from shared.progress import Progress
from shared.study.settings import Features
from simulations.trial import federate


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


@pytest.fixture
def encoder(tmp_path):
    """A tiny BERT in a folder, so that nothing is downloaded."""
    transformers = pytest.importorskip("transformers")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "loss", "gain", "risk"]
    tokenizer = transformers.BertTokenizer(vocab={word: index for index, word in enumerate(words)}, model_max_length=8)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    for part in (
        tokenizer,
        transformers.BertModel(transformers.BertConfig(vocab_size=8, max_position_embeddings=8, **sizes)),
    ):
        part.save_pretrained(tmp_path / "bert")
    return str(tmp_path / "bert")


def test_an_encoder_reads_the_whole_text_the_same_in_any_batch_and_only_once(encoder, monkeypatch, tmp_path):
    settings, texts = (
        Features(text_encoder=encoder, text_size=8),
        ["risk " * 20 + "loss", "risk " * 20 + "gain", "", "loss"],
    )
    vectors = text_vectors(texts, settings)
    assert np.abs(vectors[0] - vectors[1]).max() > 1e-3 and np.isnan(vectors[2]).all()
    with monkeypatch.context() as patch:
        patch.setenv("FEDFRAUD_CACHE", str(tmp_path / "other"))
        np.testing.assert_allclose(text_vectors(texts[3:], settings), vectors[3:], atol=1e-5)
    monkeypatch.setattr("shared.features.text.semantic.pretrained", None)
    assert np.array_equal(text_vectors(texts[::-1], settings)[::-1], vectors, equal_nan=True)
    assert text_vectors(texts, Features(text_encoder=encoder, text_size=3)).shape == (4, 3)


def test_a_member_opens_no_encoder_that_its_policy_does_not_list(firms_consortium, encoder):
    consortium = firms_consortium(detector="sfg-2dcnn", text_encoder=encoder, allowed_resources="other")
    with pytest.raises(RunError, match="does not list the encoder"):
        federate(consortium, Progress())
