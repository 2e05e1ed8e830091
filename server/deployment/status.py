"""`fedfraud consortium status`: the servers, the members and the latest run, as they are now."""

import socket
import ssl
from contextlib import suppress
from typing import Any

import httpx

from server.deployment.control import Control
from server.deployment.hub import Hub
from server.deployment.runs import FINISHED, RUNNING, standing


def consortium_status(hub: Hub) -> dict[str, Any]:
    charter, online = hub.charter, None
    with suppress(httpx.HTTPError):
        control = Control(hub)
        nodes, since = control.nodes(), control.online_since()
        online = {name for name, node in nodes.items() if node in since}
    run, serving = standing(hub), online is not None and _proxy_answers(hub)
    return {
        "healthy": serving and (run is None or run["state"] in (RUNNING, FINISHED)),
        "serving": serving,
        "address": charter.address,
        "fingerprint": charter.fingerprint,
        "certificate_expires": f"{hub.certificates.expiry:%Y-%m-%d}",
        "members": {card.name: "online" if card.name in (online or ()) else "offline" for card in charter.members},
        "run": run,
    }


def _proxy_answers(hub: Hub) -> bool:
    context = ssl.create_default_context(cadata=hub.charter.authority)
    try:
        with (
            socket.create_connection(hub.own_proxy, 5) as plain,
            context.wrap_socket(plain, server_hostname="localhost"),
        ):
            return True
    except OSError:
        return False
