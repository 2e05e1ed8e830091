"""Align, encode, fuse and follow the modalities, to a risk for every second."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from shared.detectors.interface import Batch
from shared.detectors.video_fusion.layers import (
    Alignment,
    CrossModal,
    Evolution,
    Recurrent,
    RunningMean,
    TransformerLayer,
)
from shared.detectors.video_fusion.settings import Settings


class Course(NamedTuple):
    """Each has shape (clips, seconds), up to the longest clip's end."""

    logits: Tensor
    inside: Tensor
    """Whether the second is part of the clip."""
    weights: Tensor | None
    """With the modalities on a third axis."""
    gate: Tensor | None

    def peak(self) -> Tensor:
        """A clip's risk is the highest that it has reached."""
        return self.logits.masked_fill(~self.inside, -50).amax(dim=1)


class VideoNetwork(nn.Module):
    """A batch has `seconds`, and for each modality its values and `MODALITY present`."""

    def __init__(self, settings: Settings, sizes: Mapping[str, int]) -> None:
        super().__init__()
        size, apart = settings.model_size, settings.fusion != "early"
        self._steps = {name: 1 if name == "frames" else 2 for name in sizes}
        self.alignments = nn.ModuleDict(
            {name: Alignment(each, size, learned=settings.alignment == "kernel") for name, each in sizes.items()}
        )
        self.encoders = nn.ModuleList(
            self._encoder(settings) for _ in range(len(sizes) if apart and settings.temporal == "separate" else 1)
        )
        units = {"attention": 2, "gate": 1, "early": 0}[settings.fusion]
        self.units = nn.ModuleList(
            CrossModal(size, len(sizes), attention=settings.fusion == "attention") for _ in range(units)
        )
        self.evolution = Evolution(size) if settings.evolution else None
        self.head = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, 1))

    @staticmethod
    def _encoder(settings: Settings) -> nn.Module:
        if settings.temporal == "lstm":
            return Recurrent(nn.LSTM(settings.model_size, settings.model_size, settings.layers, batch_first=True))
        if settings.temporal == "mean":
            return RunningMean()
        return nn.Sequential(*(TransformerLayer(settings.model_size, settings.heads) for _ in range(settings.layers)))

    def forward(self, batch: Batch) -> Course:
        seconds = max([1, *batch["seconds"].int().tolist()])
        aligned, seen = zip(
            *(
                self.alignments[name](
                    batch[name][:, : steps * seconds], batch[f"{name} present"][:, : steps * seconds], seconds
                )
                for name, steps in self._steps.items()
            ),
            strict=True,
        )
        fused, weights = self._fused(torch.stack(aligned), torch.stack(seen, dim=2))
        fused, gate = self.evolution(fused) if self.evolution else (fused, None)
        inside = torch.arange(seconds, device=fused.device) < batch["seconds"][:, None]
        return Course(self.head(fused)[..., 0].float(), inside, weights, gate)

    def _fused(self, aligned: Tensor, seen: Tensor) -> tuple[Tensor, Tensor | None]:
        """`aligned` has the modalities on its first axis."""
        if not self.units:  # a sum of projections is a projection of the joined features
            return self.encoders[0](aligned.sum(dim=0)), None
        if len(self.encoders) == 1:
            encoded = self.encoders[0](aligned.flatten(0, 1)).view_as(aligned)
        else:
            encoded = torch.stack([encoder(own) for encoder, own in zip(self.encoders, aligned, strict=True)])
        states = encoded.permute(1, 2, 0, 3) * seen[..., None]
        fused, weights = states.mean(dim=2), []
        for unit in self.units:
            fused, own = unit(fused, states, seen)
            weights.append(own)
        return fused, torch.stack(weights).mean(dim=0)
