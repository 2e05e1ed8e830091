"""Short clips with sound and comments, as real MP4 files, for several platforms.

A scam builds up in stages: a hook, a promise of profit, and a push to make contact. Its pictures, its voice and its
comments each follow that script, nearly always. An honest promotion follows the very same script in one or two of
them, so no single modality tells the two apart.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from shared.features.pretrained import optional
from shared.seeds import stream

ROWS = 400
_WIDTH, _HEIGHT, _FRAME_RATE, _SAMPLE_RATE = 72, 128, 4, 16_000
_KINDS = {"scam": 0.25, "promotion": 0.45, "ordinary": 0.3}
_TITLES = (
    "My morning routine",
    "Three tips for saving",
    "What I learned this year",
    "You need to see this",
    "New course",
)
_COMMENTS = (
    ("nice video", "love the background", "what camera is that", "so funny", "first", "good advice, thanks", "好看"),
    ("I doubled my money", "the returns are amazing", "paid out within a week", "guaranteed profit, wow", "收益很高"),
    ("how do I join", "send me the link", "message me for the group", "only a few places left", "加我私聊"),
)


def write(folder: Path, *, rows: int = ROWS, banks: int = 5, seed: int = 0) -> pd.DataFrame:
    """The clips, `comments.csv` and, last of all, `manifest.csv`, which is returned."""
    (folder / "clips").mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        entries, comments = zip(*pool.map(partial(_clip, folder, banks, seed), range(rows)), strict=True)
    pd.DataFrame([each for own in comments for each in own]).to_csv(folder / "comments.csv", index=False)
    manifest = pd.DataFrame(entries).sort_values("published")
    manifest.to_csv(folder / "manifest.csv", index=False)
    return manifest


def _clip(folder: Path, platforms: int, seed: int, number: int) -> tuple[dict, list[dict]]:
    rng, platform, file = stream(seed, "video", number), number % platforms, f"clips/{number:05}.mp4"
    kind, seconds = rng.choice(list(_KINDS), p=list(_KINDS.values())), int(rng.integers(10, 25))
    script = np.digitize(np.arange(seconds) / seconds, [rng.uniform(0.1, 0.4), rng.uniform(0.5, 0.8)])
    scripted = {"scam": rng.random(3) < 0.93, "promotion": rng.permutation(3) < rng.integers(1, 3)}.get(
        kind, [False] * 3
    )
    pictures, voice, talk = (script * follows for follows in scripted)
    look = stream(seed, "platform", platform).uniform(-1, 1, 4)  # a tint, and a level of hiss
    sound = None if rng.random() < 0.03 else _sound(rng, voice, hiss=0.015 + 0.01 * look[3])
    _encode(folder / file, _frames(rng, pictures, tint=20 * look[:3]), sound)
    entry = {
        "file": file,
        "label": int(kind == "scam"),
        "platform": f"platform-{platform + 1}",
        "published": np.datetime64("2025-01-01T00:00") + rng.integers(210 * 24 * 60),
        "title": rng.choice(_TITLES),
    }
    return entry, [] if rng.random() < 0.05 else [{"file": file} | each for each in _comments(rng, talk)]


def _frames(rng: np.random.Generator, stages: np.ndarray, tint: np.ndarray) -> np.ndarray:
    """A presenter, joined by a rising chart and then by a code to scan. Other clips show a product now and then."""
    y, x = np.ogrid[:_HEIGHT, :_WIDTH]
    frames = np.empty((len(stages) * _FRAME_RATE, _HEIGHT, _WIDTH, 3), np.float32)
    frames[:] = rng.uniform(60, 190, 3) + tint
    skin, product, code = (
        rng.uniform(110, 230) * np.array([1, 0.8, 0.7]),
        rng.uniform(0, 255, 3),
        rng.random((10, 10)) < 0.5,
    )
    shown, top, left = rng.random(len(stages) // 3 + 1) < 0.4, rng.integers(62, 72), rng.integers(4, 28)
    for index, frame in enumerate(frames):
        stage, panel = stages[index // _FRAME_RATE], frame[top : top + 30, left : left + 40]
        frame[(x - 36 - 4 * np.sin(index / 3)) ** 2 + (y - 42) ** 2 < 200] = skin
        if stage == 1:
            panel[:] = 235
            panel[29 - y[:30] < 4 + 0.6 * x[:, :40] * (x[:, :40] % 8 < 6)] = (30, 170, 60)
        elif stage == 2:
            panel[:, :30] = 255 * np.kron(code, np.ones((3, 3)))[..., None]
        elif shown[index // (3 * _FRAME_RATE)]:
            panel[:] = product
    return (frames + rng.normal(0, 4, frames.shape[1:])).clip(0, 255).astype(np.uint8)


def _sound(rng: np.random.Generator, stages: np.ndarray, hiss: float) -> np.ndarray:
    """A voice-like tone that grows higher, quicker and less broken by pauses."""
    stage = np.repeat(stages, _SAMPLE_RATE)
    pitch, pace = rng.uniform(110, 220) * (1 + 0.25 * stage), rng.uniform(2.5, 4) * (1 + 0.5 * stage)
    phase, beat = (2 * np.pi * each.cumsum() / _SAMPLE_RATE for each in (pitch, pace))
    speaking = np.repeat(rng.random(2 * len(stages)), _SAMPLE_RATE // 2) > 0.3 - 0.12 * stage
    voice = (np.sin(phase) + (0.3 + 0.25 * stage) * np.sin(3 * phase)) * np.sin(beat / 2) ** 2 * speaking
    return (rng.uniform(0.1, 0.3) * voice + rng.normal(0, hiss, len(stage))).astype(np.float32)


def _comments(rng: np.random.Generator, stages: np.ndarray) -> list[dict]:
    """The script's comments come from a few accounts that answer each other."""
    comments: list[dict] = []
    for second, stage in enumerate(stages):
        for _ in range(rng.poisson(0.5 + 0.25 * stage)):
            shill = stage > 0 and rng.random() < 0.65
            said = stage if shill else rng.choice(3, p=[0.94, 0.03, 0.03])
            answers = comments and rng.random() < (0.5 if shill else 0.1)
            comments.append(
                {
                    "second": round(second + 0.99 * rng.random(), 2),
                    "user": f"user-{rng.integers(4) if shill else rng.integers(4, 5_000)}",
                    "reply_to": comments[-1]["user"] if answers else "",
                    "text": rng.choice(_COMMENTS[said]) + rng.choice(["", "!", " :)", " https://example.org/a"]),
                }
            )
    return comments


def _encode(path: Path, frames: np.ndarray, sound: np.ndarray | None) -> None:
    av = optional("av", "video")
    with av.open(path, "w") as file:
        pictures = file.add_stream(
            "libx264", _FRAME_RATE, {"preset": "ultrafast", "threads": "1"}, width=_WIDTH, height=_HEIGHT
        )
        voice = None if sound is None else file.add_stream("aac", _SAMPLE_RATE, {"aac_coder": "fast"}, layout="mono")
        for frame in frames:
            file.mux(pictures.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        file.mux(pictures.encode())
        if voice and sound is not None:
            samples = av.AudioFrame.from_ndarray(sound[None], "fltp", "mono")
            samples.sample_rate, samples.pts = _SAMPLE_RATE, 0
            file.mux(voice.encode(samples) + voice.encode())
