"""The video detector, as the one training loop sees it."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from shared.detectors import interface
from shared.detectors.explanation import Attribution, Explanation
from shared.detectors.interface import UNREADABLE, Batch, Objective, Stage, as_batch, chunks
from shared.detectors.sampling import Batches
from shared.detectors.video_fusion.conditions import Conditions, augmented, prefix, with_dropped_streams
from shared.detectors.video_fusion.network import Course, VideoNetwork
from shared.detectors.video_fusion.settings import STREAMS, Settings
from shared.detectors.weights import one_thread
from shared.errors import InputError
from shared.features.pretrained import resized
from shared.features.scaling import scaling_surveys, standardised, zero_filled
from shared.features.video.comments import GRAPH_SIZE, comment_features, graph_features, timeline
from shared.features.video.decoding import clip_features
from shared.features.video.sound import SOUND_SIZE
from shared.study.settings import Study
from shared.sums.release import Arrays
from shared.sums.scores import FINE_BINS, risk_bins
from shared.tables.videos import COMMENTS, TITLE

if TYPE_CHECKING:
    from shared.model import Model


class Detector(interface.Detector):
    explains_every_row = True
    block_rows = 32
    chunk_rows = 32

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        assert isinstance(study.detector, Settings)
        if len(study.data.files) != 1 or not {TITLE, COMMENTS} <= set(study.data.text):
            raise InputError(f'For video-fusion, [data] needs files = ["file"] and text = ["{TITLE}", "{COMMENTS}"].')
        if study.training.synthesises:
            raise InputError("Clips cannot be synthesised. Use --set balance=weights.")
        self.settings, self._batches = study.detector, Batches(study.training)
        sizes = (study.features.image_size, SOUND_SIZE, study.features.text_size + 1, GRAPH_SIZE)
        self._sizes = {name: size for name, size in zip(STREAMS, sizes, strict=True) if name in self.settings.streams}
        ends = np.cumsum([0, *self._sizes.values()])
        self._places = {name: slice(*pair) for name, *pair in zip(self._sizes, ends, ends[1:], strict=False)}
        self.surveys, self.closing = scaling_surveys(int(ends[-1]), self._half_seconds), Conditions(list(self._sizes))

    @property
    def sample_settings(self) -> object:
        return self.settings.streams, self.settings.max_seconds

    @property
    def watched(self) -> list[str]:
        return []

    def own(self, table: pd.DataFrame, wanted: np.ndarray) -> Arrays:
        rows, most, features = table.iloc[wanted], self.settings.max_seconds, self.study.features
        clips = clip_features(rows[self.study.data.files[0]].tolist(), features.image_encoder, most)
        seconds = np.array([len(frames) for frames, _ in clips], np.float32)
        talk = [timeline(*each) for each in zip(rows[TITLE], rows[COMMENTS], seconds.astype(int), strict=True)]
        samples = {
            name: np.full((len(rows), most * (1 + (name != "frames")), size), np.nan, np.float32)
            for name, size in self._sizes.items()
        }
        for index, (frames, sound) in enumerate(clips):
            if len(frames):
                made = {"frames": resized(frames, features.image_size), "sound": sound}
                for name in made.keys() & samples.keys():
                    samples[name][index, : len(made[name])] = made[name]
            if "graph" in samples:
                samples["graph"][index] = graph_features(talk[index], 2 * most)
        if "comments" in samples:
            samples["comments"] = comment_features(talk, 2 * most, features)
        return samples | {"seconds": seconds, UNREADABLE: seconds == 0}

    def _half_seconds(self, samples: Arrays) -> np.ndarray:
        clips, halves = np.nonzero(np.arange(2 * self.settings.max_seconds) < 2 * samples["seconds"][:, None])
        return np.hstack([samples[name][clips, halves // (2 if name == "frames" else 1)] for name in self._sizes])

    def cut(self, samples: Arrays, until: float) -> Arrays:
        return samples | {"seconds": prefix(torch.from_numpy(samples["seconds"]), until).numpy()}

    def encode(self, samples: Arrays, facts: Arrays, *, training: bool = False) -> Arrays:
        inputs, longest = {"seconds": samples["seconds"]}, int(samples["seconds"].max(initial=1))
        for name, place in self._places.items():
            values = standardised(
                torch.from_numpy(samples[name][:, : longest * (1 + (name != "frames"))]), facts, place
            )
            inputs |= {name: zero_filled(values).numpy(), f"{name} present": (~values[..., 0].isnan()).float().numpy()}
        return inputs | ({"weight": self._batches.weights(samples["label"], facts)} if training else {})

    def flat(self, inputs: Arrays) -> np.ndarray:
        """Each modality's mean over the clip."""
        present = {name: inputs[f"{name} present"].sum(axis=1, keepdims=True) for name in self._sizes}
        return np.hstack([inputs[name].sum(axis=1) / np.maximum(count, 1) for name, count in present.items()])

    def network(self) -> VideoNetwork:
        return VideoNetwork(self.settings, self._sizes)

    def stages(self) -> Sequence[Stage]:
        return [Stage("video-fusion", [Objective(self.loss)], self._batches.draw)]

    def loss(self, network: VideoNetwork, batch: Batch) -> Tensor:
        settings, streams = self.settings, list(self._sizes)
        batch = with_dropped_streams(
            augmented(batch, streams) if settings.augment else batch, streams, settings.stream_dropout
        )
        logits, inside, _, gate = network(batch)
        labels, last = batch["label"][:, None].expand_as(logits), batch["seconds"].long()[:, None] - 1
        each = functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
        falls = (-logits.sigmoid().diff(dim=1)).relu() * inside[:, 1:]
        early = (each * inside).sum(dim=1) / batch["seconds"]
        losses = each.gather(1, last)[:, 0] + settings.early_weight * early + settings.falling_weight * falls.sum(dim=1)
        loss = (losses * batch["weight"]).mean()
        if gate is None:
            return loss
        share = gate[inside].float().mean().clamp(1e-4, 1 - 1e-4)
        return loss + settings.gate_weight * (share * share.log() + (1 - share) * (-share).log1p())

    def risk(self, network: VideoNetwork, batch: Batch, facts: Arrays) -> Tensor:
        return network(batch).peak() if len(batch["seconds"]) else batch["seconds"]

    def outputs(self, network: VideoNetwork, batch: Batch, model: "Model") -> dict[str, Tensor]:
        if not len(batch["seconds"]):
            return dict.fromkeys(("risk", "first_alert_second", "seconds"), batch["seconds"])
        course = network(batch)
        passed = torch.from_numpy(risk_bins(course.logits.numpy(), FINE_BINS) >= model.calibration.cut) & course.inside
        first = torch.where(passed.any(dim=1), 1 + passed.float().argmax(dim=1), torch.nan)
        return {"risk": course.peak(), "first_alert_second": first, "seconds": batch["seconds"].int()}

    @one_thread()
    @torch.no_grad()
    def explain(self, model: "Model", samples: Arrays) -> Explanation:
        """A modality is a reason by how far the risk would fall without it."""
        network, inputs, streams = model.network, as_batch(self.encode(samples, model.facts)), list(self._sizes)
        risk = partial(self.risks, network, facts=model.facts)
        falls = np.column_stack(
            [risk(inputs) - risk(inputs | {f"{name} present": 0 * inputs[f"{name} present"]}) for name in streams]
        )
        longest, curves = int(samples["seconds"].max(initial=1)), dict[str, list[Tensor]]()
        for batch in chunks(inputs, self.chunk_rows) if len(falls) else ():
            course: Course = network(batch)
            found = {"risk_by_second": model.calibrated(course.logits)}
            found |= {
                f"{name}_weight_by_second": course.weights[..., index]
                for index, name in enumerate(streams)
                if course.weights is not None
            }
            for name, curve in found.items():
                curve = functional.pad(
                    curve.masked_fill(~course.inside, torch.nan), (0, longest - curve.shape[1]), value=torch.nan
                )
                curves.setdefault(name, []).append(curve)
        return Explanation(
            Attribution(streams, falls),
            curves={name: torch.cat(parts).numpy() for name, parts in curves.items()},
            step="Second",
        )
