"""The lines of an export, and how their fields become what a store keeps."""

import re
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from spillq import _core
from spillq._cli import routing, values
from spillq._data import _facts, _history
from spillq._routing.listing import ExchangeType
from spillq._settings import _checks

VERSION = 1
MAX_BODY = 512 << 20
MAX_TIME = 2**61 - 1

Micros = Annotated[int, Meta(ge=0, le=MAX_TIME)]
Id = Annotated[int, Meta(ge=1, le=2**60)]
Instant = Annotated[int, Meta(ge=0, le=2 * MAX_TIME)]
Priority = Annotated[int, Meta(ge=-(2**31), lt=2**31)]
Key = str | dict[str, Any]


class _Line(Struct, tag_field="type", forbid_unknown_fields=True):
    pass


class Header(_Line, tag="spillq-export"):
    version: int
    exported_at_us: Micros | None = None
    next_id: Id = 1


class Namespace(_Line, tag="namespace"):
    name: str


def name_of_option(field: str) -> str:
    return re.sub("_micros$", "_us", field)


# It has the options of a Definition, which checks their values once they are decoded.
Queue: Any = msgspec.defstruct(
    "Queue",
    [
        ("name", str),
        ("namespace", str, ""),
        *((name_of_option(f.name), Any, msgspec.UNSET) for f in values.OPTIONS),
    ],
    bases=(_Line,),
    tag="queue",
)


class Exchange(_Line, tag="exchange"):
    name: str
    exchange_type: ExchangeType
    alternate: str | None = None
    metadata: dict[str, Any] | None = None
    namespace: str = ""


class Binding(_Line, tag="binding"):
    source: str
    destination: str
    destination_type: routing.DestinationType = "queue"
    key: str = ""
    arguments: dict[str, Any] | None = None
    namespace: str = ""


class History(Struct, forbid_unknown_fields=True):
    exchange: str
    routing_key: str
    deaths: Annotated[list[dict[str, Any]], Meta(max_length=_history.MAX_DEATHS)]
    last_exchange: str | None = None
    first_death: Annotated[int, Meta(ge=0)] | None = None


class Place(Struct, forbid_unknown_fields=True):
    name: str
    namespace: str = ""
    expires_at_us: Instant | None = None
    delivery_count: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    level: Priority | None = None
    due_at_us: Annotated[int, Meta(ge=1, le=2 * MAX_TIME)] | None = None
    dying: _history.Reason | None = None
    death_order: Annotated[int, Meta(ge=0, le=2**62)] = 0
    key_digest: str | None = None
    found_by_key: bool = True


class Message(_Line, tag="message"):
    id: Id
    queues: Annotated[list[Place], Meta(min_length=1)]
    enqueued_at_us: Micros | None = None
    priority: Priority = 0
    headers: dict[str, Any] | None = None
    properties_base64: str | None = None
    exchange: str = ""
    routing_key: str = ""
    ttl_us: Micros | None = None
    key: Key | None = None
    coalesce_key: Key | None = None
    history: History | None = None
    same_body_as: Id | None = None
    body_recurs: bool = False
    body: str | None = None
    body_base64: str | None = None


class Table(_Line, tag="table"):
    name: str
    namespace: str = ""


class Row(_Line, tag="row"):
    table: str
    key: Key
    id: Id | None = None
    namespace: str = ""
    written_at_us: Micros | None = None
    expires_at_us: Instant | None = None
    value: str | None = None
    value_base64: str | None = None


class Window(_Line, tag="window"):
    queue: str
    until_us: Annotated[int, Meta(ge=1, le=2 * MAX_TIME)]
    namespace: str = ""
    key: Key | None = None
    key_digest: str | None = None


class End(_Line, tag="end"):
    queues: int
    messages: int
    exchanges: int = 0
    bindings: int = 0
    namespaces: int = 0
    tables: int = 0
    rows: int = 0
    windows: int = 0


def option_from(value: object, field: msgspec.structs.FieldInfo) -> Any:
    name, value = name_of_option(field.name), values.decode(value)
    if field.type == bytes | None and value is not None:
        return _core.pack_table(value, name)
    try:
        return msgspec.convert(value, field.type)
    except msgspec.ValidationError as error:
        raise ValueError(f"{name}: {error}") from None


def _bytes_of(text: str | None, base64: str | None, owner: str, name: str) -> bytes:
    if text is not None and base64 is None:
        data = text.encode()
    elif text is None and base64 is not None:
        data = values.from_base64(base64, f"{name}_base64")
    else:
        raise ValueError(f"a {owner} needs either {name} or {name}_base64")
    if len(data) > MAX_BODY:
        raise ValueError(f"a {name} can take at most 512 MiB")
    return data


def body_of(message: Message) -> bytes:
    return _bytes_of(message.body, message.body_base64, "message", "body")


def value_of(row: Row) -> bytes:
    return _bytes_of(row.value, row.value_base64, "row", "value")


def _digest_from(digits: str) -> bytes:
    if not re.fullmatch("[0-9a-fA-F]{48}", digits):
        raise ValueError(f"key_digest must be 48 hexadecimal digits, not {digits!r:.60}")
    return bytes.fromhex(digits)


def _key_of(message: Message) -> str | bytes | None:
    if message.key is not None and message.coalesce_key is not None:
        raise ValueError("a message takes key or coalesce_key, but not both")
    given = message.coalesce_key if message.key is None else message.key
    return None if given is None else values.decode_key(given)


def digest_of(place: Place, message: Message) -> bytes | None:
    """Of the key that finds the message on that queue. None finds one that has died."""
    digest = None if place.key_digest is None else _digest_from(place.key_digest)
    if digest and message.history is not None:
        raise ValueError("a dead letter cannot have key_digest")
    key = _key_of(message)
    if place.dying or message.history is not None or not place.found_by_key:
        return None
    return digest or (None if key is None else _core.digest_of(key))


def digest_of_window(window: Window) -> bytes:
    if window.key is not None and window.key_digest is None:
        return _core.digest_of(values.decode_key(window.key))
    if window.key is None and window.key_digest is not None:
        return _digest_from(window.key_digest)
    raise ValueError("a window needs either key or key_digest")


def key_of_row(row: Row) -> bytes:
    key = values.decode_key(row.key)
    return key if isinstance(key, bytes) else key.encode("utf-8", "surrogatepass")


def history_of(history: History) -> bytes:
    names = _history.Death.__struct_fields__
    deaths = []
    for fields in history.deaths:
        if fields.keys() != set(names):
            raise ValueError(f"a death has these fields and no others: {', '.join(names)}")
        try:
            death = msgspec.convert([fields[name] for name in names], _history.Death)
        except msgspec.ValidationError as error:
            cause = re.sub(r"`\$\[(\d)\]`$", lambda at: f"`{names[int(at[1])]}`", str(error))
            raise ValueError(f"in a death: {cause}") from None
        if not 1 <= death.count < 2**63:
            raise ValueError("a death's count is out of range")
        for name in ("queue", "exchange", "routing_key"):
            _checks.text(getattr(death, name), f"a death's {name}")
        deaths.append(death)
    exchange = _checks.exchange_name(history.exchange)
    routing_key = _checks.text(history.routing_key, "routing_key")
    if history.last_exchange is not None:
        _checks.exchange_name(history.last_exchange)
    if history.first_death is not None and history.first_death >= len(deaths):
        raise ValueError("first_death must be the place of one of the deaths, counted from 0")
    return _history.encode(
        _history.History(
            exchange, routing_key, tuple(deaths), history.last_exchange, history.first_death
        )
    )


def envelope_of(message: Message) -> bytes:
    text = message.properties_base64
    properties = None if text is None else values.from_base64(text, "properties_base64")
    envelope = _facts.Envelope(
        values.decode(message.headers),
        properties,
        _checks.exchange_name(message.exchange),
        _checks.text(message.routing_key, "routing_key"),
        message.ttl_us,
        _key_of(message),
        message.coalesce_key is not None,
    )
    return _core.pack_envelope(envelope)
