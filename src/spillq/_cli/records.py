"""Names for the numbers in the log's records."""

from typing import Any

from spillq._cli import terminal, values
from spillq._cli.inspection import decode_definition
from spillq._facts import Record

NEVER = 2**63 - 1
REASONS = ("ack", "reject", "expiry", "cancel")

# By type: its name, what its object is, and its fields.
LAYOUTS: dict[int, tuple[str, str | None, tuple[str, ...]]] = {
    1: ("segment", None, ("version", "capacity")),
    2: ("create_queue", "queue", ("durable",)),
    3: ("delete_queue", "queue", ()),
    4: ("define", "queue", ()),
    5: ("publish", None, ("first_id", "count", "enqueued_at", "priority", "envelope_size")),
    6: ("deliver", "queue", ()),
    7: ("remove", "queue", ("reason",)),
    8: ("purge", "queue", ("shelf",)),
    9: ("repack_owned", "queue", ("lane", "id")),
    10: ("repack_shared", "address", ()),
    11: ("spill", "queue", ("lane", "id")),
}


def describe(record: Record) -> dict[str, Any]:
    name, subject, fields = LAYOUTS[record.type]
    found: dict[str, Any] = {"type": name}
    if subject is not None:
        found[subject] = record.object
    found.update(zip(fields, record.fields, strict=False))
    if name == "create_queue":
        found["durable"] = bool(found["durable"])
    elif name == "define":
        definition = decode_definition(record.definition)
        found["name"] = definition and definition.name
    elif name == "publish":
        found["enqueued_at"] = values.seconds(found["enqueued_at"])
        found["targets"] = [_target(*row) for row in _rows(record, 4)]
    elif name == "remove":
        found["reason"] = REASONS[found["reason"]]
    if name in ("deliver", "remove", "purge"):
        found["runs"] = [
            {"first_id": first, "count": count, "lane": lane}
            for count, lane, first in _rows(record, 3)
        ]
    return found


def _rows(record: Record, width: int) -> list[list[int]]:
    return [record.rows[at : at + width] for at in range(0, len(record.rows), width)]


def _target(queue: int, lane: int, transient: int, deadline: int) -> dict[str, Any]:
    expires_at = None if deadline == NEVER else values.seconds(deadline)
    return {"queue": queue, "lane": lane, "transient": bool(transient), "expires_at": expires_at}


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
    return f"{target['queue']}{'(transient)' * target['transient']}"
