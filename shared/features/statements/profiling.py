"""The surveys that find the line items, put every feature on one scale, and make the first cut of the ratios."""

from typing import Any

import numpy as np

from shared.features.blocks import tensor_blocks
from shared.features.evidence import BINS, positions
from shared.features.scaling import MAX_SQUASHED, MIDDLES, Scaling, bands, count_cells, squashed, zero_filled
from shared.features.statements.encoding import StatementEncoding
from shared.sums.release import Arrays, Declared, Release, bounded_sum
from shared.sums.survey import Survey

_ITEM_SIZE, _ITEM_SHARE = 200.0, 0.1
_LEAST_VARIANCE = 1e-6  # below this a ratio is a constant, give or take rounding
_SMALLEST_CLASS = 3  # the sum and the sum of squares of fewer rows give away each one's accounts
_COUNT = Declared((), sensitivity=1)


def screened(samples: Arrays) -> np.ndarray:
    """Which samples have a say in screening: the labelled ones that are not gray, or none if a class is too small."""
    rows = ~np.isnan(samples["label"]) & ~samples.get("gray", np.False_)
    _, sizes = np.unique(samples["label"][rows], return_counts=True)
    return rows & (sizes >= _SMALLEST_CLASS).all()


def best(scores: np.ndarray, among: np.ndarray, count: int) -> np.ndarray:
    """The `count` candidates with the highest scores, in their own order, and -1 for each that is lacking."""
    order = np.argsort(-scores, kind="stable")
    kept = np.sort(among[order][among[order] >= 0][:count])
    return np.pad(kept, (0, count - len(kept)), constant_values=-1)


def _added(answers: Any) -> Arrays:
    total = next(answers)
    for answer in answers:
        total = {name: total[name] + array for name, array in answer.items()}
    return total


class LineItems(Survey[Arrays]):
    """Which columns are amounts of money, and full enough to be paired."""

    def __init__(self, encoding: StatementEncoding) -> None:
        self._encoding, self._scaling = encoding, Scaling(len(encoding.columns.financial))
        self.release = Release("items", self._scaling.ranges | {"rows": _COUNT}, budget_share=0.02)

    def answer(self, subject: Arrays, facts: Arrays) -> Arrays:
        return self._scaling.answer_ranges(subject["books"][:, -1]) | {"rows": np.array(len(subject["books"]))}

    def conclude(self, total: Arrays, facts: Arrays) -> Arrays:
        columns, counts = self._encoding.columns, total["magnitudes"]
        present, places = counts.sum(axis=1), np.arange(len(counts))
        large = counts[:, np.abs(MIDDLES) >= _ITEM_SIZE].sum(axis=1) >= _ITEM_SHARE * present
        usable = (large | np.isin(places, list(columns.items.values()))) & ~np.isin(
            columns.financial, list(columns.ready)
        )
        usable &= present >= max(1, (1 - self._encoding.study.statements.max_missing) * total["rows"])
        # The same histogram twice is the same item under two names.
        usable &= np.isin(places, np.unique(counts, axis=0, return_index=True)[1])
        items = best(present, np.where(usable, places, -1), self._encoding.pool.slots)
        mean_size = np.append(counts @ np.abs(MIDDLES) / np.maximum(present, 1), np.inf)
        return {"items": items[np.argsort(mean_size[items], kind="stable")]} | bands(counts)


class Ranges(Survey[Arrays]):
    def __init__(self, encoding: StatementEncoding) -> None:
        self._encoding, self._scaling = encoding, Scaling(encoding.features)
        self.release = Release("ranges", self._scaling.ranges, budget_share=0.05)

    def answer(self, subject: Arrays, facts: Arrays) -> Arrays:
        values = (self._encoding.this_year(batch, facts).numpy() for batch in tensor_blocks(subject))
        return _added(map(self._scaling.answer_ranges, values))

    def conclude(self, total: Arrays, facts: Arrays) -> Arrays:
        return self._scaling.conclude_ranges(total)


class Moments(Survey[Arrays]):
    """Means and spreads, and each ratio's point-biserial correlation with the label."""

    def __init__(self, encoding: StatementEncoding, shortlist: int) -> None:
        self._encoding, self._scaling, self._shortlist = encoding, Scaling(encoding.features), shortlist
        by_class = bounded_sum((2, 3, encoding.pool.size), each=MAX_SQUASHED**2, sensitivity=np.inf)
        self.release = Release("moments", self._scaling.moments | {"rows": _COUNT, "classes": by_class}, 0.05)

    def answer(self, subject: Arrays, facts: Arrays) -> Arrays:
        def of(batch: dict[str, Any]) -> Arrays:
            raw = self._encoding.this_year(batch, facts)
            values = squashed(raw, facts)[:, : self._encoding.pool.size].double()
            member = ((batch["label"] == batch["label"].new_tensor([[0], [1]])) & batch["screened"]).double()
            powers = (~values.isnan()).double(), zero_filled(values), zero_filled(values).square()
            classes = np.stack([(member @ power).numpy() for power in powers], axis=1)
            return self._scaling.answer_moments(raw.numpy(), facts) | {"rows": np.array(len(raw)), "classes": classes}

        return _added(map(of, tensor_blocks(subject | {"screened": screened(subject)})))

    def conclude(self, total: Arrays, facts: Arrays) -> Arrays:
        correlation, candidates = self._correlations(total), np.arange(self._encoding.pool.size)
        shortlist = best(np.abs(correlation), np.where(self._usable(total), candidates, -1), self._shortlist)
        return self._scaling.conclude_moments(total) | {
            "correlation": correlation.astype(np.float32),
            "ratios": shortlist,
        }

    def remarks(self, total: Arrays) -> list[str]:
        if not self._encoding.kept or self._usable(total).any():
            return []
        return ["No ratio is full enough and correlated enough to keep. Raise max-missing, or lower min-correlation."]

    def _usable(self, total: Arrays) -> np.ndarray:
        settings, size = self._encoding.study.statements, self._encoding.pool.size
        varies = total["squares"] * total["present"] - total["sums"] ** 2 > _LEAST_VARIANCE * total["present"] ** 2
        full = total["present"] >= (1 - settings.max_missing) * total["rows"]
        return (varies & full)[:size] & (np.abs(self._correlations(total)) >= settings.min_correlation)

    @staticmethod
    def _correlations(total: Arrays) -> np.ndarray:
        (frauds, fraud_sum, _), (rows, sums, squares) = total["classes"][1], total["classes"].sum(axis=0)
        scatter = rows * squares - sums**2
        spreads = np.sqrt(scatter * (scatter > _LEAST_VARIANCE * rows**2) * frauds * (rows - frauds))
        return (rows * fraud_sum - frauds * sums) / np.where(spreads > 0, spreads, np.inf)


class Ranks(Survey[Arrays]):
    """Each kept feature's distribution, as a curve from a standard value to a rank with a spread of 1."""

    def __init__(self, encoding: StatementEncoding) -> None:
        self._encoding = encoding
        sizes = {"financial": encoding.kept} | {name: len(own) for name, own in encoding.other_names.items()}
        arrays = {name: Declared((size, BINS + 1), sensitivity=size**0.5) for name, size in sizes.items() if size}
        self.release = Release("ranks", arrays, budget_share=0.05)

    def answer(self, subject: Arrays, facts: Arrays) -> Arrays:
        def of(batch: dict[str, Any]) -> Arrays:
            now = {
                name: each[:, -1] if each.dim() == 3 else each
                for name, each in self._encoding.standard(batch, facts).items()
            }
            return {name: count_cells(positions(values).round().numpy(), BINS + 1) for name, values in now.items()}

        return _added(map(of, tensor_blocks(subject)))

    def conclude(self, total: Arrays, facts: Arrays) -> Arrays:
        def curves(counts: np.ndarray) -> np.ndarray:
            ranks = (counts.cumsum(axis=1) - counts / 2 - counts.sum(axis=1, keepdims=True) / 2) / np.maximum(
                counts.sum(axis=1, keepdims=True), 1
            )
            return np.pad(12**0.5 * ranks, ((0, 0), (0, 1))).astype(np.float32)

        return {f"ranks of {name}": curves(counts[:, :BINS]) for name, counts in total.items()}
