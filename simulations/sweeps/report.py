"""The report of a sweep."""

from itertools import zip_longest
from pathlib import Path

import numpy as np
import tomli_w

from shared.reports import charts
from shared.reports.page import Section, write_page
from shared.reports.wording import source_name
from shared.study.settings import Study
from simulations.sweeps.comparison import Cell, Contest, contest_table, contests, figure_name
from simulations.sweeps.grid import VARIANT

_CHARTED_CONDITIONS, _CHARTED_CURVES = 12, 8


def write_sweep_report(out: Path, study: Study, cells: list[Cell], failures: list[str]) -> None:
    compared, seeds = contests(cells), study.sweep.seeds
    keys = [key for key in cells[0].values if key != VARIANT]
    sections = [_section(contest, charted=len(compared) <= _CHARTED_CONDITIONS) for contest in compared]
    sections.append(Section("How to read this", _method(study)))
    if failures:
        sections.append(Section("Runs that failed", "They are left out above.", listing="\n".join(failures)))
    settings = tomli_w.dumps(study.model_dump(exclude_none=True, exclude_unset=True))
    sections.append(
        Section("Settings", "Those that differ from the defaults. results.csv has every run.", listing=settings)
    )
    write_page(
        out / "report.html",
        title=f"Comparing {' and '.join([*['variants'] * (VARIANT in cells[0].values), *keys])}",
        subtitle=f"{source_name(study)}. {len(cells)} settings, each run with {seeds} seed{'s' * (seeds != 1)}.",
        findings=findings(compared) + [f"{len(failures)} of the runs failed."] * bool(failures),
        sections=sections,
    )


def findings(compared: list[Contest]) -> list[str]:
    said = [contest.finding() for contest in compared]
    if len(compared) == 1 and (saving := _saving(compared[0])):
        said.append(saving)
    return said


def _saving(contest: Contest) -> str | None:
    """Where quality cannot decide, traffic can."""
    alike = [cell for cell in contest.cells if contest.verdict(cell) in ("highest", "within noise", "identical")]
    sent = {cell.name: estimate.mean for cell in alike if (estimate := cell.estimate("run", "bytes_sent"))}
    if contest.best is None or contest.best.name not in sent:
        return None
    cheapest = min(sent, key=sent.__getitem__)
    if sent[cheapest] > 0.8 * sent[contest.best.name]:
        return None
    return (
        f"Of the settings within noise of the highest, {cheapest} sends the least: "
        f"{sent[cheapest] / 1e6:,.1f} MB against {sent[contest.best.name] / 1e6:,.1f} MB."
    )


def _section(contest: Contest, *, charted: bool) -> Section:
    cells, drawn = contest.cells, []
    key = next(iter(cells[0].values))
    estimates = {
        cell.values[key]: (each.mean, each.mean - (each.margin or 0), each.mean + (each.margin or 0))
        for cell in cells
        if (each := cell.estimate())
    }
    if charted and estimates:
        caption = f"The mean for each value of {key}, with its 95% interval. Higher is better."
        drawn.append(
            charts.intervals(caption, estimates, x=f"On test rows: {figure_name(cells[0].study.sweep.figure)}")
        )
    curves = {cell.values[key]: curve for cell in cells[:_CHARTED_CURVES] if (curve := _mean_curve(cell))}
    if charted and curves:
        caption = "Learning curves, as means over seeds. Each point is one aggregation."
        drawn.append(
            charts.lines(
                caption, curves, x="Local epochs so far", y="Average precision on validation rows", whole_x=True
            )
        )
    title = f"With {cells[0].condition}" if cells[0].condition else "Results"
    return Section(title, charts=drawn, table=contest_table(contest))


def _mean_curve(cell: Cell) -> charts.Series | None:
    curves = (run["run"]["curve"] for run in cell.runs.values() if "run" in run)
    # Runs that stop early have shorter curves.
    points = zip_longest(*([point["validation_average_precision"] for point in curve] for curve in curves))
    values = np.ma.masked_invalid(np.array(list(points), float).T)
    if not values.count():
        return None
    epochs = cell.study.training.local_epochs * np.arange(1, values.shape[1] + 1)
    return epochs.tolist(), values.mean(axis=0).tolist()


def _method(study: Study) -> str:
    text = (
        "Average precision is the mean precision at which frauds are found: 1 is perfect, and guessing gets the fraud "
        "rate. Each ± is a 95% interval over seeds. Runs with the same seed share their luck, so a gap is measured "
        "seed by seed, and can be clear even where two intervals overlap. The intervals of the gaps are widened for "
        "the number of comparisons. Within noise means that these runs cannot tell two settings apart, not that they "
        "are equal: more seeds may. MB sent counts the messages in both directions."
    )
    if study.sweep.reference:
        text += " Against a reference, intervals are plain, and verdicts follow paired t-tests corrected by Holm."
    if study.split.folds:
        text += (
            " Here the intervals and tests are over folds, each the mean of its seeds. No fold touches the test rows."
        )
    elif study.simulation.data and study.data.time:
        text += " Every seed is tested on the same rows, so the intervals leave out the luck of that period."
    return text
