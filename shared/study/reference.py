"""The settings reference, made from the settings: `python -m shared.study.reference > docs/settings.md`."""

import json
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from shared.detectors import REGISTRY
from shared.study.files import sections
from shared.study.settings import Study

_INTRODUCTION = """# Settings

<!-- Made by `python -m shared.study.reference > docs/settings.md`. -->

A study is a TOML file with the tables below. A preset is overridden by the file, the file by flags, and flags by
`--set KEY=VALUE`. A key's table may be left out (`--set rounds=10`), and a list is written with commas
(`--set windows=1d,7d`). A data file named in a study is found relative to the study.
"""


def _table(title: str, fields: dict[str, FieldInfo]) -> str:
    lines = [f"\n## {title}\n", "| Setting | Default | Meaning |", "|---|---|---|"]
    for name, field in fields.items():
        default = "" if field.default in (None, (), {}) else f"`{json.dumps(field.default)}`"
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        listed = f" One of {', '.join(f'`{choice}`' for choice in choices)}." if choices else ""
        lines.append(f"| `{name.replace('_', '-')}` | {default} | {field.description}{listed} |")
    return "\n".join(lines) + "\n"


def reference() -> str:
    tables = sections()
    parts = [
        _table("Before any table", {name: field for name, field in Study.model_fields.items() if name not in tables})
    ]
    parts += [_table(f"`[{name}]`", section.model_fields) for name, section in tables.items() if name != "detector"]
    parts += [_table(f"`[detector]` for `{name}`", sections(name)["detector"].model_fields) for name in REGISTRY]
    return _INTRODUCTION + "".join(parts)


if __name__ == "__main__":
    print(reference(), end="")
