"""A member's folder. Its data path, mapping, policy and pinned charter come from here and never from a message."""

from functools import cached_property
from pathlib import Path
from typing import Any, Self

import tomli_w
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from pydantic import Field

from client.identity import new_secret, node_key, public_keys
from client.release_log import LOG
from client.site import KEY, POLICY, Site
from shared.deployment.charter import Card, Charter, Name
from shared.errors import InputError
from shared.storage import new_private_folder, write_atomically
from shared.study.contract import Contract
from shared.study.privacy import Policy
from shared.study.section import Section, read_section
from shared.tables.mapping import ColumnMapping

SETTINGS, CHARTER, CARD = "member.toml", "charter.json", "card.json"


class MemberSettings(Section):
    name: Name
    """What the consortium calls us."""
    data: str
    """Our export. A relative path starts from this folder. It is read again when it has changed and a run begins."""
    proxy: str | None = Field(None, pattern="^https?://")
    """The HTTP proxy through which we reach the coordinator, if we need one."""
    mapping: ColumnMapping = ColumnMapping()


class Member(Site):
    @classmethod
    def enrol(cls, folder: Path, charter: Charter, settings: MemberSettings, policy: Policy) -> Self:
        """Make the folder, with new keys and an empty ledger."""
        settings.mapping.check(charter.study.data)
        new_private_folder(folder)
        member = cls(folder)
        member.write_settings(settings)
        write_atomically(folder / POLICY, _commented(policy))
        charter.write(folder / CHARTER)
        member.ledger.create()
        (folder / LOG).touch()
        return member.with_new_keys()

    @classmethod
    def open(cls, folder: Path) -> Self:
        if not (folder / SETTINGS).is_file():
            raise InputError(f"{folder} is not a member's folder. Make one with `fedfraud client init`.")
        return cls(folder.absolute())

    def write_settings(self, settings: MemberSettings) -> None:
        write_atomically(self.folder / SETTINGS, _commented(settings))

    def with_new_keys(self) -> Self:
        """The ledger and the log stay: a new key is not a new budget."""
        write_atomically(self.folder / KEY, new_secret(), private=True)
        member = type(self)(self.folder)
        member.card.write(self.folder / CARD)
        return member

    def pin(self, charter: Charter) -> None:
        if self.card not in charter.members:
            raise InputError(
                f"That charter does not list {self.card.name} with our keys. "
                f"Send {self.folder / CARD} to the coordinator, and pin the charter that comes back."
            )
        charter.write(self.folder / CHARTER)

    @cached_property
    def settings(self) -> MemberSettings:
        return read_section(MemberSettings, self.folder / SETTINGS)

    @cached_property
    def charter(self) -> Charter:
        return Charter.read(self.folder / CHARTER)

    @cached_property
    def secret(self) -> bytes:
        try:
            secret = super().secret
        except OSError as error:
            raise InputError(f"Cannot read {self.folder / KEY}: {error.strerror}.") from None
        if len(secret) != len(new_secret()):
            raise InputError(f"{self.folder / KEY} is damaged. Restore it, or run `fedfraud client renew`.")
        return secret

    @property
    def card(self) -> Card:
        key = node_key(self.secret).public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
        return Card(name=self.settings.name, node_key=key.decode(), masking_keys=public_keys(self.secret).hex())

    @cached_property
    def contract(self) -> Contract:
        return self.charter.study.data

    @cached_property
    def roster(self) -> dict[str, bytes]:
        if self.card not in self.charter.members:
            raise InputError("The pinned charter does not list us. Get the newest, and run `fedfraud client pin`.")
        return self.charter.roster

    @property
    def mapping(self) -> ColumnMapping:
        return self.settings.mapping

    @property
    def data(self) -> Path:
        return self.folder / Path(self.settings.data).expanduser()

    @property
    def node_lock(self) -> Path:
        return self.folder / "node.lock"

    @property
    def models(self) -> list[Path]:
        """The folder of each run whose model has arrived, oldest first."""
        found = sorted(self.folder.glob("runs/*/model/model.json"), key=lambda path: path.stat().st_mtime)
        return [path.parents[1] for path in found]


def _commented(section: Section, table: str = "") -> str:
    """TOML for people to edit: every setting under its help text, and those with no value left as comments."""
    plain, tables = [], []
    for name, field in type(section).model_fields.items():
        key, value = name.replace("_", "-"), getattr(section, name)
        comment = f"# {field.description}\n" if field.description else ""
        if isinstance(value, Section):
            tables.append(f"[{key}]\n{_commented(value, key + '.')}")
        elif isinstance(value, dict):
            # Written whole and then stripped of its header, so that nested tables get their full names.
            nested: dict[str, Any] = {table.rstrip("."): {key: value}}
            header = f"[{table}{key}]\n"
            tables.append(comment + header + tomli_w.dumps(nested).removeprefix(header))
        else:
            plain.append(comment + (f"# {key} =\n" if value is None else tomli_w.dumps({key: value})))
    return "\n".join(plain + tables)
