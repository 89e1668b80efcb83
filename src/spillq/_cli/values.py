"""Headers, bodies and options as JSON, without loss.

What JSON cannot say is an object with one key: `$bytes`, `$float`, `$int`, or `$dict` for a dict
that would otherwise be taken for one of these.
"""

import base64
import math
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from spillq import CorruptionError, _core
from spillq._data import _history
from spillq._settings._options import Definition

MAX_EXACT_INT = 2**53  # most readers of JSON round any beyond this
MAX_TEXT_BODY = 1 << 20
FLOATS = {"nan": math.nan, "inf": math.inf, "-inf": -math.inf}
TAGS = ("$bytes", "$float", "$int", "$dict")
OPTIONS = [
    f for f in msgspec.structs.fields(Definition) if f.name not in ("name", "namespace", "durable")
]
PLAIN_WHITESPACE = str.maketrans("\t\r\n", "   ")


def namespace_field(namespace: str) -> dict[str, str]:
    """The default namespace is left out."""
    return {"namespace": namespace} if namespace else {}


def queue_fields(definition: Definition | None, key: str = "queue") -> dict[str, str | None]:
    if definition is None:
        return {key: None}
    return {key: definition.name, **namespace_field(definition.namespace)}


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def from_base64(text: str, name: str) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except ValueError as error:
        raise ValueError(f"{name} is not base64: {error}") from None


def _tag_of(table: Mapping[str, object]) -> str | None:
    return next((tag for tag in TAGS if tag in table), None) if len(table) == 1 else None


def encode(value: object) -> object:
    match value:
        case bytes():
            return {"$bytes": to_base64(value)}
        case float() if not math.isfinite(value):
            return {"$float": repr(value)}
        case int() if abs(value) > MAX_EXACT_INT:
            return {"$int": str(value)}
        case list():
            return [encode(item) for item in value]
        case dict():
            table = {key: encode(item) for key, item in value.items()}
            return {"$dict": table} if _tag_of(table) else table
    return value


def decode(value: object) -> object:
    if isinstance(value, list):
        return [decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    tag = _tag_of(value)
    match tag, value if tag is None else value[tag]:
        case None | "$dict", dict(table):
            return {key: decode(item) for key, item in table.items()}
        case "$bytes", str(text):
            return from_base64(text, "a $bytes value")
        case "$float", str(text) if text in FLOATS:
            return FLOATS[text]
        case "$int", str(text) if text.removeprefix("-").isdecimal() and len(text) <= 20:
            return int(text)
    raise ValueError(f"{tag} cannot hold {value[tag]!r:.40}")


def body_field(body: bytes) -> dict[str, str]:
    """Text stays readable. Anything else would grow several times over if it were escaped."""
    if len(body) <= MAX_TEXT_BODY:
        try:
            text = body.decode()
            if text.isprintable() or text.translate(PLAIN_WHITESPACE).isprintable():
                return {"body": text}
        except UnicodeDecodeError:
            pass
    return {"body_base64": to_base64(body)}


def envelope_fields(envelope: bytes) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    headers, properties, exchange, routing_key, ttl = _core.unpack_envelope(envelope)
    if headers is not None:
        fields["headers"] = encode(headers)
    if properties is not None:
        fields["properties_base64"] = to_base64(properties)
    if exchange:
        fields.update(exchange=exchange, routing_key=routing_key)
    if ttl is not None:
        fields["ttl_us"] = ttl
    return fields


def history_of(stored: bytes) -> _history.History | None:
    try:
        history = _history.decode(stored)
    except CorruptionError:
        return None
    times = (time for death in history.deaths for time in (death.time, death.original_ttl or 0))
    return history if all(map(math.isfinite, times)) else None


def history_field(stored: bytes) -> dict[str, Any]:
    if (history := history_of(stored)) is None:
        return {}
    deaths = [msgspec.structs.asdict(death) for death in history.deaths]
    fields = msgspec.structs.asdict(history) | {"deaths": deaths}
    return {"history": {name: value for name, value in fields.items() if value is not None}}


def options_of(definition: Definition) -> Iterator[tuple[str, object, bool]]:
    """Each stored option by its field's name, and whether it has its default."""
    for field in OPTIONS:
        value = getattr(definition, field.name)
        if isinstance(value, bytes):
            yield field.name, encode(_core.unpack_table(value)), False
        else:
            yield field.name, encode(msgspec.to_builtins(value)), value == field.default


def seconds(micros: int | None) -> float | None:
    return None if micros is None else micros / 1e6
