"""Working through many rows a stretch at a time, so that temporary arrays stay small."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from shared.sums.release import Arrays

_ROWS = 2_048


def blocks(rows: int, size: int = _ROWS) -> Iterator[slice]:
    """At least one, even of no rows."""
    return (slice(start, start + size) for start in range(0, max(rows, 1), size))


def tensor_blocks(samples: Arrays, size: int = _ROWS) -> Iterator[dict[str, Tensor]]:
    for rows in blocks(len(next(iter(samples.values()))), size):
        yield {
            name: torch.from_numpy(np.require(array[rows], requirements=["C", "W"])) for name, array in samples.items()
        }


def in_blocks(function: Callable[[dict[str, Tensor]], Tensor], samples: Arrays) -> np.ndarray:
    whole, count = None, len(next(iter(samples.values())))
    for rows, batch in zip(blocks(count), tensor_blocks(samples), strict=True):
        part = function(batch).numpy()
        whole = np.empty((count, *part.shape[1:]), part.dtype) if whole is None else whole
        whole[rows] = part
    assert whole is not None
    return whole
