"""Time a round, ours against Flower's stock deployment: `python -m benchmarks.deployment DATA_FOLDER`.

Both have TLS, node authentication and a state database. Three banks do the race's work, each on a tenth of ULB.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import psutil
from cryptography.hazmat.primitives import serialization

from benchmarks.processes import flags, measure
from benchmarks.race.__main__ import SAME_WORK, copy_textbook, free_port, stage
from client.deployment.member import Member, MemberSettings
from client.identity import node_key
from server.deployment.control import Control
from server.deployment.hub import Hub
from shared.study.files import load_study
from shared.study.privacy import Policy
from shared.switches import switched

BANKS, ROUNDS = 3, 6
TOOLS = Path(sys.executable).parent


@contextmanager
def _running(*command: object, cwd: Path, home: Path) -> Iterator[None]:
    environment = switched(os.environ) | {"FLWR_HOME": str(home), "PATH": f"{TOOLS}{os.pathsep}{os.environ['PATH']}"}
    quiet = subprocess.DEVNULL
    process = psutil.Popen(list(map(str, command)), cwd=cwd, env=environment, stdout=quiet, stderr=quiet)
    try:
        yield
    finally:
        for each in [*process.children(recursive=True), process]:
            with suppress(psutil.Error):
                each.kill()


def _found(scratch: Path, name: str) -> tuple[Hub, list[Member]]:
    table = pd.read_parquet(scratch / "table.parquet")
    settings = {key: value for key, value in SAME_WORK.items() if key not in ("partition", "baselines")}
    settings |= {"numeric": list(table.columns.drop(["Time", "Class", "bank"])), "time-kind": "number"}
    study = load_study(None, settings | {"rounds": ROUNDS, "test-from": int(table["Time"].quantile(0.8))})
    ports = {"port": int(free_port()), "control_port": int(free_port())}
    hub, members = Hub.create(scratch / name, study, host="127.0.0.1", listen=None, **ports), []
    for bank in range(BANKS):
        table[table["bank"] == bank].to_parquet(path := scratch / f"{bank}.parquet")
        own = MemberSettings(name=f"bank-{bank}", data=str(path))
        members.append(Member.enrol(scratch / f"{name}-{bank}", hub.charter, own, Policy()))
    hub.add(*(member.card for member in members))
    for member in members:
        member.pin(hub.charter)
    return hub, members


def ours(scratch: Path, *, masked: bool) -> list[float]:
    """The times at which rounds ended."""
    hub, members = _found(scratch, f"ours-{masked}")
    with ExitStack() as stack:
        for command in [("consortium", "serve", hub.folder), *(("client", "start", each.folder) for each in members)]:
            stack.enter_context(_running(TOOLS / "fedfraud", *command, cwd=scratch, home=hub.state))
        while subprocess.run([TOOLS / "fedfraud", "consortium", "status", hub.folder], capture_output=True).returncode:
            time.sleep(1)
        run = [TOOLS / "fedfraud", "consortium", "run", hub.folder, *flags({"secure-aggregation": masked})]
        with subprocess.Popen(list(map(str, run)), stdout=subprocess.PIPE, text=True) as process:
            ends = [time.time() for line in process.stdout or () if line.startswith("Training:")]
    if process.returncode:
        raise SystemExit("The run failed.")
    return ends


def stock(scratch: Path) -> list[float]:
    """Flower's own programs with their defaults, and the textbook app. It trains and does not evaluate."""
    hub, members = _found(scratch, "stock")
    control, state, pem = Control(hub), hub.state, hub.certificates.server_file
    (authority := state / "authority.crt").write_text(hub.charter.authority)
    (state / "config.toml").write_text(
        f'[superlink.stock]\naddress = "{control.address}"\nroot-certificates = "{authority}"\n'
    )
    copy_textbook(scratch / "app")
    superlink = ["--port", hub.settings.control_port, "--database", "stock.db", "--enable-supernode-auth"]
    superlink += ["--ssl-ca-certfile", authority, "--ssl-certfile", pem, "--ssl-keyfile", pem]
    with ExitStack() as stack:
        stack.enter_context(_running(TOOLS / "flower-superlink", *superlink, cwd=state, home=state))
        while True:
            with suppress(httpx.HTTPError):
                control.admit_members()
                break
            time.sleep(0.5)
        for bank, member in enumerate(members):
            form = (serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption())
            (key := member.folder / "node.key").write_bytes(node_key(member.secret).private_bytes(*form))
            node = ["--superlink", control.address, "--root-certificates", authority, "--port", free_port()]
            node += ["--auth-supernode-private-key", key, "--node-config", f"partition-id={bank}"]
            stack.enter_context(_running(TOOLS / "flower-supernode", *node, cwd=member.folder, home=member.folder))
        config = f"data='{scratch}' banks={BANKS} rounds={ROUNDS}"
        environment = switched(os.environ) | {"FLWR_HOME": str(state)}
        run = measure(
            [TOOLS / "flwr", "run", ".", "stock", "--stream", "-c", config], cwd=scratch / "app", env=environment
        )
    if run.output.count(f"Received {BANKS} results and 0 failures") != ROUNDS:
        raise SystemExit(f"The stock run lost replies:\n{run.output[-3_000:]}")
    return [float(each) for each in re.findall(r"round ended at ([\d.]+)", run.output)][1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    with tempfile.TemporaryDirectory() as name:
        stage(parser.parse_args().folder, scratch := Path(name), even=True)
        for entrant, ends in (
            ("stock Flower", stock(scratch)),
            ("fedfraud", ours(scratch, masked=False)),
            ("fedfraud, masked", ours(scratch, masked=True)),
        ):
            print(f"{entrant:<20}{np.diff(ends).mean():6.2f} s a round, after the first")


if __name__ == "__main__":
    main()
