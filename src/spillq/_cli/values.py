"""Headers, bodies and options as JSON, without loss.

What JSON cannot say is an object with one key: `$bytes`, `$float`, `$int`, or `$dict` for a dict
that would otherwise be taken for one of these.
"""

import base64
import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import msgspec

from spillq import CorruptionError, _core
from spillq._data import _facts, _history
from spillq._settings._options import Definition

MAX_EXACT_INT = 2**53  # most readers of JSON round any beyond this
MAX_TEXT_BODY = 1 << 20
FLOATS = {"nan": math.nan, "inf": math.inf, "-inf": -math.inf}
TAGS = ("$bytes", "$float", "$int", "$dict")
OPTIONS = [
    f
    for f in msgspec.structs.fields(Definition)
    if f.name not in ("name", "namespace", "durable", "table")
]
PLAIN_WHITESPACE = str.maketrans("\t\r\n", "   ")


def namespace_field(namespace: str) -> dict[str, str]:
    """The default namespace is left out."""
    return {"namespace": namespace} if namespace else {}


def kind_of(definition: Definition) -> Literal["queue", "table"]:
    return "table" if definition.table else "queue"


def named(definition: Definition) -> str:
    return f"{kind_of(definition)} {definition.quoted}"


def member_of(definition: Definition | None) -> str:
    return "row" if definition and definition.table else "message"


def queue_fields(definition: Definition | None, key: str = "queue") -> dict[str, str | None]:
    if definition is None:
        return {key: None}
    key = kind_of(definition) if key == "queue" else key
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


def encode_key(key: str | bytes) -> object:
    """JSON readers refuse text that has lone surrogates, so that is a `$str`."""
    try:
        return encode(key) if isinstance(key, bytes) else key.encode().decode()
    except UnicodeEncodeError as error:
        return {"$str": to_base64(error.object.encode("utf-8", "surrogatepass"))}


def decode_key(value: object) -> str | bytes:
    match value:
        case str():
            return value
        case {"$bytes": str(text), **rest} if not rest:
            return from_base64(text, "a key's $bytes")
        case {"$str": str(text), **rest} if not rest:
            return from_base64(text, "a key's $str").decode("utf-8", "surrogatepass")
    raise ValueError(f'a key must be a string or {{"$bytes":...}}, not {value!r:.40}')


def as_text(key: bytes) -> str | bytes:
    """A row's key is bytes, which are shown as text where they can be."""
    try:
        return key.decode()
    except UnicodeDecodeError:
        return key


def row_key_of(row: _facts.Message) -> str | bytes:
    key = _core.unpack_envelope(row.envelope).key
    return as_text(key) if isinstance(key, bytes) else key or ""


def body_field(body: bytes, name: str = "body") -> dict[str, str]:
    """Text stays readable. Anything else would grow several times over if it were escaped."""
    if len(body) <= MAX_TEXT_BODY:
        try:
            text = body.decode()
            if text.isprintable() or text.translate(PLAIN_WHITESPACE).isprintable():
                return {name: text}
        except UnicodeDecodeError:
            pass
    return {f"{name}_base64": to_base64(body)}


def envelope_fields(envelope: bytes) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    found = _core.unpack_envelope(envelope)
    if found.headers is not None:
        fields["headers"] = encode(found.headers)
    if found.properties is not None:
        fields["properties_base64"] = to_base64(found.properties)
    if found.exchange or found.routing_key:
        fields.update(exchange=found.exchange, routing_key=found.routing_key)
    if found.ttl is not None:
        fields["ttl_us"] = found.ttl
    if found.key is not None:
        fields["coalesce_key" if found.coalesces else "key"] = encode_key(found.key)
    return fields


def level_for(priority: int, definition: Definition) -> int:
    """The lane that an enqueue would give it now."""
    most = definition.max_priority
    return priority if most is None else max(0, min(priority, most))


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
