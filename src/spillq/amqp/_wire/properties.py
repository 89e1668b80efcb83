"""The properties that a delivery goes out with."""

from collections.abc import Collection, Mapping
from typing import Any

from spillq import Delivery
from spillq.amqp._codec import PROPERTIES_MARK, is_amqp, split_properties, split_table
from spillq.amqp._wire.faults import ConnectionFault
from spillq.amqp._wire.tables import Timestamp, encode_field, encode_table, join_fields

# Places among the fields of `split_properties`.
_HEADERS, _PRIORITY, _REPLY_TO, _EXPIRATION = 2, 4, 6, 7

_NO_PROPERTIES = PROPERTIES_MARK + bytes(2)
_EMPTY_TABLE = encode_table({})


def properties_of(delivery: Delivery, *, counted: bool = False) -> bytes:
    """The bytes that were published, unless it has died since, or its returns are `counted`."""
    stored = delivery.properties
    if stored is None or not is_amqp(stored):
        stored = _made_up_for(delivery)
    added = _death_headers(delivery) if delivery.deaths else {}
    if counted and delivery.redelivered:
        added["x-delivery-count"] = max(delivery.delivery_count - 1, 1)
    if not added:
        return stored
    try:
        fields = _with_headers(stored, added)
    except ConnectionFault:  # another program's bytes, which only look like headers
        fields = _with_headers(_made_up_for(delivery), added)
    if delivery.deaths:
        fields[_EXPIRATION] = b""  # or a client that passed it on would have it expire again
    return joined(fields)


def reply_to_in(stored: bytes) -> bytes:
    return split_properties(stored)[_REPLY_TO][1:]


def with_reply_to(stored: bytes, queue: str) -> bytes:
    fields, name = split_properties(stored), queue.encode()
    fields[_REPLY_TO] = bytes([len(name)]) + name
    return joined(fields)


def without_header(stored: bytes, name: str) -> bytes:
    return joined(_with_headers(stored, {}, [name]))


def joined(fields: list[bytes]) -> bytes:
    flags = sum(0x8000 >> index for index, field in enumerate(fields) if field)
    return b"".join([PROPERTIES_MARK, flags.to_bytes(2), *fields])


def _made_up_for(delivery: Delivery) -> bytes:
    """For a message that a program stored through the Python API."""
    fields = split_properties(_NO_PROPERTIES)
    if headers := delivery.headers:
        fields[_HEADERS] = encode_table(headers)
    if delivery.priority:
        fields[_PRIORITY] = bytes([min(max(delivery.priority, 0), 255)])
    return joined(fields)


def _with_headers(
    stored: bytes, added: Mapping[str, object], removed: Collection[str] = ()
) -> list[bytes]:
    """The other headers, and the other properties, keep their bytes."""
    replaced = {name.encode() for name in (*added, *removed)}
    fields = split_properties(stored)
    published = split_table(fields[_HEADERS] or _EMPTY_TABLE)
    fields[_HEADERS] = join_fields(
        [field for name, field in published if name not in replaced]
        + [encode_field(name, value) for name, value in added.items()]
    )
    return fields


def _death_headers(delivery: Delivery) -> dict[str, object]:
    deaths = delivery.deaths
    headers: dict[str, object] = {"x-death": [_entry(death) for death in deaths]}
    for which, death in (("first", delivery.first_death), ("last", delivery.last_death)):
        assert death
        headers[f"x-{which}-death-exchange"] = death.exchange
        headers[f"x-{which}-death-queue"] = death.queue
        headers[f"x-{which}-death-reason"] = death.reason
    return headers


def _entry(death: Any) -> dict[str, object]:
    entry = {
        "count": death.count,
        "reason": death.reason,
        "queue": death.queue,
        "time": Timestamp(max(death.time, 0)),
        "exchange": death.exchange,
        "routing-keys": [death.routing_key],
    }
    if death.original_ttl is not None:
        entry["original-expiration"] = str(round(death.original_ttl * 1000))
    return entry
