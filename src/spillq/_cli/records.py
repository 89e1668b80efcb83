"""Names for the numbers in the log's records."""

from collections.abc import Callable
from typing import Any

from spillq._cli import routing, terminal, values
from spillq._cli.inspection import decode_definition
from spillq._data._facts import Record, Removal
from spillq._routing.records import (
    BindingRecord,
    DeletedNamespaceRecord,
    ExchangeRecord,
    MissingExchangeRecord,
    NamespaceRecord,
    TransientExchangeRecord,
)

NEVER = 2**63 - 1
DETAILS = ("first_id", "count", "enqueued_at", "delay", "priority", "envelope_size")
TRANSFER = ("lane", "id", "address", "position", "size", "checksum")
FLAGS = ("transient", "persistent", "dying")

# By type: its name, what its object is, its fields, and what it lists.
LAYOUTS: dict[int, tuple[str, str | None, tuple[str, ...], str | None]] = {
    1: ("segment", None, ("version", "capacity"), None),
    2: ("create_queue", "queue", ("durable",), None),
    3: ("delete_queue", "queue", (), None),
    4: ("define", "queue", (), None),
    5: ("publish", None, DETAILS, "targets"),
    6: ("deliver", "queue", (), "runs"),
    7: ("remove", "queue", ("reason",), "runs"),
    8: ("purge", "queue", ("generation",), "runs"),
    9: ("compact_owned", "queue", ("lane", "id"), None),
    10: ("compact_shared", "address", (), None),
    11: ("spill", "queue", ("lane", "id"), None),
    12: ("dead_letter", "queue", ("reason",), "runs"),
    13: ("move", "queue", TRANSFER + DETAILS, "targets"),
    14: ("history", None, ("id",), "targets"),
    15: ("declare", "number", (), None),
    16: ("delay", "queue", ("due",), "runs"),
    17: ("key", "queue", ("lane", "id"), None),
    19: ("seen", "queue", ("until", "transient"), None),
    20: ("list", "table", ("id",), None),
    21: ("session", None, (), None),
    22: ("note", "kind", (), None),
}

MEANINGS: dict[str, Callable[[int], object]] = {
    "durable": bool,
    "transient": bool,
    "until": values.seconds,
    "enqueued_at": values.seconds,
    "delay": values.seconds,
    "due": lambda micros: values.seconds(micros or None),
    "reason": lambda number: Removal(number).name.lower(),
}


def describe(record: Record) -> dict[str, Any]:
    name, subject, fields, listed = LAYOUTS[record.type]
    found: dict[str, Any] = {"type": name}
    if subject is not None:
        found[subject] = record.object
    for field, number in zip(fields, record.fields, strict=False):
        found[field] = MEANINGS.get(field, int)(number)
    if name == "define":
        definition = decode_definition(record.text)
        found.update(values.queue_fields(definition, "name"))
        if definition and definition.table:
            found["is_table"] = True
    elif name == "declare":
        found.update(_declared(record.text))
    elif name in ("key", "seen"):
        found["digest"] = record.text.hex()
    elif name == "list":
        found["key"] = values.encode_key(values.as_text(record.text))
    if listed == "targets":
        found["targets"] = [_target(*row) for row in _rows(record, 6)]
    elif listed == "runs":
        found["runs"] = [
            {"first_id": first, "count": count, "lane": lane}
            for count, lane, first in _rows(record, 3)
        ]
    return found


def _declared(text: bytes) -> dict[str, object]:
    match routing.decode(text):
        case ExchangeRecord() as exchange:
            return {"exchange": routing.describe_exchange(exchange)}
        case BindingRecord(source, destination, key):
            return {"binding": {"source": source, "destination": destination, "key": key}}
        case MissingExchangeRecord(name, namespace):
            return {"missing_exchange": name, **values.namespace_field(namespace)}
        case TransientExchangeRecord(name, bindings, namespace):
            described = {"transient_exchange": name, "bindings": bindings}
            return described | values.namespace_field(namespace)
        case NamespaceRecord(name):
            return {"namespace": name}
        case DeletedNamespaceRecord(name):
            return {"deleted_namespace": name}
    return {"removed": not text}


def _rows(record: Record, width: int) -> list[list[int]]:
    return [record.rows[at : at + width] for at in range(0, len(record.rows), width)]


def _target(queue: int, lane: int, *rest: int) -> dict[str, Any]:
    *flags, deadline = rest
    return {
        "queue": queue,
        "lane": lane,
        **dict(zip(FLAGS, map(bool, flags), strict=True)),
        "expires_at": None if deadline == NEVER else values.seconds(deadline),
    }


def in_words(described: dict[str, Any]) -> str:
    words = []
    for name, value in described.items():
        if name == "type":
            words.append(value.upper())
        elif name == "runs":
            words.append("ids=" + ",".join(map(_run_in_words, value)))
        elif name == "targets":
            words.append("queues=" + ",".join(map(_target_in_words, value)))
        else:
            words.append(f"{name}={terminal.to_json(value)}")
    return " ".join(words)


def _run_in_words(run: dict[str, int]) -> str:
    first, last = run["first_id"], run["first_id"] + run["count"] - 1
    return str(first) if first == last else f"{first}-{last}"


def _target_in_words(target: dict[str, Any]) -> str:
    flags = (f"({flag})" for flag in ("transient", "dying") if target[flag])
    return f"{target['queue']}{''.join(flags)}"
