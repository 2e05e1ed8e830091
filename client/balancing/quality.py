"""How like the real frauds an institution's synthetic ones are. This stays in the institution."""

from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from client.balancing.networks import modalities

_EXAMINED, _PLOTTED, _COPY = 2_000, 300, 1e-3


def correlation_error(real: np.ndarray, synthetic: np.ndarray, domains: np.ndarray) -> float | None:
    """The mean absolute gap between the correlations of features from different modalities, or else domains."""
    varying = np.flatnonzero(real.std(axis=0) > 1e-6)[:_EXAMINED]
    kinds = np.zeros(len(domains), int)
    for number, columns in enumerate(modalities(domains)):
        kinds[columns] = number
    choices = (each[varying, None] != each[varying] for each in (kinds, domains, np.arange(len(domains))))
    pairs = next((mask for mask in choices if mask.any()), None)
    if pairs is None or len(real) < 3:
        return None
    return float(np.abs(_correlations(real[:, varying]) - _correlations(synthetic[:, varying]))[pairs].mean())


def _correlations(rows: np.ndarray) -> np.ndarray:
    standard = (rows - rows.mean(axis=0)) / np.maximum(rows.std(axis=0), 1e-6)
    return standard.T @ standard / len(rows)


def quality(real: np.ndarray, synthetic: np.ndarray, domains: np.ndarray) -> dict[str, Any]:
    """Distances are in units of a real fraud's median distance to its nearest real neighbour."""
    synthetic = synthetic[:_EXAMINED]
    between = cdist(real[:_EXAMINED], real)
    np.fill_diagonal(between, np.inf)
    unit = max(float(np.median(between.min(axis=1))), 1e-9) if len(real) > 1 else 1.0
    apart = cdist(synthetic, real) / unit
    centred = real[:_EXAMINED] - real.mean(axis=0)
    axes = np.pad(np.linalg.svd(centred, full_matrices=False)[2][:2], ((0, 1), (0, 0)))[:2].T
    return {
        "correlation_error": correlation_error(real, synthetic, domains),
        "median_distance": float(np.median(apart.min(axis=1))),
        "least_distance": float(apart.min()),
        "copies": int((apart.min(axis=1) < _COPY).sum()),
        # A collapsed generator has little spread, and is nearest to few of the real frauds.
        "spread": float(np.sqrt(synthetic.var(axis=0).sum() / max(real.var(axis=0).sum(), 1e-12))),
        "coverage": len(np.unique(apart.argmin(axis=1))) / len(real),
        "projection": [((rows[:_PLOTTED] - real.mean(axis=0)) @ axes).round(3).tolist() for rows in (synthetic, real)],
    }
