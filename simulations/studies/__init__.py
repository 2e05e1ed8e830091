"""Ready studies, which can be named in place of a file."""

from pathlib import Path

from shared.errors import InputError, suggestion


def ready_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}


def find_study(name_or_path: str) -> Path:
    path, ready = Path(name_or_path).expanduser(), ready_studies()
    if path.is_file():
        return path
    if (name := name_or_path.removesuffix(".toml")) in ready:
        return ready[name]
    raise InputError(
        f"There is no study file {name_or_path!r}, and no ready study of that name. {suggestion(name, ready)}"
    )
