"""Preparing a virtual environment for plain `flwr run`. `make install` runs this."""

import re
import shlex
import sys
import zlib
from pathlib import Path

from shared.switches import SWITCHES

_BEGIN, _END = "# >>> fedfraud >>>", "# <<< fedfraud <<<"


def prepare(venv: Path) -> None:
    """Write the `flwr` launcher, and make `activate` find it and set the switches. Safe to repeat."""
    launcher = venv / "flower" / "bin" / "flwr"
    launcher.parent.mkdir(parents=True, exist_ok=True)
    python = shlex.quote(str(venv / "bin" / "python"))
    # -P keeps the working folder, which may be another app's, off the import path.
    script = f'#!/bin/sh\nexec {python} -P -m simulations.engines.flower.launcher "$@"\n'
    launcher.write_text(script, encoding="utf-8")
    launcher.chmod(0o755)

    activate = venv / "bin" / "activate"
    text = re.sub(f"{_BEGIN}\n.*?{_END}\n", "", activate.read_text(encoding="utf-8"), flags=re.DOTALL)
    text = re.sub(r"(?m)^deactivate \(\) \{\n", lambda found: found[0] + _on_deactivate(), text)
    activate.write_text(text.rstrip("\n") + "\n" + _on_activate(venv), encoding="utf-8")


def _on_activate(venv: Path) -> str:
    # Flower finds a running SuperLink by its port alone, and would hand our run to another environment's.
    port = 20_000 + zlib.crc32(bytes(venv)) % 10_000
    variables = SWITCHES | {
        "FLWR_HOME": str(flower_home(venv)),
        "FLWR_LOCAL_SUPERLINK_HTTP_API_PORT": str(port),
    }
    lines = [
        _BEGIN,
        "# Written by `make install`; see docs/flower.md. A variable that you have set keeps its value.",
        "export _FEDFRAUD_SET=",
        *(
            f'[ -n "${{{name}:-}}" ] || export {name}={shlex.quote(value)} _FEDFRAUD_SET="$_FEDFRAUD_SET {name}"'
            for name, value in variables.items()
        ),
        'export PATH="$VIRTUAL_ENV/flower/bin:$PATH"',
        "hash -r 2> /dev/null || true",
        _END,
    ]
    return "\n".join(lines) + "\n"


def _on_deactivate() -> str:
    return f'{_BEGIN}\n    eval "unset _FEDFRAUD_SET ${{_FEDFRAUD_SET:-}}"\n{_END}\n'


def flower_home(venv: Path) -> Path:
    return venv / "flower" / "home"


if __name__ == "__main__":
    prepare(Path(sys.prefix))
