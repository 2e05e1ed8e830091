"""The command line. Heavy imports wait inside the commands, so that help is instant."""

import signal
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from fedfraud import client_commands, consortium_commands
from fedfraud.options import with_study
from shared.errors import FedfraudError, InputError, RunError
from shared.study.files import parse_assignments, setting_help
from shared.study.settings import MAX_MEMBERS, Study

app = typer.Typer(
    help="Train fraud detectors across institutions without sharing rows.",
    no_args_is_help=True,
    add_completion=False,
    # Tracebacks with local variables would print customers' rows.
    pretty_exceptions_enable=False,
)
generate = typer.Typer(help="Write generated data.", no_args_is_help=True)
app.add_typer(generate, name="generate")
app.add_typer(consortium_commands.commands, name="consortium")
app.add_typer(client_commands.commands, name="client")

Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the output file if it exists.")]


@app.command()
@with_study
def simulate(
    study: Study,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where results go. Unset, a new folder in runs/.")
    ] = None,
) -> None:
    """Deal a table to simulated banks and train them together. With no arguments, on generated data."""
    from fedfraud.terminal import starting, terminal_progress

    with terminal_progress() as progress:
        with starting(progress):
            from simulations import simulate, summary
        simulation = simulate.simulate(study, out, progress=progress)
    summary.print_summary(simulation)


@app.command()
@with_study
def sweep(
    study: Study,
    vary: Annotated[
        list[str] | None, typer.Option(metavar="KEY=V1,V2", help="A setting, and the values to try. Repeats.")
    ] = None,
    seeds: Annotated[int | None, typer.Option(metavar="N", help=setting_help("seeds"))] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where results go. Unset, a folder in runs/ named after the sweep."),
    ] = None,
) -> None:
    """Compare settings over several seeds. The same command resumes a sweep that was interrupted."""
    from fedfraud.terminal import starting, terminal_progress
    from simulations.sweeps.grid import with_options

    study = with_options(study, vary or [], seeds)
    with terminal_progress() as progress:
        with starting(progress):
            from simulations import summary
            from simulations.sweeps import sweep
        result = sweep.sweep(study, out, progress=progress)
    summary.print_sweep(result)
    if result.failures:
        raise RunError(f"{len(result.failures)} of the runs failed. The first: {result.failures[0]}")


@app.command()
def score(
    model: Annotated[Path, typer.Argument(help="A run's model folder.")],
    file: Annotated[Path, typer.Argument(help="The rows to score. Earlier rows serve as history.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A CSV or Parquet file with one row for each input row.")],
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="How this file is spelt, such as day-first=true."),
    ] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Add the reasons for each alert.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Give each row of a file a fraud score and an alert."""
    from fedfraud.files import check_writable, score_file, write_table

    if out.resolve() == file.resolve():
        raise InputError(f"The scores would replace {file} itself. Choose another --out.")
    check_writable(out, overwrite=overwrite)
    scores = score_file(model, file, parse_assignments(assignments or []), explain=explain)
    write_table(scores, out)
    typer.echo(f"Scored {len(scores):,} rows, with {scores['alert'].sum():,} alerts: {out}")


def _add_generator(kind: str, description: str) -> None:
    @generate.command(kind, help=description)
    def command(
        out: Annotated[Path, typer.Option(metavar="PATH", help="A CSV or Parquet file.")],
        rows: Annotated[int | None, typer.Option(min=10, max=50_000_000, help=setting_help("rows"))] = None,
        banks: Annotated[int, typer.Option(min=1, max=MAX_MEMBERS, help="How many institutions.")] = 5,
        seed: Annotated[int, typer.Option(min=0)] = 0,
        overwrite: Overwrite = False,
    ) -> None:
        from fedfraud.files import check_writable, write_table

        check_writable(out, overwrite=overwrite)
        generator = import_module(f"simulations.generators.{kind}")
        # The scheme gives the label away, and would be taken for a feature.
        table = generator.generate(rows=rows or generator.ROWS, banks=banks, seed=seed).drop(columns="scheme")
        write_table(table, out)
        typer.echo(f"Wrote {len(table):,} generated rows, {table['fraud'].sum():,} of them fraud: {out}")


_add_generator("transactions", "Card payments with stolen cards, card testing and compromised terminals.")
_add_generator("statements", "Firms' annual statements, with chronic and acute schemes, indicators and text.")


def main() -> None:
    # Leaving by an exception lets workers and temporary folders be cleaned up.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="fedfraud")
    except FedfraudError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
