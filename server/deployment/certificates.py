"""The consortium's own certificate authority, and the coordinator's certificate from it."""

import ipaddress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from shared.storage import write_atomically

AUTHORITY_LIFE, SERVER_LIFE, RENEWAL_MARGIN = timedelta(days=3_650), timedelta(days=365), timedelta(days=30)
_USAGES = (
    *("digital_signature", "content_commitment", "key_encipherment", "data_encipherment", "key_agreement"),
    *("key_cert_sign", "crl_sign", "encipher_only", "decipher_only"),
)


@dataclass(frozen=True)
class Certificates:
    """Each file holds a certificate with its key, so that the two are replaced together."""

    folder: Path

    @property
    def server_file(self) -> Path:
        return self.folder / "server.pem"

    @property
    def authority_file(self) -> Path:
        return self.folder / "authority.pem"

    @property
    def authority(self) -> str:
        """The certificate alone."""
        return _certificate(self.authority_file).public_bytes(serialization.Encoding.PEM).decode()

    @property
    def expiry(self) -> datetime:
        return _certificate(self.server_file).not_valid_after_utc

    @property
    def due(self) -> bool:
        return self.expiry - datetime.now(UTC) < RENEWAL_MARGIN

    def renew_authority(self) -> None:
        key = ec.generate_private_key(ec.SECP256R1())
        name = _name(f"fedfraud consortium {x509.random_serial_number() % 16**8:08x}")
        builder = _builder(name, name, key, key, AUTHORITY_LIFE, usage="key_cert_sign")
        builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        _write(self.authority_file, builder.sign(key, SHA256()), key)

    def renew_server(self, host: str) -> None:
        """The same certificate serves the proxy, and the SuperLink on loopback behind it."""
        signer = serialization.load_pem_private_key(self.authority_file.read_bytes(), None)
        assert isinstance(signer, ec.EllipticCurvePrivateKey)
        key, issuer = ec.generate_private_key(ec.SECP256R1()), _certificate(self.authority_file).subject
        hosts = map(_general_name, dict.fromkeys([host, "localhost", "127.0.0.1"]))
        builder = (
            _builder(_name("fedfraud coordinator"), issuer, key, signer, SERVER_LIFE, usage="digital_signature")
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        )
        _write(self.server_file, builder.sign(signer, SHA256()), key)


def _builder(
    subject: x509.Name,
    issuer: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    signer: ec.EllipticCurvePrivateKey,
    life: timedelta,
    *,
    usage: str,
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))  # for members whose clocks are behind
        .not_valid_after(now + life)
        .add_extension(x509.KeyUsage(**{name: name == usage for name in _USAGES}), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _certificate(path: Path) -> x509.Certificate:
    return x509.load_pem_x509_certificate(path.read_bytes())


def _write(path: Path, certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> None:
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    write_atomically(path, certificate.public_bytes(pem) + secret, private=True)
