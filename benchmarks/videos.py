"""The video detector, on generated clips: `python -m benchmarks.videos DATA_FOLDER`. Two encoders are downloaded."""

import os
import sys
import time
from pathlib import Path

import pandas as pd

from benchmarks.parts import run_parts
from benchmarks.processes import measure
from shared.model import Model
from shared.progress import Progress
from shared.study.files import load_study
from simulations.generators import videos
from simulations.simulate import simulate
from simulations.studies import find_study
from simulations.sweeps.sweep import sweep

_PRETRAINED = {
    "image-encoder": "timm/resnet18.a1_in1k",
    "text-encoder": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}


def quality(folder: Path, scratch: Path) -> None:
    sweep(load_study(find_study("video-fusion"), {"seeds": 1}), scratch, progress=Progress())
    shown = [
        "roc_auc",
        "first_30_roc_auc",
        "f1",
        "first_30_f1",
        "first_30_false_positive_rate",
        "whole_false_positive_rate",
    ]
    results = pd.read_csv(scratch / "results.csv").groupby("variant", sort=False).mean(numeric_only=True)
    print(
        results[shown].round(3).to_string(),
        results.loc["full"].filter(regex="(no|noisy)_.*auc|calibration|test_").round(3),
        sep="\n",
    )


def speed(folder: Path, scratch: Path) -> None:
    """With the pretrained encoders loaded, and an empty cache."""
    videos.write(scratch / "training", rows=40, banks=2, seed=1)
    study = load_study(
        None, _PRETRAINED | {"detector": "video-fusion", "data": scratch / "training", "rounds": 1, "baselines": "none"}
    )
    model = Model.load(simulate(study, scratch / "run", progress=Progress()).out)
    for path in (folder / "open_clip_bigbuckbunny.mp4", scratch / "training"):
        os.environ["FEDFRAUD_CACHE"], started = str(scratch / f"cache-{path.name}"), time.perf_counter()
        seconds = model.score(path)["seconds"].sum()
        print(f"{path.name}: {seconds} seconds of video in {time.perf_counter() - started:.2f} s", flush=True)


def memory(folder: Path, scratch: Path) -> None:
    """Each copy of a clip has a name of its own, and so is decoded."""
    manifest = videos.write(scratch / "clips", rows=40, banks=2, seed=1)
    study = load_study(None, {"detector": "video-fusion", "data": scratch / "clips", "rounds": 1, "baselines": "none"})
    run = simulate(study, scratch / "run", progress=Progress()).out
    for copies in (2, 20):
        (many := scratch / f"many-{copies}").mkdir()
        names = [f"{number}.mp4" for number in range(copies * len(manifest))]
        for name, file in zip(names, manifest["file"].tolist() * copies, strict=True):
            (many / name).hardlink_to(scratch / "clips" / file)
        pd.DataFrame({"file": names}).to_csv(many / "manifest.csv", index=False)
        command = [sys.executable, "-m", "fedfraud", "score", run, many, "--out", scratch / f"{copies}.csv"]
        done = measure(command, env=os.environ | {"FEDFRAUD_CACHE": str(scratch / "cache")})
        print(f"{len(names)} clips: {done.seconds:.0f} s, {done.megabytes:.0f} MB", flush=True)


if __name__ == "__main__":
    run_parts(__doc__, quality, speed, memory)
