"""Whether new rows still look like the training rows, by the population stability index of each number."""

import numpy as np
import pandas as pd

from shared.sums.release import Arrays

DRIFTED = 0.25
_FEWEST_ROWS, _LEAST_SHARE, _NAMED = 200, 1e-3, 5


class Drift:
    def __init__(self, names: list[str], facts: Arrays) -> None:
        """`names` are the columns that the fact `bands` starts with."""
        self._names = names if "bands" in facts else []
        self._facts, self._counts = facts, np.zeros_like(facts.get("band_shares", np.zeros((0, 0))), float)

    def add(self, table: pd.DataFrame) -> None:
        for name, edges, counts in zip(self._names, self._facts.get("bands", ()), self._counts, strict=False):
            values = table[name].to_numpy()
            values = values[:: 1 + len(values) // 20_000]  # a sample is plenty
            counts += np.bincount(
                np.searchsorted(edges, values[~np.isnan(values)], side="right"), minlength=len(counts)
            )

    def indices(self) -> dict[str, float]:
        found = {}
        for name, usual, counts in zip(self._names, self._facts.get("band_shares", ()), self._counts, strict=False):
            if counts.sum() >= _FEWEST_ROWS and usual.any():
                now, usual = np.maximum(counts / counts.sum(), _LEAST_SHARE), np.maximum(usual, _LEAST_SHARE)
                found[name] = float((now - usual) @ np.log(now / usual))
        return found

    def warning(self) -> str | None:
        drifted = sorted(((index, name) for name, index in self.indices().items() if index > DRIFTED), reverse=True)
        if not drifted:
            return None
        named = ", ".join(f"{name} {index:.2f}" for index, name in drifted[:_NAMED])
        more = f" and {len(drifted) - _NAMED} more" * (len(drifted) > _NAMED)
        return (
            f"These rows have drifted from the training data (PSI: {named}{more}). Check their units, or train again."
        )
