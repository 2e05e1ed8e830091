"""The video detector's settings. The paper's baselines and ablations are all choices among them."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from shared.study.section import Names
from shared.study.settings import DetectorSettings

STREAMS = ("frames", "sound", "comments", "graph")


class Settings(DetectorSettings):
    generator: ClassVar[str] = "videos"
    reader: ClassVar[str] = "shared.tables.videos"

    streams: Names = STREAMS[:3]
    """The modalities to use, of `frames`, `sound`, `comments` and `graph`."""
    max_seconds: int = Field(180, ge=1, le=3_600)
    """Only this much of a clip is judged."""
    model_size: int = Field(32, ge=4, le=2_048)
    """The width of every state."""
    layers: int = Field(1, ge=1, le=24)
    """Of the temporal encoder."""
    heads: int = Field(4, ge=1, le=64)
    """Of its attention."""
    alignment: Literal["kernel", "none"] = "kernel"
    """Bring each modality onto the seconds by a learned kernel over its past, or take each second's own values."""
    temporal: Literal["shared", "separate", "lstm", "mean"] = "shared"
    """One transformer for all modalities, one for each, an LSTM, or a running mean."""
    fusion: Literal["attention", "gate", "early"] = "attention"
    """Weigh the modalities by attention or by an MLP, or join them before the temporal encoder."""
    evolution: bool = True
    """Put the gated local and global experts before the risk."""
    early_weight: float = Field(0.5, ge=0)
    """The weight of the loss over every prefix."""
    falling_weight: float = Field(0.2, ge=0)
    """The weight of the penalty on a risk that falls."""
    gate_weight: float = Field(0.02, ge=0)
    """The weight of the entropy that keeps both experts in use."""
    stream_dropout: float = Field(0.05, ge=0, lt=1)
    """The chance that a modality is hidden from a training clip."""
    augment: bool = True
    """Crop, stretch and thin training clips, the same in all modalities, and add noise."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.streams or not set(self.streams) <= set(STREAMS):
            raise ValueError(f"streams takes one or more of {', '.join(STREAMS)}.")
        if self.model_size % (2 * self.heads):
            raise ValueError("model-size must be a multiple of twice the heads.")
        return self

    def privacy_objection(self) -> str | None:
        return (
            "video-fusion has no private form: its scales count seconds and not videos, and its gate's entropy ties "
            "a batch's videos together. Leave out --epsilon. Secure aggregation works."
        )

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        return {
            "training.rounds": 15,
            "training.batch-size": 16,
            "training.frauds-per-batch": 4,
            "training.min-epoch-steps": 6,
            "training.learning-rate": 0.003,
            "training.adam-epsilon": 1e-4,
            "training.max-gradient": 1.0,
        }

    @classmethod
    def paper(cls) -> dict[str, Any]:
        return {
            "detector.model-size": 256,
            "detector.layers": 4,
            "detector.heads": 8,
            "features.image-size": 512,
            "features.text-size": 384,
            "strategy.name": "fedavg",
            "training.rounds": 50,
            "training.epoch": "own",
            "training.learning-rate": 0.0001,
            "training.adam-epsilon": 1e-8,
            "training.patience": 8,
        }
