"""Surveys of where each class lies in the embedding: the prototypes, and the alignment score."""

import numpy as np
import torch
from torch import Tensor

from shared.detectors.interface import Examined, chunks
from shared.detectors.siamese.network import SiameseNetwork
from shared.sums.release import Arrays, Declared, Release, bounded_sum
from shared.sums.survey import Survey

_MAX_LENGTH = 100.0  # longer embeddings are shortened to this, which bounds one row's part in a sum
_PROTOTYPE_RISK = 8.0


def _class_sums(subject: Examined) -> tuple[np.ndarray, np.ndarray]:
    """The summed points of shape (2, d), and the rows of shape (2,): normal, then fraud."""
    network, samples = subject
    assert isinstance(network, SiameseNetwork)
    sums, rows = np.zeros((2, network.embedding.out_features)), np.zeros(2)
    with torch.inference_mode():
        for batch in chunks(samples):
            points = network.points(network.eval()(batch))
            points = points * (_MAX_LENGTH / points.norm(dim=1, keepdim=True)).clamp_max(1)
            member = torch.stack([batch["label"] == 0, batch["label"] == 1]).double()
            sums += (member @ points.double()).cpu().numpy()
            rows += member.sum(dim=1).cpu().numpy()
    return sums, rows


class Prototypes(Survey[Examined]):
    """Each class's mean embedding over the whole consortium."""

    def __init__(self, size: int) -> None:
        arrays = {
            "sums": bounded_sum((2, size), each=_MAX_LENGTH, sensitivity=_MAX_LENGTH),
            "rows": Declared((2,), 1),
        }
        self.release = Release("prototypes", arrays, budget_share=0.05)

    def answer(self, subject: Examined, facts: Arrays) -> Arrays:
        return dict(zip(("sums", "rows"), _class_sums(subject), strict=True))

    def conclude(self, total: Arrays, facts: Arrays) -> Arrays:
        return {"prototypes": (total["sums"] / np.maximum(total["rows"], 1)[:, None]).astype(np.float32)}


def prototype_risk(points: Tensor, prototypes: np.ndarray) -> Tensor:
    """Squared distance to the normal prototype less that to the fraud one, scaled like a log-odds."""
    normal, fraud = torch.tensor(prototypes, device=points.device)
    gap = fraud - normal
    return (points - (normal + fraud) / 2) @ gap * (2 * _PROTOTYPE_RISK / gap.square().sum().clamp_min(1e-12))


class Alignment(Survey[Examined]):
    """The Embedding Alignment Score: do institutions see fraud in the same direction?

    It is the mean cosine, over pairs of institutions, between their normal-to-fraud directions.
    """

    def __init__(self, size: int) -> None:
        arrays = {
            "direction": Declared((size,), 2, limit=2, signed=True),
            "institutions": Declared((), 1, limit=1),
        }
        self.release = Release("alignment", arrays, budget_share=0.01)

    def answer(self, subject: Examined, facts: Arrays) -> Arrays:
        sums, rows = _class_sums(subject)
        normal, fraud = sums / np.maximum(rows, 1)[:, None]
        length = np.linalg.norm(fraud - normal)
        defined = rows.all() and length > 1e-9
        return {
            "direction": (fraud - normal) / length if defined else 0 * normal,
            "institutions": np.array(float(defined)),
        }

    def conclude(self, total: Arrays, facts: Arrays) -> Arrays:
        # The squared length of a sum of n unit vectors is n plus the cosine of every ordered pair.
        count = total["institutions"]
        cosines = total["direction"] @ total["direction"] - count
        return {"embedding_alignment": np.array(cosines / (count * (count - 1)) if count > 1 else np.nan)}
