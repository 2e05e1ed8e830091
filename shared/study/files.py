"""Reading, overriding and writing studies."""

import tomllib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import ValidationError

from shared.detectors import detector_settings
from shared.errors import InputError, suggestion
from shared.privacy.rules import PRIVATE_DEFAULTS
from shared.study.section import Section, first_fault
from shared.study.settings import Study

# Short names that are also the name of a table, or that follow a command-line flag.
_SHORTHANDS = {
    "data": "simulation.data",
    "detector": "detector.name",
    "strategy": "strategy.name",
    "entity": "data.entities",
}

# A written study holds values that followed from others. Overriding a cause lets its effect follow afresh.
_FOLLOWS = {
    "split.validate-from": {
        *("split.test-from", "split.test-share", "split.train-from", "split.train-until"),
        *("split.validation-share", "data.label-delay", "split.fold"),
    },
    "signals.start": {"split.train-from", "simulation.data"},
    "signals.until": {"simulation.data"},
    "split.test-from": {"split.test-share"},
}


def load_study(path: Path | None = None, overrides: Mapping[str, Any] | None = None) -> Study:
    """The study in a TOML file, or the default one, with `overrides` on top."""
    return _validate(_read(path) if path else {}, overrides or {}, afresh=True)


def override(study: Study, overrides: Mapping[str, Any], *, afresh: bool = False) -> Study:
    """`afresh` is for a user's overrides: it drops the study's values that would no longer fit them."""
    return _validate(study.model_dump(exclude_unset=True), overrides, afresh=afresh)


def study_text(study: Study, *, exclude: Collection[str] = ()) -> str:
    """One run's settings as TOML, every default included. Of the simulated banks' policy, only what was stated."""
    tables = study.model_dump(exclude={"sweep"}, exclude_none=True)
    tables["policy"] = study.policy.model_dump(exclude_unset=True, exclude_none=True)
    return tomli_w.dumps({name: table for name, table in tables.items() if name not in exclude})


def write_study(study: Study, path: Path) -> None:
    path.write_text(study_text(study), encoding="utf-8")


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """`KEY=VALUE` texts as overrides. The study converts each value to its setting's type."""
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"{assignment!r} is not a setting. Write it as KEY=VALUE, such as rounds=10.")
        overrides[key.strip()] = value.strip()
    return overrides


def sections(detector: str | None = None) -> dict[str, type[Section]]:
    """The study's tables, with the named detector's own settings."""
    tables = {
        name: field.annotation
        for name, field in Study.model_fields.items()
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section)
    }
    return tables | {"detector": detector_settings(detector)}


def full_key(key: str, detector: str | None = None) -> str:
    """`training.rounds` for `rounds`: a setting's table may be left out."""
    full = ["seed", "format"] + [
        f"{table}.{name.replace('_', '-')}"
        for table, section in sections(detector).items()
        for name in section.model_fields
    ]
    short = {name.rpartition(".")[2]: name for name in full if not name.endswith(".name")}
    known = {name: name for name in full} | short | _SHORTHANDS
    try:
        return known[key.replace("_", "-")]
    except KeyError:
        hint = suggestion(key, known, listed=0).removeprefix("Choose from: , ...")
        raise InputError(f"There is no setting {key!r}. {hint or 'docs/settings.md lists them.'}") from None


def private_defaults(detector: str | None) -> dict[str, Any]:
    return PRIVATE_DEFAULTS | detector_settings(detector).private()


def without_privacy(study: Study) -> Study:
    """The study as one institution would run it by itself: no noise, no masks, and none of their settings."""
    tables = study.model_dump(exclude_unset=True, exclude={"privacy"})
    for key in private_defaults(study.detector.name) if study.privacy.epsilon else ():
        table, _, name = key.partition(".")
        tables.get(table, {}).pop(name, None)
    return _validate(tables, {}, afresh=False)


def setting_help(key: str) -> str:
    table, _, name = full_key(key).rpartition(".")
    field = (sections()[table] if table else Study).model_fields[name.replace("-", "_")]
    default = "" if field.default in (None, ()) or field.default is False else f" Default: {field.default}."
    return f"{field.description}{default}".replace("`", "")


def _read(path: Path) -> dict[str, Any]:
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the study {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is not a TOML study: {error}. Give a data file with --data.") from None
    simulation = tables.get("simulation")
    if isinstance(simulation, dict) and isinstance(simulation.get("data"), str):
        simulation["data"] = str(path.parent / Path(simulation["data"]).expanduser())
    return tables


def implied(settings: Mapping[str, Any], detector: str | None) -> dict[str, Any]:
    """What follows from the detector, the preset and an epsilon, each over the one before."""
    kind = detector_settings(detector)
    paper = kind.paper() if settings.get("detector.preset") == "paper" else {}
    return kind.defaults() | paper | (private_defaults(detector) if settings.get("privacy.epsilon") else {})


def _without_stale(settings: dict[str, Any], given: dict[str, Any], detector: str | None) -> dict[str, Any]:
    if settings.get("split.fold") and settings.get("split.test-until"):
        folds = (key for key in ("split.fold", "split.folds") if key in given)
        if any(str(given[key]) != str(settings.get(key)) for key in folds):
            raise InputError(
                "This study holds the dates of its own fold. For another, start from the study that you wrote."
            )
    stale = {key for key, causes in _FOLLOWS.items() if causes & given.keys()}
    if str(given.get("simulation.partition")).startswith(("column:", "files")):
        stale.add("simulation.banks")
    # So it is with a detector's values, a preset's and an epsilon's: another choice must not inherit them.
    before, after = implied(settings, detector), implied(settings | given, given.get("detector.name", detector))
    if before != after:
        stale |= {key for key, value in before.items() if settings.get(key) == value}
        if "detector.preset" in settings:  # a written study, which spells out every default
            stale |= {key for key in after if key not in before}
    if detector and given.get("detector.name", detector) != detector:
        stale |= {key for key in settings if key.startswith("detector.") and key != "detector.preset"}
    return {key: value for key, value in settings.items() if key not in stale}


def _validate(tables: dict[str, Any], overrides: Mapping[str, Any], *, afresh: bool) -> Study:
    stated = tables.get("detector")
    detector = overrides.get("detector", overrides.get("detector.name"))
    stated_detector = stated.get("name") if isinstance(stated, dict) else None
    detector = detector or stated_detector

    # A file's keys take the same road as overrides, so that both get the same checks and hints.
    settings: dict[str, Any] = {}
    for name, value in tables.items():
        flat = {f"{name}.{key}": item for key, item in value.items()} if isinstance(value, dict) else {name: value}
        settings |= {full_key(key, stated_detector or detector): item for key, item in flat.items()}
    given = {full_key(key, detector): value for key, value in overrides.items()}
    if afresh:
        settings = _without_stale(settings, given, stated_detector)
    settings |= given
    settings = implied(settings, detector) | settings
    if "data.shared-entity" in given and "privacy.secure-aggregation" not in given and given["data.shared-entity"]:
        settings["privacy.secure-aggregation"] = True
    if settings.get("simulation.engine") == "deployment" or settings.get("data.shared-entity"):
        settings.setdefault("privacy.secure-aggregation", True)

    nested: dict[str, Any] = {}
    for key, value in settings.items():
        table, _, name = key.rpartition(".")
        # TOML has dates of its own, and times are kept as typed until the time column is known.
        plain = value.isoformat() if hasattr(value, "isoformat") else str(value) if isinstance(value, Path) else value
        (nested.setdefault(table, {}) if table else nested)[name] = plain
    try:
        return Study.model_validate(nested)
    except ValidationError as error:
        setting, reason = first_fault(error)
        raise InputError(f"Bad setting{' ' + setting if setting else ''}: {reason}") from None
