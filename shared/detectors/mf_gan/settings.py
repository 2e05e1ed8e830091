"""MF-GAN's settings."""

from typing import Any, ClassVar, Literal

from pydantic import Field

from shared.study.settings import DetectorSettings, Study


class Settings(DetectorSettings):
    generator: ClassVar[str] = "ledger"
    needs_labels: ClassVar[bool] = False

    window: int = Field(32, ge=2, le=200)
    """An entry is judged with its entity's entries before it, this many in all."""
    matrix_size: int = Field(8, ge=2, le=64)
    """The side of the matrix of relations. More fields than this are projected onto it."""
    channels: int = Field(6, ge=1, le=512)
    """In every convolution."""
    blocks: int = Field(2, ge=1, le=16)
    """Convolutions in a regional residual module."""
    latent_size: int = Field(4, ge=1, le=1_024)
    """The length of a window's code. A longer one rebuilds more, anomalies included."""
    theta: float | None = Field(None, ge=0, le=1)
    """The entry's error against the matrix's. Unset, 0.95 for an auditor's fields, down to 0.2 for plain measures."""
    critic_weight: float = Field(0.25, ge=0, le=1)
    """The paper's lambda: the weight of the critic's score. Reconstruction has the rest."""
    two_sided: bool = False
    """Alert on scores that are unusually low as well as high."""
    penalty_weight: float = Field(10.0, ge=0)
    """The weight of the one-sided gradient penalty."""
    spatial_branch: bool = True
    """Generate and judge the matrix as well as the sequence."""
    adaptive_weights: bool = True
    """Weigh each loss by its recent size and trend."""
    architecture: Literal["mf-gan", "dcgan"] = "mf-gan"
    """`dcgan` has no residual or dense links, and a plain GAN's loss."""
    use_labels: bool = True
    """Learn from the labels, if there are any. Otherwise they serve only to measure."""

    @property
    def learns_labels(self) -> bool:
        return self.use_labels

    def privacy_objection(self) -> str | None:
        return (
            "mf-gan has no private form: its adaptive weights and its generator's loss tie a batch's entries "
            "together. Leave out --epsilon. Secure aggregation works."
        )

    def remarks(self, study: Study) -> list[str]:
        return [] if study.data.time else ["With no --time, entries are taken in the order of the file."]

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        return {
            "features.text-size": 6,
            "features.image-size": 6,
            "strategy.name": "fedavg",
            "training.balance": "noise",
            "training.synthetic-ratio": 0.1,
            "training.rounds": 8,
            "training.max-epoch-steps": 12,
            "training.batch-size": 64,
            "training.learning-rate": 0.005,
            "training.adam-epsilon": 1e-6,
            "training.keep": "last",
        }

    @classmethod
    def paper(cls) -> dict[str, Any]:
        return {
            "detector.window": 50,
            "detector.matrix-size": 64,
            "detector.channels": 128,
            "detector.blocks": 4,
            "detector.latent-size": 64,
            "detector.theta": 0.6,
            "detector.critic-weight": 1.0,
            "features.text-size": 64,
            "features.image-size": 64,
            "training.synthetic-ratio": 1.0,
            "training.rounds": 68,
            "training.epoch": "own",
            "training.learning-rate": 0.0002,
        }
