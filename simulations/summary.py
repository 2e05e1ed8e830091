"""The tables that close a run or a sweep on the terminal."""

from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

from shared.reports.console import plain_console, print_table
from shared.reports.wording import comparison_table, data_sentence, privacy_statement
from simulations.run_report import findings
from simulations.simulate import Simulation

if TYPE_CHECKING:
    from simulations.sweeps.sweep import SweepResult


def print_summary(simulation: Simulation) -> None:
    console = plain_console()
    print_table(comparison_table(simulation.metrics, simulation.study))
    console.print(data_sentence(simulation.metrics, simulation.study))
    console.print(findings(simulation.study, simulation.metrics)[0])
    if "privacy" in simulation.metrics:
        console.print(" ".join(privacy_statement(simulation.metrics)))
    _print_where(console, simulation.out)


def print_sweep(result: "SweepResult") -> None:
    from simulations.sweeps.comparison import contest_table, contests

    console = plain_console()
    for contest in contests(result.cells):
        print_table(contest_table(contest))
        console.print(contest.finding())
    _print_where(console, result.out)


def _print_where(console: Console, out: Path) -> None:
    # Unwrapped, so that the paths can be copied.
    console.print(f"\nResults are in {out}\nOpen {out / 'report.html'} for the report.", soft_wrap=True)
