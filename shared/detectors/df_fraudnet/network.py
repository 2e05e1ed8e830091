"""The motive and action modules, and their fusion. At a `width` of 1 the sizes are those of the paper's Table 5."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from shared.detectors.df_fraudnet.settings import Settings
from shared.detectors.interface import Batch
from shared.detectors.shortcut import Shortcut
from shared.features.statements.layout import side_for

SEQUENCES = ("financial", "wording")
_UPSAMPLING = 4


def as_image(values: Tensor, side: int) -> Tensor:
    """From (samples, features) to (samples, 1, side, side). Spare pixels are mid-gray."""
    return functional.pad(values, (0, side * side - values.shape[1])).view(-1, 1, side, side)


class ImageEncoder(nn.Module):
    def __init__(self, side: int, channels: tuple[int, int], size: int, kernel: int, *, upsampled: bool) -> None:
        """An `upsampled` image has each value as a block of pixels, and ends in an average."""
        super().__init__()
        self.side, self._scale, self.size = side, _UPSAMPLING if upsampled else 1, size
        self.first = nn.Conv2d(1, channels[0], kernel, padding="same")
        self.second = nn.Conv2d(channels[0], channels[1], kernel, padding="same")
        self.activation = nn.ReLU()
        self.dense = nn.Linear(channels[1] * (1 if upsampled else (-(-side // 4)) ** 2), size)

    def forward(self, values: Tensor) -> Tensor:
        image = as_image(values, self.side)
        if self._scale > 1:
            image = image.repeat_interleave(self._scale, 2).repeat_interleave(self._scale, 3)
        maps = self.activation(self.second(_halved(self.first(image)).relu()))
        return self.dense(maps.mean(dim=(2, 3)) if self._scale > 1 else _halved(maps).flatten(1)).relu()


def _halved(maps: Tensor) -> Tensor:
    return functional.max_pool2d(maps, 2, ceil_mode=True)


class VectorEncoder(nn.Sequential):
    def __init__(self, features: int, hidden: int, size: int) -> None:
        super().__init__(nn.Linear(features, hidden), nn.ReLU(), nn.Linear(hidden, size))
        self.size = size


class DFFraudNet(nn.Module):
    """Each encoder is named for the modalities that it reads, joined by `+`."""

    def __init__(self, settings: Settings, widths: Mapping[str, int], *, private: bool) -> None:
        super().__init__()
        self._settings, self._widths = settings, widths
        self.acute = nn.ModuleDict({"+".join(names): self._acute_encoder(names) for names in self._acute_groups()})
        sequences = [name for name in SEQUENCES if name in widths] * (settings.chronic != "none")
        groups = [sequences] if settings.chronic == "single-lstm" and sequences else [[name] for name in sequences]
        self.chronic = nn.ModuleDict({"+".join(names): self._lstm(names, private=private) for names in groups})
        sizes = {
            "action": sum(vars(encoder)["size"] for encoder in self.acute.values()),
            "motive": sum(vars(lstm)["hidden_size"] for lstm in self.chronic.values()),
        }
        sizes = {"fused": sum(sizes.values())} if settings.fusion == "features" else sizes
        hidden = self._sized(settings.head_size)
        self.heads = nn.ModuleDict(
            {
                name: nn.Sequential(
                    nn.Linear(size, hidden), nn.ReLU(), nn.Dropout(settings.dropout), nn.Linear(hidden, 1)
                )
                for name, size in sizes.items()
                if size
            }
        )
        self.alpha = nn.Parameter(torch.zeros(1)) if settings.fusion == "learned" and len(self.heads) == 2 else None
        read = {"action": sum(widths.values()) * bool(self.acute), "motive": sum(widths[name] for name in sequences)}
        self.shortcuts = nn.ModuleDict(
            {name: Shortcut(size) for name, size in read.items() if size and settings.shortcut}
        )
        self._sequences = sequences

    def _sized(self, size: int) -> int:
        return max(2, round(size * self._settings.width))

    def _acute_groups(self) -> list[list[str]]:
        names, kind = list(self._widths), self._settings.acute
        imaged = [name for name in names if name in ("financial", "indicators")]
        if kind == "single-cnn" and imaged:
            return [imaged, *([name] for name in names if name not in imaged)]
        return {"none": [], "mlp": [names]}.get(kind, [[name] for name in names])

    def _acute_encoder(self, names: list[str]) -> nn.Module:
        features, settings, sized = sum(self._widths[name] for name in names), self._settings, self._sized
        if names == ["indicators"] and "cnn" in settings.acute:
            side = max(4, side_for(features)) if settings.preset == "paper" else side_for(features)
            return ImageEncoder(side, (sized(32), sized(64)), sized(64), settings.kernel, upsampled=True)
        if "financial" in names and "cnn" in settings.acute:
            return ImageEncoder(
                side_for(features), (sized(64), sized(128)), sized(256), settings.kernel, upsampled=False
            )
        hidden, size = (256, 256) if "financial" in names else (64, 64) if "indicators" in names else (64, 32)
        return VectorEncoder(features, sized(hidden), sized(size))

    def _lstm(self, names: list[str], *, private: bool) -> nn.Module:
        kind: type[nn.Module] = nn.LSTM
        if private:  # the fused kernel cannot give each firm's gradient
            from opacus.layers import DPLSTM

            kind = DPLSTM
        size = self._sized(self._settings.memory_size // (1 if "financial" in names else 4))
        return kind(sum(self._widths[name] for name in names), size, batch_first=True)

    @property
    def motive_weight(self) -> Tensor:
        return torch.tensor([0.5]) if self.alpha is None else self.alpha.sigmoid()

    def forward(self, batch: Batch) -> Tensor:
        return self.fused(self.logits(batch))

    def fused(self, logits: dict[str, Tensor]) -> Tensor:
        if len(logits) == 1:
            return next(iter(logits.values()))
        return torch.lerp(
            logits["action"].float(), logits["motive"].float(), 0.5 if self.alpha is None else self.motive_weight
        )

    def logits(self, batch: Batch, deep: dict[str, Tensor] | None = None) -> dict[str, Tensor]:
        """Each module's, of shape (samples,)."""
        logits = dict(deep or self.deep_logits(batch))
        for name, shortcut in self.shortcuts.items():
            if name == "action":
                term = shortcut(torch.cat(list(this_year(batch, self._widths).values()), dim=1)).sum(dim=1)
            else:
                term = self.running_terms(batch)[:, -1]
            key = name if name in logits else "fused"
            logits[key] = logits[key] + term
        return logits

    def deep_logits(self, batch: Batch) -> dict[str, Tensor]:
        """Without the shortcuts."""
        last_states = [states[:, -1] for states in self.states(batch)]
        features = {"action": self.snapshots(this_year(batch, self._widths)), "motive": last_states}
        features["fused"] = features["action"] + features["motive"]
        return {name: head(torch.cat(features[name], dim=1))[:, 0] for name, head in self.heads.items()}

    def snapshots(self, now: Batch) -> list[Tensor]:
        return [encoder(_joined(now, names)) for names, encoder in self.acute.items()]

    def states(self, batch: Batch) -> list[Tensor]:
        """Each LSTM's state after each year: (samples, years, size). A year that was not reported changes nothing."""
        reported = _reported(batch)
        seen = reported.cumsum(dim=1)
        # The reported years are moved to the front, where what follows them cannot matter.
        moving = (seen[:, None, :] == 1 + torch.arange(seen.shape[1], device=seen.device)[:, None]).float()
        front, back = moving * reported[:, None], moving.transpose(1, 2)
        return [back @ lstm(front @ _joined(batch, names))[0] for names, lstm in self.chronic.items()]

    def running_terms(self, batch: Batch) -> Tensor:
        """The motive's shortcut, as its mean over the years reported so far: (samples, years)."""
        reported, terms = (
            _reported(batch),
            self.shortcuts["motive"](_joined(batch, "+".join(self._sequences))).sum(dim=2),
        )
        return (terms * reported).cumsum(dim=1) / reported.cumsum(dim=1).clamp_min(1)


def this_year(batch: Batch, modalities: Mapping[str, int]) -> Batch:
    return {name: batch[name][:, -1] if name in SEQUENCES else batch[name] for name in modalities}


def _reported(batch: Batch) -> Tensor:
    # A synthetic sample has only the years that both its parents have.
    return (batch["reported"] > 0.999).float()


def _joined(batch: Batch, names: str) -> Tensor:
    return torch.cat([batch[name] for name in names.split("+")], dim=-1)
