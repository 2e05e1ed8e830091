"""Where each ratio goes in an image, so that ratios which move together lie together."""

import math

import numpy as np
from scipy.spatial.distance import cdist

_PROPOSALS_AT_A_TIME = 32


def side_for(count: int) -> int:
    return math.ceil(math.sqrt(count))


def grid_distances(side: int) -> np.ndarray:
    points = np.indices((side, side)).reshape(2, -1).T
    return cdist(points, points)


def energy(weights: np.ndarray, layout: np.ndarray, distances: np.ndarray) -> float:
    """Over pairs of pixels, their ratios' weight times their distance. `layout` has each pixel's ratio."""
    return float((weights[np.ix_(layout, layout)] * distances).sum() / 2)


def swap_search(weights: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, int]:
    """Each pixel's ratio, and how many swaps were tried. `weights` is symmetric, with a row for each pixel.

    A swap moves two rows of the energy's sum, so its effect takes one dot product and not the whole sum.
    """
    count, distances = len(weights), grid_distances(side_for(len(weights)))
    layout = rng.permutation(count)
    placed = weights[np.ix_(layout, layout)] * (1 - np.eye(count))
    tried = rejected = 0
    while rejected < 3 * count:
        a, b = rng.integers(count, size=(2, min(_PROPOSALS_AT_A_TIME, 3 * count - rejected)))
        # The two swapped pixels stay as far from each other as they were.
        change = np.einsum("ij,ij->i", placed[a] - placed[b], distances[b] - distances[a])
        better = change + 2 * placed[a, b] * distances[a, b] < -1e-9
        if not better.any():
            tried, rejected = tried + len(a), rejected + len(a)
            continue
        first = int(better.argmax())
        pair, swapped = [a[first], b[first]], [b[first], a[first]]
        layout[pair], placed[pair] = layout[swapped], placed[swapped]
        placed[:, pair] = placed[:, swapped]
        tried, rejected = tried + first + 1, 0
    return layout, tried


def chain(weights: np.ndarray) -> np.ndarray:
    """An order in which each ratio follows the one, of those left, that it is most correlated with."""
    order, left = [], np.ones(len(weights), bool)
    pull = weights.sum(axis=1)
    for _ in range(len(weights)):
        order.append(int(np.where(left, pull, -1).argmax()))
        left[order[-1]], pull = False, weights[order[-1]]
    return np.array(order, np.intp)
