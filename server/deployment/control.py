"""The SuperLink's control API, which only the coordinator's own machine can reach."""

import time
from contextlib import suppress

import httpx
from flwr.proto import control_pb2, fab_pb2
from flwr.supercore.control.control_http_client import ControlHttpClient

from server.deployment.hub import Hub
from shared.deployment import link


class Control:
    """Every call raises `httpx.HTTPError` while the SuperLink is down."""

    def __init__(self, hub: Hub) -> None:
        self.address = f"127.0.0.1:{hub.settings.control_port}"
        self._hub, self._client = hub, link.connect(ControlHttpClient, self.address, hub.charter.authority)

    def admit_members(self) -> None:
        """Make the SuperLink's register of nodes equal to the charter's roster."""
        wanted = {card.node_key.encode() for card in self._hub.charter.members}
        registered = {node.public_key: node.node_id for node in self._nodes()}
        for key in registered.keys() - wanted:
            self._client.UnregisterNode(control_pb2.UnregisterNodeRequest(node_id=registered[key]))
        for key in wanted - registered.keys():
            self._client.RegisterNode(control_pb2.RegisterNodeRequest(public_key=key))

    def nodes(self) -> dict[str, int]:
        """Each member's node, in name order."""
        ids = {node.public_key.decode(): node.node_id for node in self._nodes()}
        return {card.name: ids[card.node_key] for card in self._hub.charter.members if card.node_key in ids}

    def online_since(self) -> dict[int, str]:
        """The nodes that are online, each with the time at which it last came online."""
        return {node.node_id: node.last_activated_at for node in self._nodes() if node.online_until > time.time()}

    def start_run(self, app: bytes = link.APP) -> int:
        """Any other run is stopped first, such as one whose coordinator was killed."""
        for run_id, run in self._client.ListRuns(control_pb2.ListRunsRequest()).run_dict.items():
            if run.status.status != "finished":
                with suppress(httpx.HTTPStatusError):  # it has just timed out
                    self._client.StopRun(control_pb2.StopRunRequest(run_id=run_id))
        return self._client.StartRun(control_pb2.StartRunRequest(fab=fab_pb2.Fab(content=app))).run_id

    def _nodes(self) -> list:
        nodes = self._client.ListNodes(control_pb2.ListNodesRequest()).nodes_info
        return [node for node in nodes if node.status != "unregistered"]
