"""The lines of an export, and how their fields become what a store keeps."""

import re
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from spillq import _core
from spillq._cli import routing, values
from spillq._data import _history
from spillq._routing.listing import ExchangeType
from spillq._settings import _checks

VERSION = 1
MAX_BODY = 512 << 20
MAX_TIME = 2**61 - 1

Micros = Annotated[int, Meta(ge=0, le=MAX_TIME)]
Id = Annotated[int, Meta(ge=1, le=2**60)]
Priority = Annotated[int, Meta(ge=0, le=255)]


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
    expires_at_us: Annotated[int, Meta(ge=0, le=2 * MAX_TIME)] | None = None
    delivery_count: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    level: Priority | None = None
    due_at_us: Annotated[int, Meta(ge=1, le=2 * MAX_TIME)] | None = None
    dying: _history.Reason | None = None
    death_order: Annotated[int, Meta(ge=0, le=2**62)] = 0
    key_digest: str | None = None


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
    history: History | None = None
    same_body_as: Id | None = None
    body_recurs: bool = False
    body: str | None = None
    body_base64: str | None = None


class End(_Line, tag="end"):
    queues: int
    messages: int
    exchanges: int = 0
    bindings: int = 0
    namespaces: int = 0


def option_from(value: object, field: msgspec.structs.FieldInfo) -> Any:
    name, value = name_of_option(field.name), values.decode(value)
    if field.type == bytes | None and value is not None:
        return _core.pack_table(value, name)
    try:
        return msgspec.convert(value, field.type)
    except msgspec.ValidationError as error:
        raise ValueError(f"{name}: {error}") from None


def body_of(message: Message) -> bytes:
    match message.body, message.body_base64:
        case str(text), None:
            body = text.encode()
        case None, str(text):
            body = values.from_base64(text, "body_base64")
        case _:
            raise ValueError("a message needs either body or body_base64")
    if len(body) > MAX_BODY:
        raise ValueError("a body can take at most 512 MiB")
    return body


def key_of(place: Place, message: Message) -> bytes | None:
    if (digest := place.key_digest) is None:
        return None
    if not re.fullmatch("[0-9a-fA-F]{48}", digest):
        raise ValueError(f"key_digest must be 48 hexadecimal digits, not {digest!r:.60}")
    if message.history is not None:
        raise ValueError("a dead letter cannot have key_digest")
    # In the store, too, a key ends at the first delivery or at death.
    return None if place.delivery_count or place.dying else bytes.fromhex(digest)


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
    if message.routing_key and not message.exchange:
        raise ValueError("a message with a routing_key needs an exchange")
    return _core.pack_envelope(
        values.decode(message.headers),
        properties,
        _checks.exchange_name(message.exchange),
        _checks.text(message.routing_key, "routing_key"),
        message.ttl_us,
    )
