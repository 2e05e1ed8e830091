"""The command line. Heavy imports wait inside the commands, so that help is instant."""

import signal
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from fedfraud import client_commands, consortium_commands, model_commands
from fedfraud.options import Overwrite, with_study
from shared.errors import FedfraudError, InputError, RunError
from shared.storage import new_private_folder
from shared.study.files import load_study, parse_assignments, setting_help
from shared.study.settings import MAX_MEMBERS, Study
from simulations.studies import find_study

app = typer.Typer(
    help="Train fraud detectors across institutions without sharing rows.",
    no_args_is_help=True,
    add_completion=False,
    # Tracebacks with local variables would print customers' rows.
    pretty_exceptions_enable=False,
)
generate = typer.Typer(help="Write generated data.", no_args_is_help=True)
app.add_typer(model_commands.commands)
app.add_typer(generate, name="generate")
app.add_typer(consortium_commands.commands, name="consortium")
app.add_typer(client_commands.commands, name="client")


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
def check(
    file: Annotated[Path, typer.Argument(help="An export.")],
    study: Annotated[
        str | None, typer.Option(metavar="STUDY.toml", help="Hold the file to this study, and draft none.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Where to save the draft.")] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="What need not be guessed, as in label=Class."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Profile an export, warn of what would spoil a run, and draft a study."""
    from shared.reports.console import plain_console, print_table
    from shared.tables.writer import check_writable
    from simulations.checking import check_file

    if out:
        check_writable(out, overwrite=overwrite)
    stated = load_study(find_study(study) if study else None, parse_assignments(assignments or []))
    checked, console = check_file(file, stated, guess=study is None), plain_console()
    print_table(checked.profile)
    console.print(f"{file.name} has {checked.rows:,} rows.")
    for text in [f"Warning: {each.text}" for each in checked.suspicions] or ["Nothing looks wrong."]:
        console.print(text, soft_wrap=True)
    if checked.draft:
        console.print(f"\n# A study to start from. The roles are guesses.\n{checked.draft}", soft_wrap=True)
        if out:
            out.parent.mkdir(parents=True, exist_ok=True)
            out.write_text(checked.draft, encoding="utf-8")
            console.print(f"Saved. Read it over, and then run: fedfraud simulate {out}", soft_wrap=True)


def _add_generator(kind: str, description: str) -> None:
    @generate.command(kind, help=description)
    def command(
        out: Annotated[Path, typer.Option(metavar="PATH", help="A CSV or Parquet file, or for videos a new folder.")],
        rows: Annotated[int | None, typer.Option(min=10, max=50_000_000, help=setting_help("rows"))] = None,
        banks: Annotated[int, typer.Option(min=1, max=MAX_MEMBERS, help="How many institutions.")] = 5,
        seed: Annotated[int, typer.Option(min=0)] = 0,
        overwrite: Overwrite = False,
    ) -> None:
        from shared.tables.writer import check_writable, write_table

        generator = import_module(f"simulations.generators.{kind}")
        if hasattr(generator, "write"):
            if not overwrite:
                new_private_folder(out)
            manifest = generator.write(out, rows=rows or generator.ROWS, banks=banks, seed=seed)
            typer.echo(f"Wrote {len(manifest):,} generated clips, {manifest['label'].sum():,} of them scams: {out}")
            return
        check_writable(out, overwrite=overwrite)
        # The scheme gives the label away, and would be taken for a feature.
        table = generator.generate(rows=rows or generator.ROWS, banks=banks, seed=seed).drop(columns="scheme")
        write_table([table], out)
        typer.echo(f"Wrote {len(table):,} generated rows, {table['fraud'].sum():,} of them fraud: {out}")


_add_generator("transactions", "Card payments with stolen cards, card testing and compromised terminals.")
_add_generator("statements", "Firms' annual statements, with chronic and acute schemes, indicators and text.")
_add_generator("ledger", "Balanced journal entries, with five named schemes.")
_add_generator("videos", "A folder of short clips with sound and comments, some of them scams.")


def main() -> None:
    # Leaving by an exception lets workers and temporary folders be cleaned up.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="fedfraud")
    except FedfraudError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
