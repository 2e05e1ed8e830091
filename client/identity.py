"""A member's long-lived keys, and the roster of everyone's public ones."""

import os
from collections.abc import Mapping
from functools import cached_property

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from shared.masking.masks import derive

_NONCE = 12


def new_secret() -> bytes:
    return os.urandom(32)


def public_keys(secret: bytes) -> bytes:
    """A roster entry: the signing key, then the key that shares are sealed to."""
    return _signing(secret).public_key().public_bytes_raw() + _sealing(secret).public_key().public_bytes_raw()


def node_key(secret: bytes) -> ec.EllipticCurvePrivateKey:
    """Admits the member's node to the SuperLink, which takes only keys on NIST's curves."""
    # 255 bits are always below the curve's order.
    return ec.derive_private_key(1 + (int.from_bytes(derive(secret, b"node")) >> 1), ec.SECP256R1())


def _signing(secret: bytes) -> Ed25519PrivateKey:
    return Ed25519PrivateKey.from_private_bytes(derive(secret, b"signing"))


def _sealing(secret: bytes) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(derive(secret, b"sealing"))


class Identity:
    """Members are numbered in name order. The roster comes from the member's own disk, never from a message."""

    def __init__(self, secret: bytes, roster: Mapping[str, bytes]) -> None:
        self._secret, self._roster = secret, [roster[name] for name in sorted(roster)]
        self.members = len(roster)
        if len(set(self._roster)) < self.members:
            raise ValueError("Two members of the roster have the same keys.")
        self.number = self._roster.index(public_keys(secret))

    @cached_property
    def _signer(self) -> Ed25519PrivateKey:
        return _signing(self._secret)

    @cached_property
    def _channels(self) -> list[ChaCha20Poly1305]:
        own = _sealing(self._secret)
        agreed = (own.exchange(X25519PublicKey.from_public_bytes(keys[32:])) for keys in self._roster)
        return [ChaCha20Poly1305(derive(secret, b"channel")) for secret in agreed]

    def sign(self, statement: bytes) -> bytes:
        return self._signer.sign(statement)

    def verify(self, member: int, signature: bytes, statement: bytes) -> None:
        Ed25519PublicKey.from_public_bytes(self._roster[member][:32]).verify(signature, statement)

    def seal(self, member: int, text: bytes, about: bytes) -> bytes:
        nonce = os.urandom(_NONCE)
        return nonce + self._channels[member].encrypt(nonce, text, about)

    def unseal(self, member: int, sealed: bytes, about: bytes) -> bytes:
        return self._channels[member].decrypt(sealed[:_NONCE], sealed[_NONCE:], about)
