"""The commands that put a trained model to work: score, export and serve."""

import os
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedfraud.options import Overwrite
from shared.errors import InputError
from shared.progress import PrintedProgress
from shared.storage import write_atomically
from shared.study.files import full_key, parse_assignments

if TYPE_CHECKING:
    import pandas as pd

    from shared.model import Model
    from shared.scoring.reading import Reading

commands = typer.Typer()

ModelFolder = Annotated[Path, typer.Argument(metavar="MODEL", help="A run's model folder.")]
Spelling = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="How the rows are spelt, such as day-first=true.")
]

SignalsFolder = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The consortium's signals, if they are not beside the model.")
]

_SHORTEST_TOKEN = 16


def _opened(folder: Path, assignments: list[str] | None, signals: Path | None = None) -> tuple["Model", "Reading"]:
    from fedfraud.terminal import starting
    from shared.progress import Progress

    with starting(Progress()):
        from shared.model import Model

    model, stated = Model.load(folder, signals).in_use(PrintedProgress()), parse_assignments(assignments or [])
    return model, model.reading(
        {full_key(key).removeprefix("data.").replace("-", "_"): value for key, value in stated.items()}
    )


@commands.command()
def score(
    folder: ModelFolder,
    file: Annotated[
        Path, typer.Argument(help="The rows to score, or a folder of clips. Earlier rows serve as history.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A CSV or Parquet file with one row for each input row.")],
    explain: Annotated[bool, typer.Option("--explain", help="Add the reasons for each alert.")] = False,
    alert_budget: Annotated[
        str | None,
        typer.Option(
            metavar="N|SHARE", help="Alert on the riskiest rows, as in 200, 0.01 or 1%, and not by the threshold."
        ),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="SECONDS|SHARE", help="Score only the start of each video, as in 10 or 30%.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COL", help="A column to copy. Repeats. Unset, all that are no features."),
    ] = None,
    signals: SignalsFolder = None,
    assignments: Spelling = None,
    overwrite: Overwrite = False,
) -> None:
    """Give each row of a file a fraud score and an alert."""
    from shared.tables.writer import check_writable, write_table

    if out.resolve() == file.resolve():
        raise InputError(f"The scores would replace {file} itself. Choose another --out.")
    check_writable(out, overwrite=overwrite)
    budget, (model, reading), counts = _number_or_share(alert_budget), _opened(folder, assignments, signals), [0, 0]
    from fedfraud.terminal import counting
    from shared.scoring.batch import file_blocks, scored

    def counted() -> Iterator["pd.DataFrame"]:
        with counting("Scoring") as show, file_blocks(model, reading, file, keep, out.parent) as blocks:
            for scores in scored(
                model, blocks, PrintedProgress(), explain=explain, budget=budget, until=_number_or_share(until)
            ):
                counts[:] = counts[0] + len(scores), counts[1] + int(scores["alert"].sum())
                show(f"{counts[0]:,} rows")
                yield scores.astype({"alert": "int8"})

    write_table(counted(), out)
    typer.echo(f"Scored {counts[0]:,} rows, with {counts[1]:,} alerts: {out}")


def _number_or_share(text: str | None) -> float | None:
    try:
        if text is None or not text.strip().endswith("%"):
            return None if text is None else float(text)
        share = float(text.strip().removesuffix("%")) / 100
    except ValueError:
        raise InputError(f"{text!r} is neither a number, such as 200, nor a share, such as 1%.") from None
    return share if share < 1 else 2.0**40  # all of it


@commands.command()
def export(
    folder: ModelFolder,
    onnx: Annotated[Path, typer.Option(metavar="FILE", help="Where the graph goes.")],
    overwrite: Overwrite = False,
) -> None:
    """Write the model as one ONNX graph, with its encoding, calibration and threshold inside."""
    from shared.scoring.onnx import as_onnx
    from shared.tables.writer import check_writable

    check_writable(onnx, overwrite=overwrite)
    from shared.model import Model

    model = Model.load(folder)
    try:
        write_atomically(onnx, as_onnx(model))
    except OSError as error:
        raise InputError(f"Cannot write {onnx}: {error.strerror}.") from None
    typer.echo(f"Wrote {onnx}. Its outputs are score and alert, and its inputs:")
    for name, columns in model.detector.graph_inputs.items():
        typer.echo(f"  {name}: {', '.join(columns[:40])}{', ...' * (len(columns) > 40)}")


@commands.command()
def serve(
    folder: ModelFolder,
    port: Annotated[int, typer.Option(min=0, max=65_535)] = 8000,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any address but loopback needs FEDFRAUD_TOKEN.")
    ] = "127.0.0.1",
    history: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Earlier rows, for a model with entities.")
    ] = None,
    certificate: Annotated[
        Path | None, typer.Option(metavar="PEM", help="A key and its certificate, for HTTPS.", exists=True)
    ] = None,
    signals: SignalsFolder = None,
    assignments: Spelling = None,
) -> None:
    """Score rows over HTTP. With FEDFRAUD_TOKEN set, callers must send it as a bearer token."""
    import uvicorn

    from fedfraud.service import is_loopback, service
    from shared.scoring.live import LiveHistory

    token = os.environ.get("FEDFRAUD_TOKEN")
    if (token or not is_loopback(host)) and len(token or "") < _SHORTEST_TOKEN:
        raise InputError(
            f"Serving on {host} needs a token of at least {_SHORTEST_TOKEN} characters. Put it in FEDFRAUD_TOKEN."
        )
    model, reading = _opened(folder, assignments, signals)
    if model.study.data.files:
        raise InputError(
            "This model reads files that its rows name, which a caller must not choose. Use fedfraud score."
        )
    if model.detector.block_rows is None:
        raise InputError("This model has no --entity, so a row's history is the whole file. Use fedfraud score.")
    held = LiveHistory(model)
    if history:
        held.add(reading.conformed(next(reading.blocks(history, None))))
    elif model.study.data.entities:
        typer.echo("With no --history, every entity looks new until its rows have been seen here.")
    try:
        listening = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port or --host."
        ) from None
    address = f"http{'s' * bool(certificate)}://{f'[{host}]' if ':' in host else host}:{listening.getsockname()[1]}"
    typer.echo(f"Serving on {address}, with {held.rows:,} rows of history. See {address}/docs.")
    app = service(model, reading, held, token)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False, ssl_certfile=certificate)).run(
        [listening]
    )
