"""What can be counted in a management discussion: 49 features of wording, and the 7 of tone."""

import html
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache

import numpy as np

from shared.features.text.lexicon import LOOK_ALIKES, TOPICS, word_lists

TONE = ("negative", "positive", "uncertainty", "litigation", "sentiment balance", "strong modal", "weak modal")
WORDING = (
    *TONE[:5],
    *(f'"{topic}"' for topic in TOPICS),
    *("fog index", "log length", "sentence length", "numerals", "hedging"),
    *("past", "planning", "forecasting", "outlook", "future against past"),
    *("internal causes", "macro causes", "policy causes", "market causes", "internal against external causes"),
)
NAMES = (*WORDING, *TONE[5:])

_MARKUP = re.compile(r"<table\b.{0,200000}?</table>|</?[a-z!][^<>]{0,2000}>", re.S)
_WORD, _NUMERAL = re.compile(r"[a-z]+"), re.compile(r"\d[\d.,]*")
_HAN, _SENTENCE_END = re.compile(r"[\u4e00-\u9fff]"), re.compile(r"[.!?]+(?:\s|$)|[。!?]+")
_HAN_PER_WORD = 1.7
_LONG_WORD = 9  # letters; it stands in for three syllables


def cleaned(text: str) -> str:
    """Lower case, with no markup, tables, full-width forms or repeated lines."""
    text = unicodedata.normalize("NFKC", html.unescape(_MARKUP.sub(" ", text.lower())))
    return " ".join(dict.fromkeys(" ".join(line.split()) for line in text.splitlines())).strip()


def wording_features(texts: Iterable[str], dictionary: str | None) -> np.ndarray:
    """Shape (texts, `NAMES`). Counts are for each thousand words. An empty text has NaN throughout."""
    counter = _counter(dictionary)
    return np.array([counter.features(text) for text in texts], np.float32).reshape(-1, len(NAMES))


class _Counter:
    def __init__(self, dictionary: str | None) -> None:
        self._lists = word_lists(dictionary)
        self._words, self._stems, self._phrases, self._chinese = (defaultdict[str, set[str]](set) for _ in range(4))
        for name, terms in self._lists.items():
            for term in terms:
                if not term.isascii():
                    self._chinese[term].add(name)
                elif " " in term:
                    self._phrases[f" {term} "].add(name)
                else:
                    (self._stems if term.endswith("*") else self._words)[term.rstrip("*")].add(name)
        self._lists_of = lru_cache(maxsize=1 << 17)(self._find_lists)

    def _find_lists(self, word: str) -> set[str]:
        stems = (self._stems.get(word[:end], ()) for end in range(2, min(len(word), 20) + 1))
        return self._words.get(word, set()).union(*stems)

    def _counts(self, text: str, words: list[str], *, chinese: bool) -> Counter[str]:
        found = [(self._lists_of(word), times) for word, times in Counter(words).items()]
        spaced = f" {' '.join(words)} "
        found += [(names, spaced.count(phrase)) for phrase, names in self._phrases.items()]
        if chinese:
            text = re.sub("|".join(LOOK_ALIKES), " ", text)
            found += [(names, text.count(term)) for term, names in self._chinese.items()]
        counts = Counter[str]()
        for names, times in found:
            for name in names if times else ():
                counts[name] += times
        return counts

    def features(self, text: str) -> list[float]:
        text = cleaned(text)
        words, numerals, han = _WORD.findall(text), len(_NUMERAL.findall(text)), len(_HAN.findall(text))
        if not (words or han):
            return [np.nan] * len(NAMES)
        length, counts = len(words) + numerals + han / _HAN_PER_WORD, self._counts(text, words, chinese=han > 0)
        sentence = length / sum(bool(part.strip()) for part in _SENTENCE_END.split(text))
        # Chinese has no long words, and its hard sentences are those of many clauses.
        hard = sum(len(word) >= _LONG_WORD for word in words) + text.count(",") * han / len(text)
        future = counts["planning"] + counts["forecasting"] + counts["outlook"]
        external = counts["macro causes"] + counts["policy causes"] + counts["market causes"]
        features = {name: 1_000 * counts[name] / length for name in self._lists} | {
            "sentiment balance": _balance(counts["positive"], counts["negative"]),
            "fog index": 0.4 * (sentence + 100 * hard / length),
            "log length": np.log(length),
            "sentence length": sentence,
            "numerals": 1_000 * numerals / length,
            "future against past": _balance(future, counts["past"]),
            "internal against external causes": _balance(counts["internal causes"], external),
        }
        return [features[name] for name in NAMES]


_counter = cache(_Counter)


def _balance(one: int, other: int) -> float:
    return (one - other) / max(one + other, 1)
