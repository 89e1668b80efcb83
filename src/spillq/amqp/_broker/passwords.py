"""RabbitMQ's password hashes: in base64, a salt, and a digest of the salt and the password."""

import base64
import hashlib
import hmac
import secrets

SALT_SIZE = 4
DEFAULT_ALGORITHM = "rabbit_password_hashing_sha256"
_DIGESTS = {f"rabbit_password_hashing_{name}": name for name in ("sha256", "sha512", "md5")}


def _salted(salt: bytes, password: bytes, algorithm: str) -> bytes:
    return salt + hashlib.new(_DIGESTS[algorithm], salt + password).digest()


def hash_password(password: str) -> str:
    salted = _salted(secrets.token_bytes(SALT_SIZE), password.encode(), DEFAULT_ALGORITHM)
    return base64.b64encode(salted).decode()


def algorithm_of(password_hash: str, named: str | None) -> str:
    """Raises ValueError for a hash that no password has. Old exports name no algorithm."""
    if named is not None and named not in _DIGESTS:
        raise ValueError(f"hashing_algorithm must be one of {', '.join(_DIGESTS)}")
    if not password_hash:
        return DEFAULT_ALGORITHM
    try:
        size = len(base64.b64decode(password_hash, validate=True)) - SALT_SIZE
    except ValueError:
        raise ValueError("password_hash is not base64") from None
    for algorithm in [named] if named else _DIGESTS:
        if hashlib.new(_DIGESTS[algorithm]).digest_size == size:
            return algorithm
    raise ValueError(f"password_hash has the wrong length for {named or 'any hashing_algorithm'}")


def is_right(password: bytes, password_hash: str, algorithm: str) -> bool:
    salted = base64.b64decode(password_hash)
    return hmac.compare_digest(salted, _salted(salted[:SALT_SIZE], password, algorithm))
