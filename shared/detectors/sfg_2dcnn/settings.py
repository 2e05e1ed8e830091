"""SFG-2DCNN's settings. Those of its GAN are under `[synthesis]`, since other detectors can use it too."""

from typing import Any, Literal

from pydantic import Field

from shared.detectors.statement_settings import StatementSettings


class Settings(StatementSettings):
    width: float = Field(0.125, gt=0, le=4)
    """The channels as a share of the paper's 64, 128 and 192."""
    network: Literal["cnn", "cnn-1d", "mlp"] = "cnn"
    """Read the features as an image, as a line, or as a plain vector."""
    layout: Literal["ordered", "shuffled"] = "ordered"
    """Put correlated ratios and related modalities side by side, or anywhere."""
    kernel: int = Field(3, ge=1, le=9)
    """The side of a convolution's kernel."""
    positions: bool = False
    """Learn an embedding of each pixel's place, which the final average would otherwise forget."""
    dropout: float = Field(0.3, ge=0, lt=1)
    """Before the last layer."""
    focal_gamma: float = Field(2.0, ge=0, le=10)
    """How much less an easy sample counts."""
    focal_alpha: float = Field(0.55, gt=0, lt=1)
    """The weight of a fraud. A normal row has the rest."""

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        return super().defaults() | {"detector.linear-prior": 4.0, "detector.network-prior": 300.0}

    @classmethod
    def sized(cls, frauds: int, *, gpu: bool) -> dict[str, Any]:
        return {"detector.width": 1.0} if gpu and frauds >= 3_000 else {}

    @classmethod
    def paper(cls) -> dict[str, Any]:
        return {
            "detector.width": 1.0,
            "detector.shortcut": False,
            "statements.scaling": "standard",
            "features.text-size": 768,
            "statements.years": 1,
            "statements.kept-ratios": 134,
            "strategy.name": "fedavg",
            "synthesis.gan-batch-size": 256,
            "synthesis.gan-width": 256,
            "synthesis.generator-rate": 1.5e-4,
            "synthesis.discriminator-rate": 2e-4,
            "training.balance": "fraudgan",
            "training.synthetic-ratio": 1.0,
            "training.rounds": 80,
            "training.epoch": "own",
            "training.batch-size": 128,
            "training.learning-rate": 0.001,
            "training.weight-decay": 0.0003,
            "training.adam-epsilon": 1e-8,
            "training.schedule": "constant",
            "training.patience": 12,
        }
