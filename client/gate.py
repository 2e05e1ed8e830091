"""The gate that every reply passes on its way out of the institution. It is a Flower mod."""

import logging
from collections.abc import Callable
from typing import Any

from flwr.app import ConfigRecord, Context, Error, Message, RecordDict

from shared.protocol import (
    AGREE,
    VERSION,
    Refusal,
    RefusedError,
    Request,
    check_update,
    from_record,
    to_record,
)
from shared.sums.release import ReleaseError

log = logging.getLogger("fedfraud.client")

_REFUSED = 0  # Flower's code for an error of no particular kind


def gate(message: Message, context: Context, call_next: Callable[[Message, Context], Message]) -> Message:
    """Let out the declared arrays in fixed point, or one fixed phrase. The reply is built afresh here."""
    try:
        return Message(_release(message, context, call_next), reply_to=message)
    except RefusedError as error:
        refusal = Refusal(error.args[0])
    except ReleaseError as error:
        log.warning("An answer was held back: %s.", error)
        refusal = Refusal.BAD_ANSWER
    except Exception:
        log.exception("A request failed.")
        refusal = Refusal.FAILED
    return Message(Error(_REFUSED, refusal.value), reply_to=message)


def _release(message: Message, context: Context, call_next: Callable[[Message, Context], Message]) -> RecordDict:
    try:
        request = Request.read(message.content)
        release = None if request.question == AGREE else request.release
    except (KeyError, ValueError) as error:
        raise RefusedError(Refusal.UNKNOWN_REQUEST) from error
    answer = call_next(message, context).content

    if release is None:
        said: Any = answer.config_records[AGREE]
        # The member's name, its version, and for each column of the contract whether it has it.
        fields: Any = {"member": str(said["member"]), "version": VERSION, "has": list(map(bool, said["has"]))}
        return RecordDict({AGREE: ConfigRecord(fields)})

    arrays = from_record(answer.array_records["arrays"])
    fixed = release.to_fixed_point(arrays)
    check_update(release, fixed)
    return RecordDict({"arrays": to_record(fixed)})
