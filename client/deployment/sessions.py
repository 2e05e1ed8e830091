"""What a member has agreed to in each run, and what it needs to rejoin after a restart. None of it is secret."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from client.deployment.member import Member
from shared.errors import InputError
from shared.storage import write_atomically

SESSION_FORMAT = 1


@dataclass(frozen=True)
class Session:
    study: bytes
    roster: bytes
    """Both are digests."""
    masking: dict[str, Any]

    @classmethod
    def read(cls, member: Member, run: int) -> Self | None:
        if not (path := _file(member, run)).exists():
            return None
        stored = json.loads(path.read_bytes(), object_hook=_with_bytes)
        if (stated := stored.pop("format")) != SESSION_FORMAT:
            raise InputError(f"{path} has format {stated}. Upgrade fedfraud.")
        return cls(**stored)

    def write(self, member: Member, run: int) -> None:
        (path := _file(member, run)).parent.mkdir(exist_ok=True)
        write_atomically(path, json.dumps({"format": SESSION_FORMAT} | asdict(self), default=bytes.hex))


def _file(member: Member, run: int) -> Path:
    return member.folder / "sessions" / f"{run}.json"


def _with_bytes(table: dict[str, Any]) -> dict[str, Any]:
    return {key: bytes.fromhex(value) if isinstance(value, str) else value for key, value in table.items()}
