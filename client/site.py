"""An institution's own folder: its policy, contract, keys, roster, ledger and log. No request can change them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import tomli_w

from client.identity import Identity
from client.privacy.ledger import Ledger
from client.release_log import LEDGER, LOG, ReleaseLog
from shared.signals import table as signal_table
from shared.storage import write_atomically
from shared.study.contract import Contract
from shared.study.privacy import Policy
from shared.study.section import read_section
from shared.tables.mapping import ColumnMapping

POLICY, KEY, SYNTHESIS = "policy.toml", "identity.key", "synthesis.json"


@dataclass(frozen=True)
class Site:
    folder: Path

    @classmethod
    def create(
        cls, folder: Path, policy: Policy, contract: Contract, secret: bytes, roster: Mapping[str, bytes]
    ) -> Self:
        folder.mkdir(mode=0o700, parents=True)
        (folder / POLICY).write_text(tomli_w.dumps(policy.model_dump(exclude_none=True)), encoding="utf-8")
        (folder / "roster.json").write_text(
            json.dumps({name: keys.hex() for name, keys in roster.items()}), encoding="utf-8"
        )
        (folder / "contract.json").write_text(contract.model_dump_json(), encoding="utf-8")
        (folder / KEY).touch(mode=0o600)
        (folder / KEY).write_bytes(secret)
        return cls(folder)

    @cached_property
    def policy(self) -> Policy:
        return read_section(Policy, self.folder / POLICY)

    @cached_property
    def contract(self) -> Contract:
        return Contract.model_validate_json((self.folder / "contract.json").read_bytes())

    @cached_property
    def roster(self) -> dict[str, bytes]:
        roster = json.loads((self.folder / "roster.json").read_bytes())
        return {name: bytes.fromhex(keys) for name, keys in roster.items()}

    @cached_property
    def secret(self) -> bytes:
        return (self.folder / KEY).read_bytes()

    @cached_property
    def identity(self) -> Identity:
        return Identity(self.secret, self.roster)

    @property
    def mapping(self) -> ColumnMapping | None:
        """How the institution's export differs from the contract. A simulated bank's does not."""
        return None

    def run_folder(self, run: int) -> Path:
        return self.folder / "runs" / str(run)

    @property
    def signals(self) -> Path:
        return self.folder / signal_table.FOLDER

    def keep_synthesis(self, record: dict[str, Any]) -> None:
        """The latest run's account of its synthetic frauds, for the local report."""
        write_atomically(self.folder / SYNTHESIS, json.dumps(record), private=True)

    @property
    def ledger(self) -> Ledger:
        return Ledger(self.folder / LEDGER)

    @property
    def log(self) -> ReleaseLog:
        return ReleaseLog(self.folder / LOG)

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        """Loaded keys stay in their process."""
        return type(self), (self.folder,)
