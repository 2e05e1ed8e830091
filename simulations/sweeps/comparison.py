"""What a sweep's runs show. Runs with one seed share their rows, partition and start, so they are compared in pairs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from shared.study.settings import Study
from simulations.sweeps.grid import VARIANT, Run

Metrics = dict[str, Any]


@dataclass(frozen=True)
class Estimate:
    mean: float
    margin: float | None
    """Half the width of Student's interval. One value has none."""

    @classmethod
    def of(cls, values: Sequence[float], *, comparisons: int = 1) -> "Estimate | None":
        """A 95% interval, widened by Bonferroni's rule so that several hold together."""
        if len(values) < 2:
            return cls(values[0], None) if values else None
        error = np.std(values, ddof=1) / np.sqrt(len(values))
        return cls(float(np.mean(values)), float(error * stdtrit(len(values) - 1, 1 - 0.025 / comparisons)))

    @property
    def clearly_negative(self) -> bool:
        return self.margin is not None and self.mean + self.margin < 0

    def spelt(self, form: str = ".3f") -> str:
        return format(self.mean, form) + ("" if self.margin is None else f" ± {self.margin:.3f}")


@dataclass(frozen=True)
class Cell:
    """One combination of the varied settings."""

    values: dict[str, str]
    study: Study
    runs: dict[int, Metrics]
    """By seed. Runs that failed are missing."""

    @property
    def name(self) -> str:
        """The first varied setting, which is the one compared."""
        return _named(list(self.values.items())[:1])

    @property
    def condition(self) -> str:
        """The other varied settings, under which the first is compared."""
        return _named(list(self.values.items())[1:])

    def figure(self, model: str, key: str) -> dict[int, float]:
        return {seed: value for seed, run in self.runs.items() if (value := run.get(model, {}).get(key)) is not None}

    @property
    def precisions(self) -> dict[int, float]:
        """By seed, the average precision of what banks would use: their fine-tuned models, where a run has them."""
        return self.figure("federated", "average_precision") | self.figure("fine_tuned", "average_precision")

    def estimate(self, model: str | None = None, key: str = "average_precision") -> Estimate | None:
        return Estimate.of(list((self.figure(model, key) if model else self.precisions).values()))


def _named(values: list[tuple[str, str]]) -> str:
    return ", ".join(value if key == VARIANT else f"{key} = {value}" for key, value in values)


def gather(runs: Sequence[Run], results: Sequence[Metrics | str]) -> list[Cell]:
    cells: dict[tuple[str, ...], Cell] = {}
    for run, result in zip(runs, results, strict=True):
        cell = cells.setdefault(tuple(run.cell.values()), Cell(run.cell, run.study, {}))
        if not isinstance(result, str):
            cell.runs[run.study.seed] = result
    return list(cells.values())


@dataclass(frozen=True)
class Contest:
    """The cells under one condition, each against the one with the highest mean average precision."""

    cells: list[Cell]
    best: Cell | None
    gaps: dict[str, Estimate | None]

    def verdict(self, cell: Cell) -> str:
        if cell is self.best:
            return "highest"
        gap = self.gaps.get(cell.name)
        if self.best and cell.precisions == self.best.precisions:
            return "identical"
        if gap is None or gap.margin is None:
            return "cannot tell"
        if gap.clearly_negative:
            return "clearly worse"
        # Calling this noise would make it look safer than a setting whose smaller gap is clear.
        clear = [each.mean for each in self.gaps.values() if each and each.clearly_negative]
        return "lower but unsteady" if clear and gap.mean < max(clear) else "within noise"

    def finding(self) -> str:
        condition = self.cells[0].condition
        lead = f"With {condition}: " if condition else ""
        if self.best is None or (top := self.best.estimate()) is None:
            return f"{lead}No run has a quality figure: they failed, or the test rows hold no frauds."
        by_verdict = {
            verdict: [cell for cell in self.cells if self.verdict(cell) == verdict]
            for verdict in ("clearly worse", "within noise", "cannot tell", "identical", "lower but unsteady")
        }
        worse, alike, unknown, same, unsteady = (_listed(cells) for cells in by_verdict.values())
        figure = f"average precision {top.mean:.3f}"
        if not worse and alike:
            text = f"The differences are within noise. The highest mean is for {self.best.name} ({figure})."
        else:
            text = f"The highest mean is for {self.best.name} ({figure})."
            text += f" That is clearly better than {worse}." * bool(worse)
            text += f" Its lead over {alike} is within noise." * bool(alike)
        text += f" Its lead over {unsteady} is large, but varies too much by seed to be sure." * bool(unsteady)
        text += f" It is identical to {same}: that change has no effect on this figure here." * bool(same)
        tested = [cell.figure("federated", "test_frauds") for cell in self.cells]
        if any(len({each[seed] for each in tested if seed in each}) > 1 for seed in self.best.runs):
            text += " These settings are tested on different rows, so some of any gap may come from that."
        return lead + text + f" There are too few runs to compare it with {unknown}." * bool(unknown)


def _listed(cells: list[Cell]) -> str:
    values = [next(iter(cell.values.values())) for cell in cells]
    return " and ".join(filter(None, [", ".join(values[:-1]), *values[-1:]]))


def contests(cells: Sequence[Cell]) -> list[Contest]:
    groups: dict[str, list[Cell]] = {}
    for cell in cells:
        groups.setdefault(cell.condition, []).append(cell)
    return [_contest(group) for group in groups.values()]


def _contest(cells: list[Cell]) -> Contest:
    precisions = {cell.name: cell.precisions for cell in cells}
    measured = [cell for cell in cells if precisions[cell.name]]
    # Ranked on the seeds that all share, or a setting could win by failing on the hardest seed.
    shared = set.intersection(*(set(precisions[cell.name]) for cell in measured)) if measured else set()
    best = max(
        measured,
        key=lambda cell: np.mean([precisions[cell.name][s] for s in shared or precisions[cell.name]]),
        default=None,
    )
    top = precisions[best.name] if best else {}
    # The highest is picked after the fact, so any pair might have been the one compared.
    pairs = max(1, math.comb(len(cells), 2))
    gaps = {
        name: Estimate.of([value - top[seed] for seed, value in own.items() if seed in top], comparisons=pairs)
        for name, own in precisions.items()
    }
    return Contest(cells, best, gaps)


def contest_table(contest: Contest) -> list[list[str]]:
    """A header, and a row for each cell."""
    cells = contest.cells
    others = {"alone": "Alone", "pooled": "Pooled"}
    others = {model: title for model, title in others.items() if any(cell.estimate(model) for cell in cells)}

    def mean(cell: Cell, model: str, key: str, form: str, unit: float = 1) -> str:
        estimate = cell.estimate(model, key)
        return format(estimate.mean / unit, form) if estimate else ""

    key = next(iter(cells[0].values))
    rows = [[key, "Average precision", "Gap to highest", "Verdict", *others.values(), "AUROC", "Rounds", "MB sent"]]
    for cell in cells:
        precision, gap = cell.estimate(), contest.gaps[cell.name]
        rows.append(
            [
                cell.values[key],
                precision.spelt() if precision else "undefined" if cell.runs else "failed",
                gap.spelt("+.3f") if gap and cell is not contest.best else "",
                contest.verdict(cell),
                *(mean(cell, model, "average_precision", ".3f") for model in others),
                mean(cell, "federated", "roc_auc", ".3f"),
                str(cell.study.training.rounds),
                mean(cell, "run", "bytes_sent", ",.1f", 1e6),
            ]
        )
    return rows
