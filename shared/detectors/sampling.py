"""Drawing batches when fraud is rare."""

from collections.abc import Callable

import numpy as np

from shared.detectors.interface import FRAUD_ODDS, Batch
from shared.study.settings import Training
from shared.sums.release import Arrays

_HARD_SHARE, _FEWEST_HARD = 0.005, 8
_SCREENED_EPOCHS = 3  # screening this many epochs' rows costs about as much as training on one's


class Batches:
    """How a classifier's batches are drawn, and the weights that go with that."""

    def __init__(self, settings: Training) -> None:
        # Synthetic frauds need no more help, and without balancing real ones get none.
        self._shape = {
            "size": settings.batch_size,
            "frauds": settings.frauds_per_batch * (settings.balance == "weights"),
        }

    def draw(self, network: object, samples: Batch, steps: int, rng: np.random.Generator) -> np.ndarray:
        return draw_batches(samples["label"].cpu().numpy(), steps, rng, **self._shape)

    def weights(self, labels: np.ndarray, facts: Arrays) -> np.ndarray:
        return class_weights(labels, facts[FRAUD_ODDS].item(), **self._shape)


def draw_batches(labels: np.ndarray, steps: int, rng: np.random.Generator, *, size: int, frauds: int) -> np.ndarray:
    """Row numbers of shape (steps, batch). Each batch starts with its frauds, at least `frauds` of them.

    With `frauds` at zero, or only one class to draw from, batches are plain shuffled rows.
    """
    size, count = min(size, len(labels)), _frauds_in_batch(labels, size, frauds)
    if not count:
        return _cycle(np.arange(len(labels)), steps, size, rng)
    fraud_rows, normal_rows = np.flatnonzero(labels == 1), np.flatnonzero(labels != 1)
    return np.hstack([_cycle(fraud_rows, steps, count, rng), _cycle(normal_rows, steps, size - count, rng)])


def add_hard_rows(
    batches: np.ndarray,
    labels: np.ndarray,
    risks: Callable[[np.ndarray], np.ndarray],
    rng: np.random.Generator,
    *,
    count: int,
) -> None:
    """End each batch with `count` of the normal rows that look most like fraud.

    They make the false alerts, yet are too rare to be met by chance, and are often all at one bank.
    """
    normal = np.flatnonzero(labels != 1)
    if not count or 8 * count > batches.shape[1] or len(normal) < batches.shape[1]:
        return
    if len(normal) > _SCREENED_EPOCHS * batches.size:
        normal = np.sort(rng.choice(normal, _SCREENED_EPOCHS * batches.size, replace=False))
    hardest = normal[np.argsort(-risks(normal), kind="stable")[: max(_FEWEST_HARD, int(_HARD_SHARE * len(normal)))]]
    batches[:, -count:] = rng.choice(hardest, (len(batches), count))


def class_weights(labels: np.ndarray, consortium_odds: float, *, size: int, frauds: int) -> np.ndarray:
    """Each row's weight in the loss, such that every institution raises its odds of fraud by the same factor.

    Batches alone would not: they show a bank's only fraud as often as another bank's hundred together.
    """
    if not (count := _frauds_in_batch(labels, size, frauds)):
        return np.ones(len(labels), np.float32)
    wanted = min(frauds, size // 2)
    factor = max(1.0, wanted / (size - wanted) / consortium_odds)
    own_odds, drawn_odds = labels.sum() / (len(labels) - labels.sum()), count / (min(size, len(labels)) - count)
    return np.where(labels == 1, factor * own_odds / drawn_odds, 1).astype(np.float32)


def _frauds_in_batch(labels: np.ndarray, size: int, frauds: int) -> int:
    size, held = min(size, len(labels)), int(labels.sum())
    if not (frauds and 0 < held < len(labels)):
        return 0
    return min(max(min(frauds, size // 2), round(size * held / len(labels))), size - 1)


def _cycle(rows: np.ndarray, steps: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """No row comes twice before every row has come once."""
    passes, rest = divmod(steps * width, len(rows))
    whole = rng.permuted(np.tile(rows, (passes, 1)), axis=1).ravel()
    return np.append(whole, rng.choice(rows, rest, replace=False)).reshape(steps, width)
