"""The cryptography, all of it from `cryptography` and PyCryptodome. Keys travel as hex."""

import secrets
from collections.abc import Mapping

from Crypto.Protocol.SecretSharing import Shamir
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

SEED_BYTES = 16  # as strong as the curve
NONCE_BYTES = 12


def new_seed() -> bytes:
    return secrets.token_bytes(SEED_BYTES)


def public_key(seed: bytes) -> str:
    return _private_key(seed).public_key().public_bytes_raw().hex()


def agree(own_seed: bytes, other_key: str) -> bytes:
    """Both ends get the same, and nobody else does."""
    other = X25519PublicKey.from_public_bytes(bytes.fromhex(other_key))
    return _derived(_private_key(own_seed).exchange(other), b"agreement", SEED_BYTES)


def split(seed: bytes, threshold: int, count: int) -> list[bytes]:
    """Fewer than `threshold` of the shares say nothing of it."""
    return [share for _, share in Shamir.split(threshold, count, seed, False)]


def combine(shares: Mapping[int, bytes]) -> bytes:
    """From `threshold` shares, by their places in what `split` gave."""
    return Shamir.combine([(place + 1, share) for place, share in shares.items()], False)


def seal(key: bytes, content: bytes, context: str) -> str:
    nonce = secrets.token_bytes(NONCE_BYTES)
    return (nonce + AESGCM(key).encrypt(nonce, content, context.encode())).hex()


def unseal(key: bytes, sealed: str, context: str) -> bytes:
    whole = bytes.fromhex(sealed)
    return AESGCM(key).decrypt(whole[:NONCE_BYTES], whole[NONCE_BYTES:], context.encode())


def identity_of(key: Ed25519PrivateKey) -> str:
    return key.public_key().public_bytes_raw().hex()


def sign(key: Ed25519PrivateKey, statement: str) -> str:
    return key.sign(statement.encode()).hex()


def is_signed(identity: str, statement: str, signature: str) -> bool:
    key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(identity))
    try:
        key.verify(bytes.fromhex(signature), statement.encode())
    except InvalidSignature:
        return False
    return True


def _private_key(seed: bytes) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(_derived(seed, b"key", 32))


def _derived(secret: bytes, purpose: bytes, length: int) -> bytes:
    return HKDF(SHA256(), length, None, b"fedfill secure sum " + purpose).derive(secret)
