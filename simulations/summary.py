"""The table that closes a run on the terminal."""

from rich import box
from rich.console import Console
from rich.table import Table

from shared.reports.wording import comparison_table, data_sentence
from simulations.simulate import Simulation


def print_summary(simulation: Simulation) -> None:
    console = Console(markup=False, highlight=False)
    header, *rows = comparison_table(simulation.metrics, simulation.study)
    table = Table(header[0], box=box.SIMPLE_HEAD)
    for name in header[1:]:
        table.add_column(name, justify="right", style="bold" if name == "Federated" else None)
    for row in rows:
        table.add_row(*row)
    console.print(table)
    console.print(data_sentence(simulation.metrics, simulation.study))
    # Unwrapped, so that the paths can be copied.
    console.print(f"Results are in {simulation.out}", soft_wrap=True)
    console.print(f"Open {simulation.out / 'report.html'} for the report.", soft_wrap=True)
