"""What a sweep's runs show. Runs with one seed share their rows, partition and start, so they are compared in pairs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

from shared.study.settings import Study
from simulations.sweeps.grid import VARIANT, Run

Metrics = dict[str, Any]


def figure_name(key: str) -> str:
    return key.replace("roc_auc", "AUROC").replace("f1", "F1").replace("_", " ")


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
    runs: dict[tuple[int, int], Metrics]
    """By fold, which is 0 if there are none, and seed. Runs that failed are missing."""

    @property
    def name(self) -> str:
        """The first varied setting, which is the one compared."""
        return _named(list(self.values.items())[:1])

    @property
    def condition(self) -> str:
        """The other varied settings, under which the first is compared."""
        return _named(list(self.values.items())[1:])

    def figure(self, model: str, key: str) -> dict[int, float]:
        """By seed or, with folds, by fold: one fold's seeds share their test rows, and are no separate evidence."""
        found: dict[int, list[float]] = {}
        for (fold, seed), run in self.runs.items():
            if (value := run.get(model, {}).get(key)) is not None:
                found.setdefault(fold or seed, []).append(value)
        return {repeat: float(np.mean(values)) for repeat, values in found.items()}

    @property
    def results(self) -> dict[int, float]:
        """The sweep's figure, for what banks would use: their fine-tuned models, where a run has them."""
        return self.figure("federated", self.study.sweep.figure) | self.figure("fine_tuned", self.study.sweep.figure)

    def estimate(self, model: str | None = None, key: str = "average_precision") -> Estimate | None:
        return Estimate.of(list((self.figure(model, key) if model else self.results).values()))


def _named(values: list[tuple[str, str]]) -> str:
    return ", ".join(value if key == VARIANT else f"{key} = {value}" for key, value in values)


def gather(runs: Sequence[Run], results: Sequence[Metrics | str]) -> list[Cell]:
    cells: dict[tuple[str, ...], Cell] = {}
    for run, result in zip(runs, results, strict=True):
        cell = cells.setdefault(tuple(run.cell.values()), Cell(run.cell, run.study, {}))
        if not isinstance(result, str):
            repeat = run.study.split.fold, run.study.seed
            cell.runs[repeat] = result
            # A rival is compared like any other setting, and comes from the first variant that has it.
            for name, figures in result.get("rivals", {}).items():
                values = run.cell | {next(iter(run.cell)): f"{name} (pooled)"}
                cells.setdefault(tuple(values.values()), Cell(values, run.study, {})).runs.setdefault(
                    repeat, {"federated": figures}
                )
    return list(cells.values())


@dataclass(frozen=True)
class Contest:
    """The cells under one condition, each against the reference or else the one with the highest mean."""

    cells: list[Cell]
    best: Cell | None
    gaps: dict[str, Estimate | None]
    chances: dict[str, float]
    """Against a reference, each paired test's p-value after Holm's correction."""

    @property
    def has_reference(self) -> bool:
        return self.best is not None and next(iter(self.best.values.values())) == self.best.study.sweep.reference

    def verdict(self, cell: Cell) -> str:
        if cell is self.best:
            return "reference" if self.has_reference else "highest"
        gap = self.gaps.get(cell.name)
        if self.best and cell.results == self.best.results:
            return "identical"
        if gap is None or gap.margin is None:
            return "cannot tell"
        if self.has_reference:
            return (
                "within noise"
                if self.chances[cell.name] >= 0.05
                else "clearly worse"
                if gap.mean < 0
                else "clearly better"
            )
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
        figure = f"{figure_name(self.best.study.sweep.figure)} {top.mean:.3f}"
        if self.has_reference:
            better = _listed([cell for cell in self.cells if self.verdict(cell) == "clearly better"])
            text = f"{lead}Against {self.best.name} ({figure}), after Holm's correction: "
            return f"{text}clearly better is {better or 'nothing'}, and clearly worse is {worse or 'nothing'}."
        if not worse and alike:
            text = f"The differences are within noise. The highest mean is for {self.best.name} ({figure})."
        else:
            text = f"The highest mean is for {self.best.name} ({figure})."
            text += f" That is clearly better than {worse}." * bool(worse)
            text += f" Its lead over {alike} is within noise." * bool(alike)
        text += f" Its lead over {unsteady} is large, but varies too much by seed to be sure." * bool(unsteady)
        text += f" It is identical to {same}: that change has no effect on this figure here." * bool(same)
        tested = [cell.figure("federated", "test_frauds") for cell in self.cells]
        if any(len({each[seed] for each in tested if seed in each}) > 1 for seed in self.best.results):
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
    results = {cell.name: cell.results for cell in cells}
    measured = [cell for cell in cells if results[cell.name]]
    # Ranked on the seeds that all share, or a setting could win by failing on the hardest seed.
    shared = set.intersection(*(set(results[cell.name]) for cell in measured)) if measured else set()
    best = max(
        measured,
        key=lambda cell: np.mean([results[cell.name][s] for s in shared or results[cell.name]]),
        default=None,
    )
    reference = [cell for cell in measured if next(iter(cell.values.values())) == cell.study.sweep.reference]
    best = reference[0] if reference else best
    top = results[best.name] if best else {}
    paired = {name: [value - top[seed] for seed, value in own.items() if seed in top] for name, own in results.items()}
    # The highest is picked after the fact, so any pair might have been the one compared.
    pairs = 1 if reference else max(1, math.comb(len(cells), 2))
    gaps = {name: Estimate.of(own, comparisons=pairs) for name, own in paired.items()}
    tested = {name: own for name, own in paired.items() if reference and name != reference[0].name and len(own) > 1}
    return Contest(cells, best, gaps, holm({name: _paired_test(own) for name, own in tested.items()}))


def _paired_test(differences: Sequence[float]) -> float:
    """Student's two-sided p-value."""
    error = max(np.std(differences, ddof=1) / np.sqrt(len(differences)), 1e-300)
    return float(2 * stdtr(len(differences) - 1, -abs(np.mean(differences)) / error))


def holm(chances: dict[str, float]) -> dict[str, float]:
    names = sorted(chances, key=chances.__getitem__)
    raised = np.maximum.accumulate([min(1, (len(names) - rank) * chances[name]) for rank, name in enumerate(names)])
    return dict(zip(names, raised.tolist(), strict=True))


def contest_table(contest: Contest) -> list[list[str]]:
    """A header, and a row for each cell."""
    cells = contest.cells
    others = {"alone": "Alone", "pooled": "Pooled"}
    others = {model: title for model, title in others.items() if any(cell.estimate(model) for cell in cells)}

    def mean(cell: Cell, model: str, key: str, form: str, unit: float = 1) -> str:
        estimate = cell.estimate(model, key)
        return format(estimate.mean / unit, form) if estimate else ""

    key = next(iter(cells[0].values))
    figure = cells[0].study.sweep.figure
    second = "roc_auc" if figure == "average_precision" else "average_precision"
    first, other = (name[0].upper() + name[1:] for name in map(figure_name, (figure, second)))
    against = ["Gap to reference", "p, Holm"] if contest.has_reference else ["Gap to highest"]
    rows = [[key, first, *against, "Verdict", *others.values(), other, "Rounds", "MB sent"]]
    for cell in cells:
        precision, gap = cell.estimate(), contest.gaps[cell.name]
        rows.append(
            [
                cell.values[key],
                precision.spelt() if precision else "undefined" if cell.runs else "failed",
                gap.spelt("+.3f") if gap and cell is not contest.best else "",
                *[format(contest.chances[cell.name], ".3f") if cell.name in contest.chances else ""]
                * contest.has_reference,
                contest.verdict(cell),
                *(mean(cell, model, figure, ".3f") for model in others),
                mean(cell, "federated", second, ".3f"),
                mean(cell, "run", "rounds", ".0f"),
                mean(cell, "run", "bytes_sent", ",.1f", 1e6),
            ]
        )
    return rows
