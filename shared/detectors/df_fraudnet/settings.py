"""DF-FraudNet's settings. The paper's baselines and ablations are all choices among them."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from shared.detectors.statement_settings import StatementSettings


class Settings(StatementSettings):
    width: float = Field(0.0625, gt=0, le=4)
    """Every layer's size as a share of the paper's. A simulation with many frauds or a GPU takes more."""
    acute: Literal["cnn", "single-cnn", "fnn", "mlp", "none"] = "cnn"
    """The action module: a CNN for each image, one for both, flat vectors apart, one MLP over all, or none."""
    chronic: Literal["lstm", "single-lstm", "none"] = "lstm"
    """The motive module: an LSTM for each sequence, one over both, or none."""
    fusion: Literal["learned", "even", "features"] = "learned"
    """Weigh the two modules' logits by a learned or an even weight, or give all their features to one head."""
    kernel: int = Field(3, ge=1, le=9)
    """The side of a convolution's kernel."""
    head_size: int = Field(128, ge=1, le=8_192)
    """The hidden layer of each module's head, before `width`."""
    memory_size: int = Field(256, ge=4, le=8_192)
    """The financial LSTM's state, before `width`. The text LSTM has a quarter of it."""
    dropout: float = Field(0.2, ge=0, lt=1)
    """In each head."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.acute == self.chronic == "none":
            raise ValueError("acute and chronic cannot both be none.")
        return self

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        return super().defaults() | {"statements.modalities": ("financial", "non-financial", "wording")}

    @classmethod
    def sized(cls, frauds: int, *, gpu: bool) -> dict[str, Any]:
        if frauds < 1_000:
            return {}
        return {"detector.width": 1.0 if gpu and frauds >= 3_000 else 0.25}

    @classmethod
    def paper(cls) -> dict[str, Any]:
        return {
            "detector.width": 1.0,
            "detector.shortcut": False,
            "statements.scaling": "standard",
            "statements.kept-ratios": 576,
            "statements.saturation": 1.28,
            "strategy.name": "fedavg",
            "training.balance": "smote",
            "training.rounds": 80,
            "training.epoch": "own",
            "training.batch-size": 256,
            "training.learning-rate": 0.001,
            "training.weight-decay": 0.0001,
            "training.adam-epsilon": 1e-8,
            "training.schedule": "plateau",
            "training.patience": 10,
            "training.max-gradient": 1.0,
        }
