"""Consortia on Flower's simulation runtime.

There are two ways in. `--engine flower` is `engine.run`, which starts `runtime` in a process of its own.
Plain `flwr run` passes through `launcher` and loads `app`. Both put banks on nodes through `nodes`.
"""

from simulations.engines.flower.engine import run

__all__ = ["run"]
