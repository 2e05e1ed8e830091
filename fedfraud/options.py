"""The flags that override a study. Each takes its help text from the setting that it stands for."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from shared.study.files import load_study, parse_assignments, setting_help
from simulations.studies import find_study

Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the output file if it exists.")]

# Flag: what its value is called, and the help panel that it is listed in.
_FLAGS = {
    "data": ("FILE", "Data"),
    "label": ("COL", "Data"),
    "time": ("COL", "Data"),
    "amount": ("COL", "Data"),
    "entity": ("COL", "Data"),
    "ignore": ("COL", "Data"),
    "label-delay": ("7d", "Data"),
    "train-from": ("T", "Split"),
    "train-until": ("T", "Split"),
    "test-from": ("T", "Split"),
    "banks": ("N", "Consortium"),
    "partition": ("NAME", "Consortium"),
    "alpha": ("A", "Consortium"),
    "detector": ("NAME", "Training"),
    "preset": ("default|paper", "Training"),
    "strategy": ("NAME", "Training"),
    "rounds": ("N", "Training"),
    "local-epochs": ("N", "Training"),
    "epsilon": ("E", "Privacy"),
    "secure-aggregation": ("", "Privacy"),
    "shared-entity": ("COL", "Privacy"),
    "baselines": ("all|none", "Running"),
    "engine": ("NAME", "Running"),
    "device": ("auto|cpu|cuda", "Running"),
    "seed": ("N", "Running"),
}
_REPEATED = ("entity", "ignore")


def _parameter(name: str, kind: Any, info: Any) -> inspect.Parameter:
    return inspect.Parameter(
        name.replace("-", "_"), inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, info]
    )


def with_study(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's first parameter, a `Study`, with a study file and all the flags."""

    @wraps(command)
    def run(study: str | None, assignments: list[str] | None, **options: Any) -> None:
        flags = {flag: options.pop(flag.replace("-", "_")) for flag in _FLAGS}
        overrides = {flag: value for flag, value in flags.items() if value not in (None, [])}
        command(
            load_study(find_study(study) if study else None, overrides | parse_assignments(assignments or [])),
            **options,
        )

    own = [each.replace(kind=each.KEYWORD_ONLY) for each in inspect.signature(command).parameters.values()][1:]
    parameters = [
        _parameter(
            "study",
            str | None,
            typer.Argument(metavar="[STUDY]", help="A TOML file, or a ready study's name."),
        ),
        *own,
        *(
            _parameter(
                flag,
                list[str] | None if flag in _REPEATED else str | None if value else bool | None,
                typer.Option(
                    f"--{flag}",
                    metavar=value or None,
                    help=setting_help(flag) + " Repeats." * (flag in _REPEATED),
                    rich_help_panel=panel,
                ),
            )
            for flag, (value, panel) in _FLAGS.items()
        ),
        _parameter(
            "assignments",
            list[str] | None,
            typer.Option("--set", metavar="KEY=VALUE", help="Any other setting. Repeats."),
        ),
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run
