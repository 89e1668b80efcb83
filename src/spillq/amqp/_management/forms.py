"""The JSON objects that describe things to be made. Fields that mean nothing here are ignored."""

import json
import re
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from spillq.amqp._broker import passwords, policies
from spillq.amqp._broker.exchanges import Destination
from spillq.amqp._broker.patterns import matcher
from spillq.amqp._broker.records import Permission, Policy, User
from spillq.amqp._wire.arguments import Table
from spillq.amqp._wire.faults import MAX_SHORT_STRING

MAX_JSON_SIZE = 64 << 20
_MATCH_MODES = ("all", "any", "all-with-x", "any-with-x")

Form = TypeVar("Form")


def parse_json(text: bytes) -> dict[str, Any]:
    """In UTF-8 or UTF-16. The second reading refuses what only Python takes for JSON."""
    if len(text) > MAX_JSON_SIZE:
        raise ValueError(f"it is larger than the limit of {MAX_JSON_SIZE >> 20} MiB")
    try:
        found = msgspec.json.decode(text.decode(json.detect_encoding(text)))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not JSON: {_with_line(error, text)}") from None
    if not isinstance(found, dict):
        raise ValueError("it is not a JSON object")
    return found


def _with_line(error: Exception, text: bytes) -> str:
    """msgspec counts the bytes of UTF-8, where a person looks for a line."""
    if not (place := re.search(r"\(byte (\d+)\)$", str(error))):
        return str(error)
    before = text.decode(json.detect_encoding(text)).encode()[: int(place[1])]
    line = before.count(b"\n") + 1
    return f"{str(error)[: place.start()]}(line {line})"


def _with_whole_numbers(settings: Table) -> Table:
    """JSON has one type of number, and some tools write 5 as 5.0."""
    return {
        name: int(value) if isinstance(value, float) and value.is_integer() else value
        for name, value in settings.items()
    }


def through_json(table: Table) -> object:
    """What would be read back from it. Bytes become base64, and an infinity becomes null."""
    return msgspec.json.decode(msgspec.json.encode(table))


def read(form: type[Form], fields: object) -> Form:
    """Raises ValueError. Tools send "true" and "5" for true and 5, and [] for an empty object."""
    if isinstance(fields, dict):
        fields = {
            name: value
            for name, value in fields.items()
            if value is not None and (name not in ("arguments", "properties") or value != [])
        }
    return msgspec.convert(fields, form, strict=False)


def _check_names(**names: str) -> None:
    for field, name in names.items():
        if not 0 < len(name.encode()) <= MAX_SHORT_STRING or "\r" in name or "\n" in name:
            raise ValueError(f"{field} must be one line of 1 to {MAX_SHORT_STRING} bytes")


class VhostForm(Struct):
    name: str
    default_queue_type: str = "classic"
    metadata: dict[str, Any] = {}
    limits: list[Any] | dict[str, Any] = []

    def __post_init__(self) -> None:
        _check_names(name=self.name)
        for kind in (self.default_queue_type, self.metadata.get("default_queue_type")):
            if kind not in (None, "classic", "undefined"):
                raise ValueError(f"a default_queue_type of {kind!r} is not supported")
        if self.limits:
            raise ValueError("limits are not supported")


class UserForm(Struct):
    name: str
    password: str | None = None
    password_hash: str | None = None
    hashing_algorithm: str | None = None
    tags: str | list[str] | None = None
    limits: list[Any] | dict[str, Any] = []

    def record(self, current: User | None = None) -> User:
        """One that exists keeps its password and its tags, unless others are given."""
        _check_names(name=self.name)
        if self.limits:
            raise ValueError("limits are not supported")
        listed = self.tags.split(",") if isinstance(self.tags, str) else self.tags
        tags = tuple(tag.strip() for tag in listed or () if tag.strip())
        if current and listed is None:
            tags = current.tags
        if self.password:
            hashed = passwords.hash_password(self.password)
            return User(self.name, hashed, passwords.DEFAULT_ALGORITHM, tags)
        if self.password is not None or self.password_hash is not None:
            hashed = self.password_hash or ""
            algorithm = passwords.algorithm_of(hashed, self.hashing_algorithm)
            return User(self.name, hashed, algorithm, tags)
        if current is None:
            raise ValueError("it needs a password or a password_hash")
        return msgspec.structs.replace(current, tags=tags)


def read_permission(fields: object) -> Permission:
    permission = read(Permission, fields)
    for pattern in (permission.configure, permission.write, permission.read):
        matcher(pattern)
    return permission


def read_policy(fields: object) -> Policy:
    policy = read(Policy, fields)
    policy = msgspec.structs.replace(policy, definition=_with_whole_numbers(policy.definition))
    _check_names(name=policy.name)
    if objections := [*policies.objections_to(policy)]:
        raise ValueError("; ".join(objections))
    return policy


class QueueForm(Struct):
    vhost: str
    name: str
    durable: bool = True
    auto_delete: bool = False
    arguments: Table = {}
    type: str = "classic"

    def __post_init__(self) -> None:
        _check_names(name=self.name)
        self.arguments = _with_whole_numbers(self.arguments)
        if self.arguments.get("x-queue-type", "undefined") == "undefined":
            self.arguments = self.arguments | {"x-queue-type": self.type}

    @property
    def flags(self) -> dict[str, bool]:
        return {"durable": self.durable, "auto_delete": self.auto_delete}


class ExchangeForm(Struct):
    vhost: str
    name: str
    type: str
    durable: bool = True
    auto_delete: bool = False
    internal: bool = False
    arguments: Table = {}

    def __post_init__(self) -> None:
        _check_names(name=self.name)

    @property
    def flags(self) -> dict[str, bool]:
        return {"durable": self.durable, "auto_delete": self.auto_delete, "internal": self.internal}


class BindingForm(Struct):
    vhost: str
    source: str
    destination: str
    destination_type: Literal["queue", "exchange"] = "queue"
    routing_key: str = ""
    arguments: Table = {}
    arguments_msgpack: bytes = b""  # the same, if JSON cannot hold them

    def __post_init__(self) -> None:
        if len(self.routing_key.encode()) > MAX_SHORT_STRING:
            raise ValueError(f"routing_key may have {MAX_SHORT_STRING} bytes at most")
        if self.arguments_msgpack:
            try:
                exact = msgspec.msgpack.decode(self.arguments_msgpack, type=Table)
            except (ValueError, RecursionError) as error:
                raise ValueError(f"arguments_msgpack cannot be read: {error}") from None
            if through_json(exact) != self.arguments:
                raise ValueError("arguments has been edited, so remove arguments_msgpack")
            self.arguments, self.arguments_msgpack = exact, b""

    @property
    def target(self) -> Destination:
        return Destination(self.destination_type, self.destination)

    def check_for_headers(self) -> None:
        if self.arguments.get("x-match", "all") not in _MATCH_MODES:
            raise ValueError(f"x-match must be one of {', '.join(_MATCH_MODES)}")
