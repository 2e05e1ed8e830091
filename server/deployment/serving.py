"""`fedfraud consortium serve`: Flower's SuperLink on loopback, behind nginx. Either is restarted if it dies."""

import ctypes
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import resources
from typing import NoReturn

import httpx

from server.deployment.control import Control
from server.deployment.hub import Hub
from shared.errors import InputError, RunError
from shared.progress import Progress
from shared.storage import exclusive, write_atomically
from shared.switches import switched

_STARTUP_SECONDS = 120
_PR_SET_PDEATHSIG = 1


def find_nginx() -> str | None:
    # Debian keeps it where only root's PATH looks.
    return shutil.which("nginx", path=os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"]))


def serve(hub: Hub, progress: Progress, *, proxy: bool = True) -> NoReturn:
    """Without the `proxy`, only nodes on this machine can connect."""
    if proxy and not find_nginx():
        raise InputError(
            "Members connect through nginx, which is not installed. On Debian: sudo apt install nginx-light"
        )
    with exclusive(hub.serve_lock, f"{hub.folder} is being served already."):
        while True:
            if hub.certificates.due:
                hub.renew(authority=False)
            servers = [_superlink(hub), *([_proxy(hub)] if proxy else [])]
            try:
                _supervise(hub, servers, progress)
            finally:
                for server in reversed(servers):
                    server.stop()
            progress.note("Restarting with a renewed certificate.")


def _supervise(hub: Hub, servers: Sequence["_Server"], progress: Progress) -> None:
    """Returns when the certificate has changed, or should."""
    certificate = hub.certificates.server_file.read_bytes()
    for server in servers:
        server.start()
    progress.note(f"Members can connect to {hub.charter.address}. Stop with Ctrl-C.")
    while hub.certificates.server_file.read_bytes() == certificate and not hub.certificates.due:
        for server in servers:
            if server.has_died:
                progress.note(f"{server.name} has stopped, and is being restarted. Its log is {server.log}.")
                server.stop()
                server.start()
        time.sleep(0.25)


class _Server:
    def __init__(
        self, name: str, hub: Hub, command: Sequence[object], address: tuple[str, int], ready: Callable[[], object]
    ) -> None:
        """`ready` raises until the server answers."""
        self.name, self.log = name, hub.state / f"{name.lower()}.log"
        self._folder, self._command, self._address, self._ready = hub.state, list(map(str, command)), address, ready
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def has_died(self) -> bool:
        return self._process is None or self._process.poll() is not None

    def start(self) -> None:
        self._wait_for_port()
        environment = switched(os.environ) | {"FLWR_HOME": str(self._folder / "flower"), "FLWR_LOG_LEVEL": "ERROR"}
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                self._command,
                cwd=self._folder,
                # Others would open Flower's older gRPC ports on every address, or send traces.
                env={
                    key: value for key, value in environment.items() if not key.startswith(("FLWR_INTERNAL", "OTEL_"))
                },
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
                preexec_fn=end_with_parent,
            )
        end = time.monotonic() + _STARTUP_SECONDS
        while not self.has_died and time.monotonic() < end:
            with suppress(httpx.HTTPError, OSError):
                self._ready()
                return
            time.sleep(0.1)
        last = self.log.read_text(encoding="utf-8", errors="replace").strip().rpartition("\n")[2]
        raise RunError(f"{self.name} did not start. {self.log} ends:\n{last}")

    def stop(self) -> None:
        """Its whole group goes, since nginx's workers outlive a master that is killed. The database takes no harm."""
        if self._process:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._process = None

    def _wait_for_port(self) -> None:
        """Else another program's answer could pass for ours. The last server may take a moment to go."""
        (host, port), end = self._address, time.monotonic() + 3
        while True:
            try:
                socket.create_server(self._address, family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
                return
            except OSError as error:
                if time.monotonic() > end:
                    why = os.strerror(error.errno or 0)
                    raise InputError(f"{self.name} cannot listen on port {port} of {host}: {why}.") from None
            time.sleep(0.1)


def _superlink(hub: Hub) -> _Server:
    write_atomically(hub.state / "authority.crt", hub.certificates.authority)
    port, certificate = hub.settings.control_port, hub.certificates.server_file
    command = [
        *(sys.executable, "-m", "server.deployment.superlink"),
        *("--host", "127.0.0.1", "--port", port, "--database", "superlink.sqlite"),
        *("--ssl-ca-certfile", "authority.crt", "--ssl-certfile", certificate, "--ssl-keyfile", certificate),
        *("--enable-supernode-auth", "--disable-runtime-dependency-installation"),
        # It then starts no executor of its own, so an app that is submitted to it is never run.
        *("--isolation", "process", "--superexec-auth-secret-file", hub.executor_secret),
    ]
    return _Server("SuperLink", hub, command, ("127.0.0.1", port), Control(hub).admit_members)


def _proxy(hub: Hub) -> _Server:
    settings, port = hub.settings, hub.charter.port
    host = str(settings.listen)
    template = resources.files(__package__).joinpath("nginx.conf").read_text(encoding="utf-8")
    listen = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    text = template.replace("@listen", listen).replace("@control_port", str(settings.control_port))
    write_atomically(hub.state / "nginx.conf", text)
    command = [find_nginx(), "-p", f"{hub.state}/", "-c", "nginx.conf", "-e", "stderr"]
    return _Server("nginx", hub, command, (host, port), lambda: socket.create_connection(hub.own_proxy, 1).close())


def end_with_parent() -> None:
    """In a child: be told to stop even if the parent is killed outright."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
