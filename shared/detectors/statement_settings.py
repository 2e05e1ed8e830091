"""What the settings of both statement detectors have in common."""

from typing import Any, ClassVar

from pydantic import Field

from shared.study.settings import DetectorSettings, Study


class StatementSettings(DetectorSettings):
    generator: ClassVar[str] = "statements"

    shortcut: bool = True
    """Add a linear term to the logit, which few frauds are enough to fit."""
    linear_prior: float = Field(2.0, ge=0)
    """With a shortcut, how strongly its weights are held at zero. It is divided by the consortium's frauds."""
    network_prior: float = Field(50.0, ge=0)
    """The same for the variance of the network's own logits."""

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        return {
            "data.time-unit": "year",
            "training.rounds": 20,
            "training.adam-epsilon": 0.001,
            "training.batch-size": 128,
            "training.frauds-per-batch": 32,
            "training.learning-rate": 0.002,
            "training.weight-decay": 0.1,
        }

    @classmethod
    def private(cls) -> dict[str, Any]:
        return {
            "detector.shortcut": True,
            "statements.scaling": "standard",
            "statements.kept-ratios": 25,
            "training.rounds": 30,
            "privacy.normals-per-fraud": 5.0,
        }

    def privacy_objection(self) -> str | None:
        return None

    def remarks(self, study: Study) -> list[str]:
        data, said = study.data, []
        if data.categorical:
            said.append(f"Categories are left out of statement models: {', '.join(data.categorical[:8])}.")
        if not (data.time and data.entities):
            said.append("Each statement is judged alone. For history, name the firm (--entity) and the year (--time).")
        if study.privacy.epsilon:
            said.append("With an epsilon, no frauds are synthesised, no gray samples sought and no ratios screened.")
        return said
