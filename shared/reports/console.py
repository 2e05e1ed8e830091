"""Tables on the terminal. Users' text stays text, and is never read as markup."""

from rich import box
from rich.console import Console
from rich.table import Table


def plain_console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)


def print_table(rows: list[list[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(rows[0]):
        # A narrow terminal folds a cell, and never cuts a figure short.
        table.add_column(
            name, justify="right" if index else "left", overflow="fold", style="bold" * (name == "Federated")
        )
    for row in rows[1:]:
        table.add_row(*row)
    plain_console().print(table)
