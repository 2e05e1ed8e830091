"""The runs that a sweep stands for."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any

from shared.errors import InputError, suggestion
from shared.progress import Progress
from shared.study.files import full_key, override, parse_assignments
from shared.study.settings import Study

VARIANT = "variant"
MAX_RUNS = 10_000
_EPOCHS, _ROUNDS = "training.local-epochs", "training.rounds"


@dataclass(frozen=True)
class Run:
    cell: dict[str, str]
    """The varied keys and their values, as the user wrote them."""
    study: Study


def with_options(study: Study, options: Iterable[str], seeds: int | None) -> Study:
    """Apply `--vary KEY=V1,V2`. Where a value is itself a list, semicolons part the values: `windows=1d;1d,7d`."""
    vary: dict[str, list[str]] = {}
    for option in options:
        ((key, text),) = parse_assignments([option]).items()
        values = (value.strip() for value in text.split(";" if ";" in text else ","))
        vary.setdefault(key, []).extend(filter(None, values))
    # An option replaces the study's own values for that setting, however either spells its key.
    replaced = {full_key(key, study.detector.name) for key in vary}
    own = {
        key: values for key, values in study.sweep.vary.items() if full_key(key, study.detector.name) not in replaced
    }
    return override(study, {"sweep.vary": vary | own, "seeds": study.sweep.seeds if seeds is None else seeds})


def expand(study: Study, progress: Progress) -> list[Run]:
    """Every combination for every seed, seed by seed, so that an interrupted sweep has whole seeds."""
    sweep = study.sweep
    axes = {key: {_spelt(value): {key: value} for value in values} for key, values in sweep.vary.items()}
    keys = _check(study, axes)
    if sweep.variants or not axes:
        axes = {VARIANT: sweep.variants or {study.detector.name: {}}} | axes
    folds = [study.split.fold] if study.split.fold or not study.split.folds else range(1, study.split.folds + 1)
    if (count := sweep.seeds * len(folds) * math.prod(map(len, axes.values()))) > MAX_RUNS:
        raise InputError(f"That is {count:,} runs, and a sweep takes at most {MAX_RUNS:,}. Vary fewer values.")

    # Baselines would take most of a sweep's time, and most sweeps compare federated runs with each other.
    base: dict[str, Any] = {} if "baselines" in study.simulation.model_fields_set else {"baselines": "none"}
    base |= {"banks": study.simulation.banks} if study.simulation.banks else {}
    base |= {"sweep.vary": {}, "sweep.variants": {}}
    cells = []
    for names in product(*axes.values()):
        settings = {
            key: value for axis, name in zip(axes.values(), names, strict=True) for key, value in axis[name].items()
        }
        cells.append(Run(dict(zip(axes, names, strict=True)), override(study, base | settings, afresh=True)))
    if _EPOCHS in keys and _ROUNDS not in keys:
        cells = _with_equal_epochs(cells, study, progress)
    if sweep.reference and sweep.reference not in (compared := next(iter(axes.values()))):
        raise InputError(
            f"The reference {sweep.reference!r} is not being compared. {suggestion(sweep.reference, compared)}"
        )
    return [
        Run(run.cell, override(run.study, {"seed": study.seed + offset, "fold": fold}))
        for offset in range(sweep.seeds)
        for fold in folds
        for run in cells
    ]


def _spelt(value: Any) -> str:
    return (
        ",".join(map(str, value))
        if isinstance(value, list)
        else str(value).lower()
        if isinstance(value, bool)
        else str(value)
    )


def _check(study: Study, axes: dict[str, Any]) -> set[str]:
    """The full keys of all that is varied."""
    if not (axes or study.sweep.variants or study.split.folds):
        raise InputError(
            "Say what to compare, as in --vary local-epochs=1,5,20, or name a ready study such as strategies."
        )
    if study.simulation.data and not (study.data.label or study.detector.needs_labels):
        raise InputError("A sweep compares quality, which needs labels. Name them with --label.")
    if empty := [key for key, values in axes.items() if not values]:
        raise InputError(f"{empty[0]} has no values to try. Write it as --vary {empty[0]}=V1,V2.")
    keys = [full_key(key, study.detector.name) for key in axes]
    keys += {full_key(key, study.detector.name) for variant in study.sweep.variants.values() for key in variant}
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise InputError(f"{twice[0]} is varied twice. Give all its values in one place.")
    if "seed" in keys:
        raise InputError("Seeds are varied with --seeds N, which counts up from --seed.")
    return set(keys)


def _with_equal_epochs(cells: list[Run], study: Study, progress: Progress) -> list[Run]:
    """Aggregating less often must not also mean training more."""
    epochs = {run.study.training.local_epochs for run in cells}
    wanted, step = study.training.rounds * study.training.local_epochs, math.lcm(*epochs)
    total = math.ceil(wanted / step) * step
    if total > 4 * max(wanted, *epochs):
        raise InputError(
            f"For equal work, local epochs of {', '.join(map(str, sorted(epochs)))} need {total:,} epochs in all. "
            f"Choose values that divide {wanted}, or give --rounds {total}."
        )
    progress.note(f"Every run trains for {total} local epochs in all, so fewer of them in a round means more rounds.")
    return [Run(run.cell, override(run.study, {"rounds": total // run.study.training.local_epochs})) for run in cells]
