"""Flower's SuperNode, with the installed ClientApp as its only executor.

The `flower-supernode` program hands each message to a new process that runs whatever app the SuperLink sent. Here the
two halves of its loop are called directly, and the app between them is already loaded. No port is opened.
"""

import logging
import time
from collections.abc import Callable
from typing import NoReturn

from flwr.app import Message
from flwr.supercore.fab import Fab
from flwr.supercore.inflatable.inflatable_object import iterate_object_tree
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.supernode.nodestate.in_memory_nodestate import InMemoryNodeState
from flwr.supernode.start_client_internal import _insert_message, _pull_and_store_message, _push_messages

from client.deployment.fleet import Fleet, NotAdmittedError
from shared.deployment import link

log = logging.getLogger("fedfraud.client")

_IDLE_PAUSE = 1.0
_PAUSE_PER_MEMBER = 0.06  # the SuperLink serves about 80 calls a second, and asking for work takes from those

Executor = Callable[[Message, bool], Message]
"""Answers a message. It is told whether the run's app is fedfraud's own."""


def run_supernode(fleet: Fleet, execute: Executor) -> NoReturn:
    logging.getLogger("flwr").setLevel(logging.ERROR)
    with fleet.online():
        log.info("Connected. Waiting for a run.")
        last_work = time.monotonic()
        while True:
            try:
                if _serve_one(fleet, execute):
                    last_work = time.monotonic()
            except NotAdmittedError:
                raise
            except Exception as error:  # nothing else that the coordinator sends may stop the node
                log.warning("A message was lost: %s", type(error).__name__)
                fleet.doubt()
            # Quick while a run is going, and gentle on the SuperLink between runs.
            time.sleep(max(_PAUSE_PER_MEMBER * fleet.members, min((time.monotonic() - last_work) / 8, _IDLE_PAUSE)))


def _serve_one(fleet: Fleet, execute: Executor) -> bool:
    if (received := fleet.receive()) is None:
        return False
    request, tree = received
    if not (message_id := request.metadata.message_id) or request.metadata.reply_to_message_id:
        raise ValueError("It is not a request.")
    # New for each message, since the SuperNode never clears its list of tasks.
    state = InMemoryNodeState(store := InMemoryObjectStore())
    state.set_node_id(fleet.node_id)
    run_id = _pull_and_store_message(
        state=state,
        object_store=store,
        node_config={},
        receive=lambda: received,
        get_run=fleet.get_run,
        get_fab=lambda *_: Fab(link.APP_HASH, link.APP, {}),  # the run's own is never even downloaded
        pull_object=fleet.pull_object,
        confirm_message_received=fleet.confirm,
        trusted_entities=None,
    )
    if run_id is None:
        fleet.doubt()
        return True
    state.record_message_processing_start(message_id)
    try:
        contents = {part.object_id: store.get(part.object_id) or b"" for part in iterate_object_tree(tree)}
        whole = inflate_object_from_contents(message_id, contents)
        assert isinstance(whole, Message)
        request.content = link.unpack(whole.content)
    except Exception:  # it then has no content, and the gate says that it does not understand it
        log.warning("A message could not be read.")
    reply = execute(request, fleet.get_run(run_id).fab_hash == link.APP_HASH)
    if reply.has_content():
        reply.content = link.pack(reply.content)
    state.record_message_processing_end(message_id)
    _insert_message(reply, state, store)
    _push_messages(state, store, fleet.send, fleet.push_object)
    return True
