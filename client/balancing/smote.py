"""New frauds on the lines between real ones and their neighbours."""

import numpy as np

NEIGHBOURS = 7


def smote(frauds: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Shape (count, features). A lone fraud has no neighbour, and is repeated."""
    if len(frauds) == 1:
        return frauds.repeat(count, axis=0)
    from imblearn.over_sampling import SMOTE

    sampler = SMOTE(
        sampling_strategy={1: len(frauds) + count},
        k_neighbors=min(NEIGHBOURS, len(frauds) - 1),
        random_state=int(rng.integers(2**32)),
    )
    # It wants to see a second class, though it never uses it.
    rows, _ = sampler.fit_resample(np.vstack([frauds[:1], frauds]), np.arange(len(frauds) + 1).clip(max=1))
    return rows[-count:]
