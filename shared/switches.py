"""What Flower and Ray read from the environment before any of our code runs."""

from collections.abc import Mapping

SWITCHES = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    # Otherwise Flower installs the app's dependencies afresh for every run.
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.2",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Whatever its name says, this works on Linux too: Ray keeps to loopback.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # Ray's next default, which it announces in every run until asked for. The study's `device` decides.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}


def on_cluster(environ: Mapping[str, str]) -> bool:
    """Whether the user has pointed Ray at a cluster that is already running."""
    return environ.get("RAY_ADDRESS", "") not in ("", "local")


def switched(environ: Mapping[str, str]) -> dict[str, str]:
    """`environ` for a process that will import Flower or Ray."""
    changed = {**environ, **SWITCHES}
    if on_cluster(environ):
        # A cluster's workers must be able to reach this machine.
        changed["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"
    # Flower's processes talk HTTP to each other, which a company's proxy setting would send outside.
    direct = environ.get("no_proxy") or environ.get("NO_PROXY")
    if direct != "*":
        changed["no_proxy"] = changed["NO_PROXY"] = ",".join(filter(None, [direct, "127.0.0.1", "localhost"]))
    return changed
