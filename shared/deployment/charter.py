"""The two public documents of a consortium. A member sends its card, and gets the charter. Neither holds a secret."""

import hashlib
import ipaddress
import re
from pathlib import Path
from typing import Annotated, ClassVar, Self

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_public_key
from pydantic import AfterValidator, Field, model_validator

from shared.errors import InputError
from shared.storage import write_atomically
from shared.study.section import Section, parse_section
from shared.study.settings import MAX_MEMBERS, Study

DOCUMENT_FORMAT = 1
_MAX_BYTES = 10_000_000


def _name(name: str) -> str:
    if not (0 < len(name) <= 200 and name.isprintable() and name == name.strip()):
        raise ValueError(f"{name[:60]!r} is not 1 to 200 printable characters with no space at either end.")
    return name


Name = Annotated[str, AfterValidator(_name)]


def checked_host(host: str) -> str:
    """It goes into a certificate and a URL."""
    try:
        return str(ipaddress.ip_address(host.partition("%")[0]))
    except ValueError:
        if not re.fullmatch(
            r"(?i)(?=.{1,253}$)([a-z0-9]([a-z0-9-]*[a-z0-9])?)(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*", host
        ):
            raise ValueError(
                f"{host!r} is not a host name or an IP address. Leave out https:// and the port."
            ) from None
    return host.lower()


def _node_key(text: str) -> str:
    """In the very bytes by which the SuperLink knows a node."""
    key = load_pem_public_key(text.encode())
    if not isinstance(key, EllipticCurvePublicKey):
        raise ValueError("it is not an elliptic-curve key.")
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


def _certificate(text: str) -> str:
    return x509.load_pem_x509_certificate(text.encode()).public_bytes(Encoding.PEM).decode()


class Document(Section):
    WHAT: ClassVar[str]

    format: int = DOCUMENT_FORMAT

    @model_validator(mode="after")
    def _readable(self) -> Self:
        if self.format != DOCUMENT_FORMAT:
            raise ValueError(
                f"it has format {self.format}, and this release reads {DOCUMENT_FORMAT}. Upgrade fedfraud."
            )
        return self

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            if path.stat().st_size > _MAX_BYTES:
                raise InputError(f"{path} is too large to be {cls.WHAT}.")
            text = path.read_text(encoding="utf-8-sig", errors="replace")
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        return parse_section(cls, text, f"{path} is not {cls.WHAT}")

    def write(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(indent=2, exclude_none=True) + "\n")

    @property
    def fingerprint(self) -> str:
        """Short enough to read out on the telephone. It does not depend on how the file was saved."""
        digits = hashlib.sha256(self._identity().encode()).hexdigest()[:40]
        return "-".join(digits[start : start + 5] for start in range(0, 40, 5))

    def _identity(self) -> str:
        return self.model_dump_json(exclude_defaults=True)


class Card(Document):
    WHAT = "a member's card"

    name: Name
    node_key: Annotated[str, AfterValidator(_node_key)]
    """Admits the member's node to the SuperLink."""
    masking_keys: str = Field(pattern="^[0-9a-f]{128}$")
    """With these, other members check its signatures and seal shares to it."""


class Charter(Document):
    WHAT = "a consortium's charter"

    host: Annotated[str, AfterValidator(checked_host)]
    port: int = Field(ge=1, le=65_535)
    authority: Annotated[str, AfterValidator(_certificate)]
    """The one certificate authority that members trust for this address."""
    study: Study
    """Its data contract binds every run. The rest is what the coordinator means to run."""
    members: tuple[Card, ...] = Field((), max_length=MAX_MEMBERS)

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        for values in zip(*((c.name, c.node_key, c.masking_keys) for c in self.members), strict=True):
            if len(set(values)) < len(values):
                raise ValueError("two of its members have the same name or keys.")
        return self

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def roster(self) -> dict[str, bytes]:
        return {card.name: bytes.fromhex(card.masking_keys) for card in self.members}

    def _identity(self) -> str:
        # Only what a member is bound by, so that a change of the proposed training needs no new round of calls.
        bound = self.model_dump_json(include={"host", "port", "authority", "members"})
        return bound + self.study.data.model_dump_json(exclude_defaults=True)
