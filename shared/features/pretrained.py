"""Frozen encoders from Hugging Face, and the cache on disk for what they and the decoders give."""

import hashlib
import io
import os
import sqlite3
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import cache, partial
from importlib import import_module
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from shared.errors import InputError
from shared.seeds import stream

Item = TypeVar("Item")

_AT_A_TIME = 64


def optional(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        raise InputError(
            f'This needs the {extra} extra. In fedfraud\'s folder, run: pip install ".[{extra}]"'
        ) from None


@cache
def pretrained(kind: str, name: str) -> Any:
    """One of Transformers' `Auto` classes, for a model's name or folder. No code of the model's own is run."""
    transformers = _hub_library("transformers")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return _fetched(name, partial(getattr(transformers, kind).from_pretrained, name, trust_remote_code=False))


def model_file(name: str, file: str) -> Path:
    if Path(name, file).is_file():
        return Path(name, file)
    return Path(_fetched(name, partial(_hub_library("huggingface_hub").hf_hub_download, name, file)))


def _hub_library(module: str) -> ModuleType:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    return optional(module, "text")


@cache  # once, though a model has several files
def _announce(name: str) -> None:
    print(f"Downloading {name} from Hugging Face.", file=sys.stderr, flush=True)


def _fetched(name: str, load: Callable[..., Any]) -> Any:
    """The hub is asked only for what is not here yet."""
    try:
        return load(local_files_only=True)
    except (OSError, ValueError):
        if not Path(name).is_absolute():
            _announce(name)
    try:
        return load()
    except Exception as error:  # the hub's and the network's libraries each have errors of their own
        raise InputError(
            f"Cannot load the encoder {name!r}: {str(error).partition(chr(10))[0][:200]}\n"
            "Name a Hugging Face model that this machine can fetch, a folder that holds one, or `built-in`."
        ) from None


def version_of(name: str) -> str:
    """For a cache key: a folder's model may be replaced under the same name."""
    files = sorted(Path(name).iterdir()) if Path(name).is_dir() else []
    return repr((name, [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]))


def resized(vectors: np.ndarray, size: int) -> np.ndarray:
    """Onto the study's length, by a fixed random projection. So no shape waits for a download."""
    own = vectors.shape[-1]
    return vectors if own == size else vectors @ _projection(own, size)


@cache
def _projection(own: int, size: int) -> np.ndarray:
    return (stream(0, "projection", own, size).standard_normal((own, size)) / size**0.5).astype(np.float32)


def cache_folder() -> Path:
    folder = Path(
        os.environ.get("FEDFRAUD_CACHE") or Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "fedfraud")
    ).expanduser()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot make the cache in {folder}: {error.strerror}. Set FEDFRAUD_CACHE to a folder."
        ) from None
    return folder.absolute()


def cached(
    purpose: str, items: Sequence[Item], keys: Sequence[str], compute: Callable[[list[Item]], Iterable[np.ndarray]]
) -> list[np.ndarray]:
    """Each item's array, computed only if its key is new. Keys are stored as digests, in a private folder."""
    folder = cache_folder()
    digests = [hashlib.sha256(f"{purpose}\0{key}".encode()).digest() for key in keys]
    try:
        with closing(sqlite3.connect(folder / "features-1.sqlite", timeout=600)) as store:
            store.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, array BLOB)")
            ask = "SELECT array FROM features WHERE key = ?"
            found = {key: row[0] for key in set(digests) if (row := store.execute(ask, (key,)).fetchone())}
            new = iter({key: item for key, item in zip(digests, items, strict=True) if key not in found}.items())
            while batch := dict(islice(new, _AT_A_TIME)):
                made = dict(zip(batch, map(_packed, compute(list(batch.values()))), strict=True))
                with store:
                    store.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", made.items())
                found |= made
    except sqlite3.Error as error:
        raise InputError(f"Cannot use the cache in {folder}: {error}. Remove it, or set FEDFRAUD_CACHE.") from None
    return [np.load(io.BytesIO(found[key])) for key in digests]


def _packed(array: np.ndarray) -> bytes:
    np.save(packed := io.BytesIO(), array, allow_pickle=False)
    return packed.getvalue()
