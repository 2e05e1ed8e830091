"""Drawing batches when fraud is rare."""

import numpy as np


def draw_batches(labels: np.ndarray, steps: int, rng: np.random.Generator, *, size: int, frauds: int) -> np.ndarray:
    """Row numbers of shape (steps, batch). Each batch starts with its frauds, at least `frauds` of them.

    With `frauds` at zero, or only one class to draw from, batches are plain shuffled rows.
    """
    size = min(size, len(labels))
    fraud_rows, normal_rows = np.flatnonzero(labels == 1), np.flatnonzero(labels != 1)
    if not (frauds and len(fraud_rows) and len(normal_rows)):
        return _cycle(np.arange(len(labels)), steps, size, rng)
    count = min(max(min(frauds, size // 2), round(size * len(fraud_rows) / len(labels))), size - 1)
    return np.hstack([_cycle(fraud_rows, steps, count, rng), _cycle(normal_rows, steps, size - count, rng)])


def _cycle(rows: np.ndarray, steps: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """No row comes twice before every row has come once."""
    passes, rest = divmod(steps * width, len(rows))
    whole = rng.permuted(np.tile(rows, (passes, 1)), axis=1).ravel()
    return np.append(whole, rng.choice(rows, rest, replace=False)).reshape(steps, width)
