"""The users that the operator gives, and what a client sends to log in."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from spillq.amqp._codec import decode_table
from spillq.amqp._wire.faults import ConnectionFault, Reply
from spillq.amqp._wire.link import log

MECHANISMS = b"PLAIN AMQPLAIN"
USER_VARIABLE = "SPILLQ_AMQP_USER"
PASSWORD_VARIABLE = "SPILLQ_AMQP_PASSWORD"
MAX_FILE_SIZE = 1 << 20

# What other kinds of file would not take as it stands. Any of it may be meant, so it is kept.
_QUOTED = re.compile(r"""^["'`\u2018\u201c]|["'`\u2019\u201d]$""")
_COMMENTED = re.compile(r"\s(#|;|//)")


def read_credentials(path: Path) -> dict[str, str]:
    """Lines of `user:password`. No error quotes a line, since it may hold a password."""
    with path.open("rb") as file:
        content = file.read(MAX_FILE_SIZE + 1)
    if len(content) > MAX_FILE_SIZE:
        raise ValueError(f"{path} is larger than the limit of {MAX_FILE_SIZE >> 20} MiB")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text") from None
    users: dict[str, str] = {}
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        user, _, password = (part.strip() for part in line.partition(":"))
        if not user or not password or "\0" in line:
            raise ValueError(f"line {number} of {path} is not user:password")
        if user in users:
            raise ValueError(f"line {number} of {path} names a user for the second time")
        users[user] = password
        for doubt in _doubts(user, password):
            log.warning("line %d of %s: %s", number, path, doubt)
    if not users:
        raise ValueError(f"{path} names no user")
    return users


def _doubts(user: str, password: str) -> Iterator[str]:
    for part, text in (("user's name", user), ("password", password)):
        if _QUOTED.search(text):
            yield f"the quotes are read as part of the {part}. Remove them unless they belong to it"
    if _COMMENTED.search(password):
        yield (
            "the password runs to the end of the line, and takes in what looks like a comment. "
            "Put a comment on a line of its own"
        )
    if user.startswith((";", "//")):
        yield "it is read as a user, who can log in. A comment starts with #"
    if user.lower() in ("user", "username", "name") and password.lower() == "password":
        yield "it looks like a heading, but is read as a user, who can log in"


def credentials_in(environment: Mapping[str, str]) -> dict[str, str]:
    user, password = environment.get(USER_VARIABLE), environment.get(PASSWORD_VARIABLE)
    if user is None and password is None:
        return {}
    if not user or not password:
        raise ValueError(f"{USER_VARIABLE} and {PASSWORD_VARIABLE} must both be set, and not empty")
    return {user: password}


def claim_in(mechanism: str, response: bytes) -> tuple[str, bytes]:
    """A name and a password."""
    if mechanism == "PLAIN":  # RFC 4616
        parts = response.split(b"\0")[1:]
    elif mechanism == "AMQPLAIN":
        table = decode_table(response)
        fields = (table.get("LOGIN"), table.get("PASSWORD"))
        parts = [
            field.encode() if isinstance(field, str) else field
            for field in fields
            if isinstance(field, str | bytes)
        ]
    else:
        raise ConnectionFault(Reply.COMMAND_INVALID, f"unknown login mechanism {mechanism!r}")
    if len(parts) != 2:
        raise ConnectionFault(Reply.ACCESS_REFUSED, f"the {mechanism} response is malformed")
    return parts[0].decode(errors="surrogateescape"), parts[1]
