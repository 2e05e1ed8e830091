"""The wheel holds everything that a run needs."""

import json
import os
import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).parents[1]
PACKAGES = ("client", "fedfraud", "server", "shared", "simulations")

# Runs the installed command, and on the way out records which files its modules came from.
RUN_AND_RECORD = f"""
import atexit, json, pathlib, runpy, sys

def record():
    ours = [module for name, module in sys.modules.items() if name.partition(".")[0] in {PACKAGES}]
    pathlib.Path("modules.json").write_text(json.dumps([module.__file__ for module in ours]))

atexit.register(record)
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def python(*arguments, **options):
    ended = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert ended.returncode == 0, ended.stdout + ended.stderr


def test_a_wheel_simulates_outside_the_checkout(tmp_path):
    python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, PROJECT, cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    target, elsewhere = tmp_path / "target", tmp_path / "elsewhere"
    python("-m", "pip", "install", "--no-deps", "--no-index", "--target", target, wheel)
    elsewhere.mkdir()

    tiny = ["--set", "rows=6000", "--rounds", "2", "--baselines", "none", "--out", "run"]
    command = ["-c", RUN_AND_RECORD, target / "bin" / "fedfraud", "simulate", *tiny]
    python(*command, cwd=elsewhere, env=os.environ | {"PYTHONPATH": str(target)})

    modules = [Path(file) for file in json.loads((elsewhere / "modules.json").read_text())]
    assert [file for file in modules if not file.is_relative_to(target)] == []
    assert {file.relative_to(target).parts[0] for file in modules} == set(PACKAGES)
    assert {"model", "report.html", "metrics.json"} <= {file.name for file in (elsewhere / "run").iterdir()}
    studies = {file.name for file in (PROJECT / "simulations" / "studies").glob("*.toml")}
    assert studies == {file.name for file in (target / "simulations" / "studies").glob("*.toml")}
