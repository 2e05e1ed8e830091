"""The coordinator's folder. Its charter is the one record of the address, the study and who is a member."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import tomli_w
from pydantic import Field, IPvAnyAddress

from server.deployment.certificates import Certificates
from shared.deployment.charter import Card, Charter, checked_host
from shared.errors import InputError, suggestion
from shared.storage import new_private_folder, write_atomically
from shared.study.section import Section, parse_section, read_section
from shared.study.settings import Study
from shared.tables.times import moment

CHARTER, SETTINGS = "charter.json", "hub.toml"


class HubSettings(Section):
    listen: IPvAnyAddress
    """The address on which the proxy takes members' connections."""
    control_port: int = Field(ge=1, le=65_535)
    """The SuperLink's own port, on loopback."""


@dataclass(frozen=True)
class Hub:
    folder: Path

    @classmethod
    def create(cls, folder: Path, study: Study, *, host: str, port: int, control_port: int, listen: str | None) -> Self:
        try:
            host = checked_host(host)
        except ValueError as error:
            raise InputError(str(error)) from None
        local = host in ("localhost", "127.0.0.1")
        stated = {"listen": listen or ("127.0.0.1" if local else "::" if ":" in host else "0.0.0.0")}
        settings = parse_section(HubSettings, stated | {"control-port": control_port}, "Bad option")
        if port == control_port:
            raise InputError(f"Members and control cannot share the port {port}. Choose another --control-port.")
        study = agreeable(study)
        new_private_folder(folder)
        hub = cls(folder.absolute())
        hub.state.mkdir()
        write_atomically(hub.executor_secret, os.urandom(32), private=True)
        hub.certificates.renew_authority()
        hub.certificates.renew_server(host)
        Charter(host=host, port=port, authority=hub.certificates.authority, study=study).write(folder / CHARTER)
        write_atomically(folder / SETTINGS, tomli_w.dumps(settings.model_dump(mode="json")))
        return hub

    @classmethod
    def open(cls, folder: Path) -> Self:
        if not (folder / SETTINGS).is_file():
            raise InputError(f"{folder} is not a coordinator's folder. Make one with `fedfraud consortium init`.")
        return cls(folder.absolute())

    @property
    def charter(self) -> Charter:
        return Charter.read(self.folder / CHARTER)

    @property
    def settings(self) -> HubSettings:
        return read_section(HubSettings, self.folder / SETTINGS)

    @property
    def state(self) -> Path:
        """Keys, the SuperLink's database, and the servers' logs."""
        return self.folder / "state"

    @property
    def certificates(self) -> Certificates:
        return Certificates(self.state)

    @property
    def executor_secret(self) -> Path:
        """Only a process that can read this may carry out a run."""
        return self.state / "executor.key"

    @property
    def serve_lock(self) -> Path:
        return self.state / "serve.lock"

    @property
    def last_refresh(self) -> Path:
        return self.folder / "signals.json"

    @property
    def run_lock(self) -> Path:
        return self.state / "run.lock"

    @property
    def own_proxy(self) -> tuple[str, int]:
        """Where this machine reaches its proxy."""
        host = str(self.settings.listen)
        return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), self.charter.port

    def add(self, *cards: Card) -> None:
        members = {card.name: card for card in self.charter.members}
        for card in cards:
            if members.setdefault(card.name, card) != card:
                raise InputError(f"{card.name} is a member already, with other keys. To change them, remove it first.")
            if card.node_key in self._revoked:
                raise InputError(f"These keys of {card.name} were revoked. It must run `fedfraud client renew`.")
        self._amend(members=sorted(members.values(), key=lambda card: card.name))

    def remove(self, name: str) -> None:
        members = {card.name: card for card in self.charter.members}
        if name not in members:
            raise InputError(f"{name!r} is not a member. {suggestion(name, members) if members else 'There are none.'}")
        revoked = self._revoked + members.pop(name).node_key
        self._amend(members=list(members.values()))
        write_atomically(self.state / "revoked.pem", revoked)

    def propose(self, study: Study) -> None:
        self._amend(study=agreeable(study))

    def renew(self, *, authority: bool) -> None:
        if authority:
            self.certificates.renew_authority()
        self._amend(authority=self.certificates.authority)
        self.certificates.renew_server(self.charter.host)

    @property
    def _revoked(self) -> str:
        path = self.state / "revoked.pem"
        return path.read_text(encoding="ascii") if path.exists() else ""

    def _amend(self, **changes: Any) -> None:
        charter = parse_section(Charter, dict(self.charter) | changes, "The charter cannot be changed")
        charter.write(self.folder / CHARTER)


def agreeable(study: Study) -> Study:
    """The study as members get it. It must state what a simulation would have read from the rows."""
    contract, split = study.data, study.split
    lacks = {
        "data.label, the column that marks fraud": study.detector.needs_labels and not contract.label,
        "data.numeric or data.categorical, the columns to learn from": not (
            contract.numeric or contract.categorical or contract.amount or contract.text or contract.files
        ),
        'data.time-kind, which is "date" or "number"': contract.time and not contract.time_kind,
        "split.test-from, the time at which test rows start": contract.time and not split.test_from,
    }
    if missing := [what for what, lacking in lacks.items() if lacking]:
        raise InputError(
            f"The coordinator sees no rows, so the study must state {missing[0]}. "
            "The study.toml of a `fedfraud simulate` run on a sample states everything."
        )
    for time in filter(None, (split.train_from, split.train_until, split.validate_from, split.test_from)):
        moment(time, contract)
    if contract.amount and contract.amount not in contract.numeric:
        contract = contract.model_copy(update={"numeric": (contract.amount, *contract.numeric)})
    return Study.model_validate_json(study.model_copy(update={"data": contract}).for_members())
