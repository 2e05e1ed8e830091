"""The base of every group of settings."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from shared.errors import InputError, suggestion


class Section(BaseModel):
    """One TOML table. Each field is a setting, and its docstring is the help text."""

    model_config = ConfigDict(
        alias_generator=lambda name: name.replace("_", "-"),
        validate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        extra="forbid",
        frozen=True,
        defer_build=True,
    )


Kind = TypeVar("Kind", bound=Section)


def first_fault(error: ValidationError) -> tuple[str, str]:
    """The setting's name, and what is wrong with it."""
    fault = error.errors()[0]
    if fault["type"] == "value_error":
        reason = fault["msg"].removeprefix("Value error, ")
    elif fault["type"] in ("missing", "json_invalid", "extra_forbidden"):
        reason = {"missing": "it is missing.", "extra_forbidden": "it is unknown."}.get(
            fault["type"], "it is not JSON."
        )
    else:
        reason = f"{fault['msg'].replace('Input', 'it', 1)}, not {repr(fault['input'])[:60]}."
    return ".".join(map(str, fault["loc"])), reason


def parse_section(kind: type[Kind], content: str | dict[str, Any], complaint: str) -> Kind:
    """From JSON text or a table. A fault is told after the `complaint`."""
    try:
        return kind.model_validate_json(content) if isinstance(content, str) else kind.model_validate(content)
    except ValidationError as error:
        setting, reason = first_fault(error)
        if error.errors()[0]["type"] == "extra_forbidden" and not isinstance(content, str) and "." not in setting:
            reason += " " + suggestion(setting, [name.replace("_", "-") for name in kind.model_fields])
        raise InputError(f"{complaint}: {setting + ': ' if setting else ''}{reason}") from None


def read_section(kind: type[Kind], path: Path) -> Kind:
    """From a TOML file that holds this one table."""
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}.") from None
    return parse_section(kind, table, f"Bad setting in {path}")


def split_commas(value: Any) -> Any:
    """Let `--set windows=1d,7d` stand for a TOML list."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value


Names = Annotated[tuple[str, ...], BeforeValidator(split_commas)]
