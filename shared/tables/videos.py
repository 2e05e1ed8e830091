"""A folder of clips as one table: its manifest, with each clip's comments in a column of their own."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shared.errors import InputError
from shared.study.contract import Contract
from shared.tables import kinds, reader
from shared.tables.cells import Column, Table, loose
from shared.tables.codes import read_codes
from shared.tables.dates import read_dates
from shared.tables.numbers import read_numbers

TITLE, COMMENTS = "title", "comments"
_CLIPS = (".mp4", ".mov", ".mkv", ".webm", ".avi", ".flv", ".m4v", ".ts")
_UNIX_TIME = 1e8  # no clip is three years long
_NAMES = {
    "file": r"file(name|path)?|path|video(file|path)?|clip",
    "label": r"label|(is)?(scam|fraud)",
    "platform": r"platform|bank|site",
    "published": r"publi.*|posted.*|upload.*|created.*|(date)?time|date",
    "title": r"title|caption",
    "second": r"seconds?|offset|time.*|t|posted.*|created.*",
    "text": r"text|comment(text)?|content|body|message",
    "user": r"(user|author|commenter)(id|name)?",
    "reply_to": r"(in)?repl(y|ies)to.*|parent(user|author)",
}


def member_files(path: Path) -> list[Path]:
    """One folder has every platform's clips."""
    return [path]


def read_files(path: Path) -> list[Path]:
    """The tables, for fingerprints."""
    return [path] if path.suffix.lower() in _CLIPS else [each for each in _tables(path) if each]


def roles(raw: pd.DataFrame) -> dict[str, Any]:
    """The settings that the manifest's own names point to."""
    table = Table(raw)
    found = {"label": _find(table, "label"), "time": _find(table, "published"), "files": (_needed(table, "file"),)}
    platform = _find(table, "platform")
    found |= {"text": (TITLE, COMMENTS), "partition": platform and f"column:{platform}"}  # type: ignore[dict-item]
    return {key: value for key, value in found.items() if value}


def read_blocks(path: Path, contract: Contract, *, rows: int | None) -> Iterator[pd.DataFrame]:
    """`path` is the folder, its manifest, or one clip."""
    if path.suffix.lower() in _CLIPS:
        manifest, comments = pd.DataFrame({"file": [str(path.absolute())]}), None
    else:
        manifest_path, comments_path = _tables(path)
        manifest = reader.read_table(manifest_path, contract)
        comments = comments_path and _read_comments(comments_path, contract)
    table = Table(manifest)
    file = contract.files[0] if contract.files and contract.files[0] in table else _needed(table, "file")
    names = table[file].values.cast("large_string").fill_null("").to_pylist()
    attached = {TITLE: manifest.iloc[:, table.position(title)] if (title := _find(table, "title")) else ""}
    attached[COMMENTS] = _attached(comments, table, names, contract) if isinstance(comments, pd.DataFrame) else ""
    # Scoring needs no publication time, and the file's column may go by another of its names.
    if contract.time_kind and contract.time and contract.time not in table:
        attached[contract.time] = pd.Timestamp(0) if contract.time_kind == "date" else 0
    if contract.files and contract.files[0] not in table:
        attached[contract.files[0]] = names
    replaced = [name for name in manifest if loose(str(name)) in (TITLE, COMMENTS) or name == title]
    manifest = manifest.drop(columns=replaced).assign(**attached)
    for start in range(0, len(manifest), rows or len(manifest)):
        yield manifest.iloc[start : start + (rows or len(manifest))]


def _tables(path: Path) -> tuple[Path, Path | None]:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    tables = [each for each in reader.tables_in(path if path.is_dir() else path.parent) if each != path]
    comments = [each for each in tables if "comment" in each.name.lower()]
    manifests = [each for each in tables if each not in comments] if path.is_dir() else [path]
    manifests = [each for each in manifests if re.match("manifest|videos|clips", each.name.lower())] or manifests
    if len(manifests) != 1 or len(comments) > 1:
        raise InputError(
            f"{path} needs one table of clips, named like manifest.csv, and at most one of comments, named like "
            f"comments.csv. It has: {', '.join(each.name for each in tables[:10]) or 'no table'}."
        )
    return manifests[0], comments[0] if comments else None


def _read_comments(path: Path, contract: Contract) -> pd.DataFrame | None:
    try:
        return reader.read_table(path, contract.model_copy(update={"sheet": None}))
    except reader.NoRowsError:
        return None


def _find(table: Table, meaning: str) -> str | None:
    named = [name for name in table.names if re.fullmatch(_NAMES[meaning], loose(name).replace("-", ""))]
    return next((name for name in named if loose(name) == loose(meaning)), named[0] if named else None)


def _needed(table: Table, meaning: str) -> str:
    if name := _find(table, meaning):
        return name
    raise InputError(f"{table.source} needs a column named {meaning!r}. It has: {', '.join(table.names[:20])}.")


def _attached(comments: pd.DataFrame, manifest: Table, files: list[str], contract: Contract) -> list[str]:
    """Each clip's comments as JSON: the second, the text, the user and whom they answer."""
    table = Table(comments)
    clips = _clip_of_each(table, manifest, files)
    texts = (table[name].values.cast("large_string").fill_null("").to_pylist() for name in [_needed(table, "text")])
    people = (
        read_codes(table[name]).to_numpy(object, na_value="") if (name := _find(table, key)) else [""] * len(clips)
        for key in ("user", "reply_to")
    )
    found: dict[int, list[list[Any]]] = {}
    for clip, *comment in zip(
        clips.tolist(), _seconds(table, manifest, clips, contract).tolist(), *texts, *people, strict=True
    ):
        found.setdefault(clip, []).append(comment)
    first = {file: row for row, file in reversed(list(enumerate(files)))}
    return [json.dumps(found[first[file]], ensure_ascii=False) if first[file] in found else "" for file in files]


def _clip_of_each(comments: Table, manifest: Table, files: list[str]) -> np.ndarray:
    """The manifest's row, or -1. A comment names its clip's file, with or without its folder and ending, or its id."""
    if ids := [name for name in comments.names if name in manifest and re.fullmatch("(video|clip)id", loose(name))]:
        key, rows = ids[0], {name: row for row, name in enumerate(read_codes(manifest[ids[0]]))}
    else:
        key, rows = (
            next((name for name in comments.names if loose(name) == "videoid"), None) or _needed(comments, "file"),
            {},
        )
        for spellings in ([Path(file).stem for file in files], [Path(file).name for file in files], files):
            owners = pd.Series(files).groupby(np.array(spellings))
            rows |= {name: int(own.index[0]) for name, own in owners if own.nunique() == 1}
    clips = np.array([rows.get(name, -1) for name in read_codes(comments[key])])
    if (clips < 0).all():
        raise comments[key].fault(clips < 0, f"is no clip of {manifest.source}, and nor is any other. Use its names.")
    return clips


def _seconds(comments: Table, manifest: Table, clips: np.ndarray, contract: Contract) -> np.ndarray:
    """Into the clip: a number, minutes and seconds as in 1:05, or a time that is counted from publication."""
    column, remedy = comments[_needed(comments, "second")], "Give the seconds into the clip."
    clock = (
        column.values.to_pandas().str.extract(r"^(?:(\d+):)?(\d+):(\d\d(?:\.\d+)?)$").astype(float)
        if column.is_text
        else None
    )
    if clock is not None and clock[2].notna().all():
        return clock.fillna(0).to_numpy() @ [3_600, 60, 1]
    seconds = _moments(column, contract, remedy)
    if kinds.time_kind(column) == "date" or (seconds > _UNIX_TIME).any():
        published = manifest[_needed(manifest, "published")]
        since = _moments(published, contract, "Fix it.")[clips]
        if kinds.time_kind(published) != "date" and (since < _UNIX_TIME).all():
            raise published.fault(np.ones(len(manifest.frame), bool), "is no date or Unix time, as comments have.")
        seconds = seconds - since
    if (unknown := np.isnan(seconds) & (clips >= 0)).any():
        raise column.fault(unknown, f"gives the comment no time. {remedy}")
    return seconds


def _moments(column: Column, contract: Contract, remedy: str) -> np.ndarray:
    """In seconds, though a Unix time may be written in milliseconds."""
    if kinds.time_kind(column) == "date":
        return read_dates(column, contract.day_first, remedy=remedy)
    numbers = read_numbers(column, contract.decimal, remedy=remedy)
    return np.where(numbers > 1_000 * _UNIX_TIME, numbers / 1_000, numbers)
