"""An institution's release log, as a table."""

from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from client.release_log import LEDGER, LOG, ReleaseLog
from shared.study.privacy import Policy


def print_log(folder: Path, *, each: bool) -> None:
    entries = list(ReleaseLog(folder / LOG).entries())
    groups: dict[Any, list[dict[str, Any]]] = {}
    for number, entry in enumerate(filter(None, entries)):
        groups.setdefault(number if each else (entry["run"], entry["what"], entry.get("refused")), []).append(entry)

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name in ("First sent (UTC)", "What", "Times", "Shapes", "Bytes", "Masked", "Run's epsilon"):
        table.add_column(name, overflow="fold", justify="right" if name in ("Times", "Bytes") else "left")
    for group in groups.values():
        first, last = group[0], group[-1]
        shapes = "\n".join(
            f"{name} {'x'.join(map(str, shape)) or 1}" for name, shape in first.get("shapes", {}).items()
        )
        table.add_row(
            first["time"][:19].replace("T", " "),
            first["what"],
            f"{len(group):,}",
            f"refused: {first['refused']}" if "refused" in first else shapes or "no row data",
            f"{sum(entry.get('bytes', 0) for entry in group):,}",
            {True: "yes", False: "no", None: ""}[first.get("masked")],
            f"{last['epsilon']:.3f}" if "epsilon" in last else "no noise" if shapes else "",
        )
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(table)
    if damaged := entries.count(None):
        console.print(f"{damaged} of the log's lines are damaged, and are not shown.")
    if (folder / LEDGER).exists():
        from client.privacy.ledger import Ledger

        delta = Policy().max_delta
        console.print(
            f"All private runs together: epsilon {Ledger(folder / LEDGER).epsilon(delta):.3f} at delta {delta:g}."
        )
