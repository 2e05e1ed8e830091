import json
import shutil
import sys
from fractions import Fraction

import av
import numpy as np
import pandas as pd
import pytest
import torch

import fedfraud
from shared.detectors.video_fusion.conditions import augmented
from shared.detectors.video_fusion.layers import rotated
from shared.detectors.video_fusion.network import VideoNetwork
from shared.detectors.video_fusion.settings import Settings
from shared.features.video.comments import graph_features, timeline
from shared.features.video.decoding import clip_features
from shared.features.video.sound import BANDS, sound_features
from shared.progress import Progress
from shared.study.contract import Contract
from shared.study.files import load_study
from shared.tables.videos import read_blocks
from simulations.consortium import build_consortium
from simulations.simulate import simulate
from simulations.trial import federate

SIZES = {"frames": 5, "sound": 4, "comments": 3, "graph": 2}
QUICK = {"detector": "video-fusion", "rounds": 3, "baselines": "none", "workers": 1, "min-rows": 0, "max-seconds": 30}


@pytest.fixture(scope="module")
def run(clips, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDFRAUD_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))
        study = load_study(None, QUICK | {"data": clips, "streams": "frames,sound,comments,graph"})
        return simulate(study, tmp_path_factory.mktemp("video") / "run", progress=Progress()).out


def random_batch(seconds):
    batch = {"seconds": torch.tensor(seconds, dtype=torch.float32)}
    for name, size in SIZES.items():
        steps = max(seconds) * (1 + (name != "frames"))
        batch |= {
            name: torch.randn(len(seconds), steps, size),
            f"{name} present": (torch.rand(len(seconds), steps) < 0.6).float(),
        }
    return batch


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"model_size": 256, "layers": 4, "heads": 8},
        {"alignment": "none", "fusion": "gate", "temporal": "separate"},
        {"fusion": "early", "temporal": "lstm"},
        {"fusion": "early", "temporal": "mean", "evolution": False},
    ],
)
@torch.no_grad()
def test_a_seconds_risk_is_the_same_whatever_follows_it_or_shares_its_batch(settings):
    torch.manual_seed(0)
    network, batch = VideoNetwork(Settings(**settings), SIZES).eval(), random_batch([9, 40, 17])
    together = network(batch).logits[2]
    for cut in (1, 6, 17):
        alone = {
            name: each[2:, : cut * (1 + ("frames" not in name))] for name, each in batch.items() if name != "seconds"
        }
        torch.testing.assert_close(
            network(alone | {"seconds": torch.tensor([float(cut)])}).logits[0], together[:cut], atol=1e-5, rtol=0
        )
    assert together.std() > 0.01


def test_rotary_products_depend_only_on_the_distance():
    products = rotated(torch.randn(8).expand(6, 8)) @ rotated(torch.randn(8).expand(6, 8)).T
    torch.testing.assert_close(products[1:, 1:], products[:-1, :-1])
    assert products[0].std() > 0.01


def test_augmentation_moves_all_modalities_in_step():
    torch.manual_seed(0)
    batch = {"seconds": torch.full((8,), 30.0), "frames present": torch.ones(8, 30), "sound present": torch.ones(8, 60)}
    batch |= {
        "frames": 100.0 * torch.arange(30).expand(8, 30)[..., None],
        "sound": 100.0 * (torch.arange(60) // 2).expand(8, 60)[..., None],
    }
    moved = augmented(batch, ["frames", "sound"])
    assert torch.equal((moved["frames"] / 100).round(), (moved["sound"][:, ::2] / 100).round())
    assert torch.equal(moved["frames present"], moved["sound present"][:, 1::2])
    assert (moved["frames"] - batch["frames"]).abs().max() > 90 and moved["frames present"].min() == 0


def test_sound_finds_its_band_ignores_its_level_and_marks_silence():
    tone = np.sin(2 * np.pi * 1_000 * np.arange(16_000) / 16_000).astype(np.float32)
    tone += 0.05 * np.random.default_rng(0).standard_normal(16_000, np.float32)
    features = sound_features(np.concatenate([tone / 2, 0 * tone, tone / 4]), 6)
    assert np.isnan(features).all(axis=1).tolist() == [False, False, True, True, False, False]
    assert features[0, :BANDS].argmax() == 11  # 1,000 Hz is 1,000 of 2,840 mels
    np.testing.assert_allclose(features[4, :BANDS], features[0, :BANDS], atol=1e-3)
    np.testing.assert_array_equal(sound_features(tone / 2, 2), features[:2])


def test_comments_are_cleaned_and_the_graph_follows_them():
    said = [[3, "JOIN now!!!!! https://x.example/a", "a", ""], [4, "join now", "a", ""], [4.6, "join now", "b", "a"]]
    said += [[1, "www.example.org", "c", ""], [2, "🔥🔥", "c", ""], [5, "yes", "a", "b"], [9, "too late", "c", ""]]
    comments = timeline("<b>Tips</b>", json.dumps(said), 6)
    assert [(each.second, each.text) for each in comments] == [
        (0, "tips"),
        (3, "join now!!!"),
        (4.6, "join now"),
        (5, "yes"),
    ]
    assert graph_features(comments, 12)[10] == pytest.approx([2 / 3, 2 / 3, 2 / 3, *np.log1p([2, 2, 1])])


def test_a_folder_is_read_by_other_names_and_with_other_times(tmp_path):
    (tmp_path / "Videos.csv").write_text(
        "Path;Caption;Publication time\nclips/a.mp4;Hi;2025-01-01 10:00:00\nb.mp4;;2025-01-02 10:00:00\n"
    )
    for times in (("5", "65"), ("0:05", "1:05"), ("2025-01-01 10:00:05", "2025-01-01 10:01:05")):
        (tmp_path / "all comments.csv").write_text("video,time,comment\na,{},one\na.mp4,{},two\n".format(*times))
        [table] = read_blocks(tmp_path, Contract(), rows=None)
        assert [each[:2] for each in json.loads(table.comments[0])] == [[5, "one"], [65, "two"]] and table.comments[
            1
        ] == ""
    (tmp_path / "all comments.csv").write_text("video,time,comment\nz,1,one\n")
    with pytest.raises(fedfraud.InputError, match="'z' is no clip of Videos"):
        next(read_blocks(tmp_path, Contract(), rows=None))


def write_clip(path, times, size=(64, 48), layout=None):
    """Each frame is as bright as 40 times its second."""
    with av.open(path, "w") as file:
        video = file.add_stream("libx264", width=size[0], height=size[1], options={"bf": "0"})
        video.codec_context.time_base = Fraction(1, 1_000)
        audio = layout and file.add_stream("aac", 48_000, layout=layout)
        for time in times:
            frame = av.VideoFrame.from_ndarray(np.full((size[1], size[0], 3), 40 * int(time), np.uint8), "rgb24")
            frame.pts, frame.time_base = round(1_000 * time), Fraction(1, 1_000)
            file.mux(video.encode(frame))
        file.mux(video.encode())
        if audio:
            samples = av.AudioFrame.from_ndarray(
                np.tile(0.2 * np.sin(np.arange(96_000, dtype=np.float32) / 9), (6, 1)), "fltp", layout
            )
            samples.sample_rate, samples.pts = 48_000, 0
            file.mux(audio.encode(samples) + audio.encode())


def test_odd_clips_are_scored_and_a_corrupt_one_is_named(run, clips, command, tmp_path, caplog):
    write_clip(tmp_path / "silent.mp4", np.arange(0, 3, 0.25))
    write_clip(tmp_path / "portrait.mp4", np.arange(0, 2, 0.25), (48, 96))
    write_clip(tmp_path / "uneven.mp4", [0, 0.1, 0.2, 0.3, 1.7, 4.2, 4.3])
    write_clip(tmp_path / "surround.mp4", np.arange(0, 2, 0.25), layout="5.1")
    (tmp_path / "corrupt.mp4").write_bytes((clips / "clips" / "00000.mp4").read_bytes()[:3_000])
    (tmp_path / "playlist.mp4").write_text("ffconcat version 1.0\nfile silent.mp4\n")
    names = ["silent", "corrupt", "portrait", "uneven", "surround", "gone", "playlist"]
    pd.DataFrame({"file": [f"{name}.mp4" for name in names]}).to_csv(tmp_path / "manifest.csv", index=False)
    assert command(f"score {run} {tmp_path} --out out/scores.csv --explain")[0] == 0
    scores = pd.read_csv("out/scores.csv")
    assert (
        scores.seconds.tolist() == [3, 0, 2, 5, 2, 0, 0]
        and scores.score.notna().tolist() == (scores.seconds > 0).tolist()
    )
    assert "corrupt.mp4 is damaged" in caplog.text and "gone.mp4 is missing" in caplog.text

    (frames, _), (_, sound) = clip_features(
        [str(tmp_path / "uneven.mp4"), str(tmp_path / "surround.mp4")], "built-in", 30
    )
    assert (
        np.isnan(frames[:, 0]).tolist() == [False, False, True, True, False]
        and frames[0, 0] < frames[1, 0] < frames[4, 0]
    )
    assert np.isfinite(sound).all()


def test_a_prefix_scores_as_the_curve_says_and_the_alert_comes_at_its_second(run, clips, monkeypatch):
    model = fedfraud.load(run)
    monkeypatch.setattr(av, "open", None)  # training has cached every clip
    whole, start = model.score(clips, explain=True), model.score(clips, until=5)
    curves = [np.array(curve.split(), float) for curve in whole.risk_by_second]
    np.testing.assert_allclose([curve[:5].max() for curve in curves], start.score, rtol=1e-3)
    assert list(map(len, curves)) == whole.seconds.tolist()
    assert model.score(clips, until=0.3).seconds.tolist() == np.ceil(0.3 * whole.seconds - 1e-6).tolist()
    assert whole.first_alert_second.notna().tolist() == whole.alert.tolist() and whole.alert.any()
    for row in np.flatnonzero(whole.first_alert_second > 1)[:2]:
        second = whole.first_alert_second.iloc[row]
        assert [model.score(clips, until=each).alert.iloc[row] for each in (second - 1, second)] == [False, True]
    weights = sum(np.array(whole[f"{name}_weight_by_second"].iloc[0].split(), float) for name in SIZES)
    np.testing.assert_allclose(weights, 1, atol=1e-3)


def test_a_held_out_platform_only_tests_and_a_corrupt_clip_does_not_stop_training(clips, tmp_path):
    shutil.copytree(clips, tmp_path / "clips")
    (tmp_path / "clips" / "clips" / "00000.mp4").write_bytes(b"no video")
    study = load_study(None, QUICK | {"data": tmp_path / "clips", "held-out": "platform-1", "rounds": 1})
    metrics = federate(build_consortium(study, Progress()), Progress()).metrics
    assert [(bank["rows"] > 0, bank["test_rows"]) for bank in metrics["banks"]] == [(False, 15), (True, 0), (True, 0)]
    assert {"first_30_false_positive_rate", "no_sound_roc_auc", "noisy_frames_f1"} <= metrics["federated"].keys()


def test_without_the_extra_the_message_says_how_to_install_it(run, monkeypatch, tmp_path):
    (tmp_path / "new.mp4").write_bytes(b"new")
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(fedfraud.InputError, match=r'pip install ".\[video\]"'):
        fedfraud.load(run).score(tmp_path / "new.mp4")


@pytest.mark.parametrize("published", ["1700000000", "1700000000000", "2023-11-14 22:13:20"])
@pytest.mark.parametrize("posted", ["1700000003", "1700000003000"])
def test_one_clips_comment_with_a_unix_time(tmp_path, published, posted):
    (tmp_path / "manifest.csv").write_text(f"file,published\na.mp4,{published}\n")
    (tmp_path / "comments.csv").write_text(f"file,timestamp,text\na.mp4,{posted},one\n")
    [table] = read_blocks(tmp_path, Contract(), rows=None)
    assert json.loads(table.comments[0])[0][:2] == [3, "one"]
