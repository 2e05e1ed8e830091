"""A vector for each text, from the encoder that the study names."""

import re
import zlib
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch

from shared.features.pretrained import cached, pretrained, resized, version_of
from shared.features.text.wording import cleaned
from shared.study.settings import BUILT_IN, Features

_TERM = re.compile(r"[\u4e00-\u9fff]{1,2}|\w+")
_HASHED = 2_048
_LONGEST_CHUNK, _CHUNKS_AT_A_TIME = 512, 16


def text_vectors(texts: Sequence[str], settings: Features) -> np.ndarray:
    """Shape (texts, `text-size`). An empty text has NaN throughout."""
    name, clean = settings.text_encoder, [cleaned(text) for text in texts]
    vectors = np.full((len(clean), settings.text_size), np.nan, np.float32)
    if filled := [text for text in clean if text]:
        own = _hashed(filled) if name == BUILT_IN else cached(version_of(name), filled, filled, partial(_encode, name))
        vectors[list(map(bool, clean))] = [resized(vector, settings.text_size) for vector in own]
    return vectors


def _hashed(texts: Sequence[str]) -> Iterator[np.ndarray]:
    def vector(text: str) -> np.ndarray:
        buckets = [zlib.crc32(term.encode()) % _HASHED for term in _TERM.findall(text) or [text]]
        counts = np.log1p(np.bincount(buckets, minlength=_HASHED), dtype=np.float32)
        return counts / np.linalg.norm(counts)

    return map(vector, texts)


@torch.inference_mode()
def _encode(name: str, texts: list[str]) -> np.ndarray:
    """The mean over every token of the whole text, which is read in chunks, at unit length."""
    tokenizer, model = pretrained("AutoTokenizer", name), pretrained("AutoModel", name)
    longest = min(tokenizer.model_max_length, _LONGEST_CHUNK)
    pieces = tokenizer(texts, truncation=True, max_length=longest, return_overflowing_tokens=True)
    chunks, owners = pieces["input_ids"], torch.tensor(pieces["overflow_to_sample_mapping"])
    sums = torch.zeros(len(texts), model.config.hidden_size)
    # Chunks of like length go together, so little time is spent on padding.
    for rows in torch.tensor([len(chunk) for chunk in chunks]).argsort(stable=True).split(_CHUNKS_AT_A_TIME):
        batch = tokenizer.pad({"input_ids": [chunks[row] for row in rows]}, return_tensors="pt")
        states = model(**batch).last_hidden_state.float() * batch["attention_mask"][..., None]
        sums.index_add_(0, owners[rows], states.sum(dim=1))
    return torch.nn.functional.normalize(sums, dim=1).numpy()
