"""The tables that close a run or a sweep on the terminal."""

from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

from shared.reports.wording import comparison_table, data_sentence, privacy_statement
from simulations.run_report import findings
from simulations.simulate import Simulation

if TYPE_CHECKING:
    from simulations.sweeps.sweep import SweepResult


def print_summary(simulation: Simulation) -> None:
    console = _console()
    _print_table(console, comparison_table(simulation.metrics, simulation.study))
    console.print(data_sentence(simulation.metrics, simulation.study))
    console.print(findings(simulation.study, simulation.metrics)[0])
    if "privacy" in simulation.metrics:
        console.print(" ".join(privacy_statement(simulation.metrics)))
    _print_where(console, simulation.out)


def print_sweep(result: "SweepResult") -> None:
    from simulations.sweeps.comparison import contest_table, contests

    console = _console()
    for contest in contests(result.cells):
        _print_table(console, contest_table(contest))
        console.print(contest.finding())
    _print_where(console, result.out)


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)


def _print_table(console: Console, rows: list[list[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(rows[0]):
        # A narrow terminal folds a cell, and never cuts a figure short.
        table.add_column(
            name, justify="right" if index else "left", overflow="fold", style="bold" * (name == "Federated")
        )
    for row in rows[1:]:
        table.add_row(*row)
    console.print(table)


def _print_where(console: Console, out: Path) -> None:
    # Unwrapped, so that the paths can be copied.
    console.print(f"\nResults are in {out}\nOpen {out / 'report.html'} for the report.", soft_wrap=True)
