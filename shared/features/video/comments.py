"""A clip's title and comments on its timeline, and the graph of who answers whom."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shared.features.text.semantic import text_vectors
from shared.features.text.wording import cleaned
from shared.study.settings import Features

GRAPH_SIZE = 6
_LINK, _STUTTER = re.compile(r"(https?://|www\.)\S+|@\w+"), re.compile(r"(.)\1{3,}")
_LONGEST, _MOST_READ = 500, 16


class Comment(NamedTuple):
    second: float
    text: str
    user: str = ""
    reply_to: str = ""


def timeline(title: str, comments: str, seconds: int) -> list[Comment]:
    """From the comments as JSON. The title comes at the start. Links and bare symbols go, as does a user's repeat."""
    kept: dict[tuple[str, str], Comment] = {}
    for comment in [Comment(0, title), *sorted(Comment(*each) for each in json.loads(comments or "[]"))]:
        text = " ".join(_STUTTER.sub(r"\1\1\1", _LINK.sub(" ", cleaned(comment.text[:_LONGEST]))).split())
        if comment.second < seconds and re.search(r"\w", text):
            kept.setdefault(
                (comment.user, re.sub(r"\W", "", text)), comment._replace(second=max(comment.second, 0), text=text)
            )
    return list(kept.values())


def comment_features(timelines: Sequence[list[Comment]], halves: int, settings: Features) -> np.ndarray:
    """Shape (clips, halves, `text-size` + 1): the mean vector of each half second's comments, and how many it has."""
    slots: dict[tuple[int, int], list[str]] = {}
    for clip, comments in enumerate(timelines):
        for comment in comments:
            slots.setdefault((clip, int(2 * comment.second)), []).append(comment.text)
    texts = list(dict.fromkeys(text for own in slots.values() for text in own[:_MOST_READ]))
    vectors = dict(zip(texts, text_vectors(texts, settings), strict=True))
    features = np.full((len(timelines), halves, settings.text_size + 1), np.nan, np.float32)
    for slot, own in slots.items():
        features[slot] = np.append(np.mean([vectors[text] for text in own[:_MOST_READ]], axis=0), np.log(len(own)))
    return features


def graph_features(comments: list[Comment], halves: int) -> np.ndarray:
    """Shape (halves, `GRAPH_SIZE`): the graph so far, at each half second that changes it."""
    features = np.full((halves, GRAPH_SIZE), np.nan, np.float32)
    posts, degrees, edges = Counter[str](), Counter[str](), set[tuple[str, str]]()
    replies = mutual = busiest = best_linked = 0
    for count, comment in enumerate((each for each in comments if each.user), start=1):
        posts[comment.user] += 1
        busiest, edge = max(busiest, posts[comment.user]), (comment.user, comment.reply_to)
        replies += bool(comment.reply_to)
        if comment.reply_to and edge not in edges:
            mutual += edge[::-1] in edges
            edges.add(edge)
            degrees.update(edge)
            best_linked = max(best_linked, *(degrees[user] for user in edge))
        shares = (len(posts) / count, busiest / count, replies / count)
        features[int(2 * comment.second)] = (*shares, *np.log1p([len(posts), best_linked, mutual]))
    return features
