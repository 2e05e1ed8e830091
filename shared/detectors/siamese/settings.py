"""The Siamese detector's settings."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from shared.study.settings import DetectorSettings, Study


class Settings(DetectorSettings):
    reads_signals: ClassVar[bool] = True

    hidden_size: int = Field(128, ge=1, le=8_192)
    """The width of the encoder's hidden layer."""
    embedding_size: int = Field(128, ge=2, le=8_192)
    """The length of a row's embedding."""
    activation: Literal["silu", "relu"] = "silu"
    """The hidden layer's non-linearity."""
    distance: Literal["cosine", "euclidean"] = "cosine"
    """How embeddings are compared. `cosine` is the straight distance between their unit vectors."""
    scoring: Literal["head", "prototypes"] = "head"
    """Score with a jointly trained classifier, or by distance to the two classes' mean embeddings."""
    hard_rows_per_batch: int = Field(4, ge=0)
    """With a head, how many of a batch's normal rows come from those that it now takes most for fraud."""
    margin: float = Field(1.0, gt=0)
    """How far apart a fraud and a normal row should be."""
    contrastive_weight: float = Field(0.1, ge=0)
    """The weight of the pair loss."""
    entropy_weight: float = Field(0.01, ge=0)
    """The weight of the embeddings' entropy. With this and `contrastive-weight` at 0 this is a plain classifier."""
    sparsity_weight: float = Field(0.0005, ge=0)
    """The weight of a group lasso on the inputs, which drops features that are only noise."""
    bandwidth: float = Field(0.5, gt=0)
    """The width of the kernel in the entropy's density estimate."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.scoring == "prototypes" and not self.contrastive_weight:
            raise ValueError("scoring by prototypes needs a contrastive-weight above 0.")
        return self

    def privacy_objection(self) -> str | None:
        refused = {
            "entropy-weight": (self.entropy_weight, "the entropy term ties a batch's rows together"),
            "hard-rows-per-batch": (self.hard_rows_per_batch, "which rows are hard depends on all the others"),
            "sparsity-weight": (self.sparsity_weight, "a loss must belong to one row, and the lasso does not"),
        }
        reasons = (f"with an epsilon, {why}. Use --set {key}=0." for key, (value, why) in refused.items() if value)
        return next(reasons, None)

    def remarks(self, study: Study) -> list[str]:
        data = study.data
        if not (data.time and data.entities) or data.label_delay is not None:
            return []
        return ["History uses no labels. To add fraud rates, say how long labels take, as in --label-delay 7d."]

    @classmethod
    def private(cls) -> dict[str, Any]:
        return {
            # Every weight takes noise, so a small network does better.
            "detector.hidden-size": 32,
            "detector.embedding-size": 16,
            "detector.entropy-weight": 0.0,
            "detector.hard-rows-per-batch": 0,
            "detector.sparsity-weight": 0.0,
        }

    @classmethod
    def paper(cls) -> dict[str, Any]:
        return {
            "detector.distance": "euclidean",
            "detector.scoring": "prototypes",
            "detector.contrastive-weight": 1.0,
            "detector.sparsity-weight": 0.0,
            "training.adam-epsilon": 1e-8,
            "training.learning-rate": 0.001,
            "features.evidence": False,
            "strategy.name": "fedprox",
            "training.rounds": 4,
            "training.local-epochs": 5,
        }
