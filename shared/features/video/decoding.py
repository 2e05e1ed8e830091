"""From a video file to a vector for each second's frame, and features of its sound. They are made once, and cached."""

import logging
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from shared.features.images import file_key, image_side, image_vectors
from shared.features.pretrained import cached, optional, version_of
from shared.features.video.sound import SAMPLE_RATE, SOUND_SIZE, sound_features

MAX_PIXELS = 8_192 * 4_320
# Not playlists, which could name other files or addresses.
_OPENING = {"format_whitelist": "mov,mp4,matroska,webm,avi,flv,mpegts,mpeg,ogg,asf,gif", "protocol_whitelist": "file"}

log = logging.getLogger("fedfraud")


def clip_features(paths: Sequence[str], encoder: str, most_seconds: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each clip, its frames (seconds, any) and its sound (2 x seconds, `SOUND_SIZE`). NaN is absent.

    A file that cannot be read is named in the log, and has no seconds.
    """
    found = [path for path in paths if Path(path).is_file()]

    def compute(part: list[str]) -> list[np.ndarray]:
        image_vectors(np.zeros((1, image_side(encoder), image_side(encoder), 3), np.uint8), encoder)  # loads it once
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return list(
                pool.map(partial(_features, encoder=encoder, most_seconds=most_seconds, alone=len(part) == 1), part)
            )

    made = dict(
        zip(
            found,
            cached(f"clip {most_seconds} {version_of(encoder)}", found, list(map(file_key, found)), compute),
            strict=True,
        )
    )
    clips = [made.get(path, np.zeros((0, 2 * SOUND_SIZE), np.float32)) for path in paths]
    for path, clip in zip(paths, clips, strict=True):
        if not len(clip):
            log.warning(
                "%s is %s, and is left out.",
                path or "A row's file",
                "damaged or no video" if path in made else "missing",
            )
    return [(clip[:, 2 * SOUND_SIZE :], clip[:, : 2 * SOUND_SIZE].reshape(-1, SOUND_SIZE)) for clip in clips]


def _features(path: str, *, encoder: str, most_seconds: int, alone: bool) -> np.ndarray:
    av = optional("av", "video")
    try:
        pictures, samples, seconds = _decoded(av, path, image_side(encoder), most_seconds, alone=alone)
    except (av.FFmpegError, ValueError, IndexError):
        pictures = {}
    if not pictures:
        return np.zeros((0, 2 * SOUND_SIZE), np.float32)
    vectors = image_vectors(np.stack(list(pictures.values())), encoder)
    frames = np.full((seconds, vectors.shape[1]), np.nan, np.float32)
    frames[list(pictures)] = vectors
    return np.hstack([sound_features(samples, 2 * seconds).reshape(seconds, -1), frames])


def _decoded(
    av: Any, path: str, side: int, most_seconds: int, *, alone: bool
) -> tuple[dict[int, np.ndarray], np.ndarray, int]:
    """The first frame of each second that has one, by its timestamp, and the sound as one channel."""
    with av.open(f"file:{path}", options=_OPENING) as file:
        video, start = file.streams.video[0], (file.start_time or 0) / av.time_base
        if (codec := video.codec_context).width * codec.height > MAX_PIXELS:
            raise ValueError
        codec.thread_type, codec.thread_count = "AUTO", 0 if alone else 1
        codec.skip_frame = "NONREF"  # no other frame needs these, and one a second is enough
        resampler, streams = av.AudioResampler("flt", "mono", SAMPLE_RATE), [video, *file.streams.audio[:1]]
        pictures: dict[int, np.ndarray] = {}
        pieces, end, finished = [np.zeros(0, np.float32)], 0.0, set()
        for packet in file.demux(streams):
            for frame in () if packet.stream.index in finished else packet.decode():
                time = max(0.0, (frame.time or 0) - start)
                if time >= most_seconds:
                    finished.add(packet.stream.index)
                elif packet.stream.type == "video":
                    end = max(end, time)
                    if int(time) not in pictures:
                        pictures[int(time)] = _square(frame, side)
                else:
                    pieces += [np.zeros(round(time * SAMPLE_RATE), np.float32)] * (
                        len(pieces) == 1
                    )  # sound may start late
                    pieces += [each.to_ndarray()[0] for each in resampler.resample(frame)]
            if len(finished) == len(streams):
                break
    if finished:
        log.warning("%s is longer than max-seconds. Only its first %d seconds are judged.", path, most_seconds)
    samples = np.nan_to_num(np.concatenate(pieces)).clip(-4, 4)
    return pictures, samples, min(most_seconds, max(math.floor(end) + 1, round(len(samples) / SAMPLE_RATE)))


def _square(frame: Any, side: int) -> np.ndarray:
    """Upright, with its shorter side scaled to `side`, and cut to its middle."""
    scale = side / min(frame.width, frame.height)
    width, height = (min(max(side, round(scale * each)), 8 * side) for each in (frame.width, frame.height))
    picture = frame.to_ndarray(width=width, height=height, format="rgb24", interpolation="AREA")
    top, left = (height - side) // 2, (width - side) // 2
    return np.rot90(picture[top : top + side, left : left + side], round(frame.rotation / 90)).copy()
