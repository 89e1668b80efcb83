"""`spillq dump`."""

import contextlib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click
import msgspec

from spillq import _core
from spillq._cli import findings, records, terminal, values
from spillq._cli.exits import CommandError, Exit, store_command
from spillq._cli.inspection import Inspection, catalog_of
from spillq._data import _facts, _history
from spillq._settings._options import Definition

SHOWN_BYTES = 80


class _LimitReachedError(Exception):
    pass


class _Dump(Inspection):
    def __init__(self, as_json: bool, limit: int | None) -> None:
        super().__init__(terminal.Progress(beside_stdout=True))
        self.as_json = as_json
        self.left = limit
        self.harms: Counter[_facts.Harm] = Counter()

    def count_one(self) -> None:
        if self.left == 0:
            raise _LimitReachedError
        if self.left is not None:
            self.left -= 1

    def on_finding(self, finding: _facts.Finding) -> None:
        self.harms[finding.harm] += 1
        self.progress.clear()
        if self.as_json:
            terminal.show_json(findings.as_json(finding, self.definition_of), err=True)
        else:
            terminal.show(findings.in_words(finding, self.definition_of), err=True)


class _Contents(_Dump):
    def __init__(self, as_json: bool, limit: int | None, full: bool, namespace: str | None) -> None:
        super().__init__(as_json, limit)
        self.namespace = namespace
        self.shown_bytes = None if full else SHOWN_BYTES

    def takes(self, queue: int) -> bool:
        if queue in self.deleted or self.namespace not in (None, self.definitions[queue].namespace):
            return False
        self.count_one()
        return True


class _Windows(_Contents):
    def on_window(self, window: _facts.Window) -> None:
        if not self.takes(window.queue):
            return
        definition, until = self.definitions[window.queue], window.until / 1e6
        if self.as_json:
            fields = {"key_digest": window.key.hex(), "until": until}
            terminal.show_json(values.queue_fields(definition) | fields)
        else:
            fields = {"until": terminal.instant(until), "key_digest": window.key.hex()}
            terminal.show(_line(repr(definition.name), definition, fields))


def _line(start: str, definition: Definition, fields: Mapping[str, object]) -> str:
    """It leaves out the fields that are empty."""
    fields = {"namespace": definition.namespace and repr(definition.namespace), **fields}
    return " ".join([start, *(f"{name}={value}" for name, value in fields.items() if value)])


class _Messages(_Contents):
    def on_message(self, message: _facts.Message) -> None:
        (placement,) = message.placements
        if not self.takes(placement.queue):
            return
        is_row = self.definitions[placement.queue].table
        if self.as_json:
            terminal.show_json(self.describe_row(message) if is_row else self.describe(message))
        else:
            terminal.show(self.row_in_words(message) if is_row else self.in_words(message))

    def describe_row(self, row: _facts.Message) -> dict[str, Any]:
        (placement,) = row.placements
        return {
            **values.queue_fields(self.definitions[placement.queue]),
            "key": values.encode_key(values.row_key_of(row)),
            "written_at": values.seconds(row.enqueued_at),
            "expires_at": values.seconds(placement.deadline),
            **values.body_field(row.body, "value"),
        }

    def row_in_words(self, row: _facts.Message) -> str:
        (placement,) = row.placements
        definition, deadline = self.definitions[placement.queue], values.seconds(placement.deadline)
        fields = {
            "key": repr(values.row_key_of(row)),
            "expires": deadline is not None and terminal.instant(deadline),
            "value": self.shorten(row.body),
        }
        start = f"table {definition.name!r} {terminal.instant(row.enqueued_at / 1e6)}"
        return _line(start, definition, fields)

    def describe(self, message: _facts.Message) -> dict[str, Any]:
        (placement,) = message.placements
        envelope = values.envelope_fields(message.envelope)
        others = {
            "due_at": values.seconds(placement.due),
            "dying": placement.dying and _history.reason_of(placement.dying),
            "key_digest": placement.key and placement.key.hex(),
            "ttl": values.seconds(envelope.pop("ttl_us", None)),
        }
        return {
            **values.queue_fields(self.definitions[placement.queue]),
            "id": message.id,
            "enqueued_at": values.seconds(message.enqueued_at),
            "expires_at": values.seconds(placement.deadline),
            "priority": message.priority,
            "delivery_count": placement.deliveries,
            **{name: value for name, value in others.items() if value is not None},
            **envelope,
            **values.history_field(message.history),
            **values.body_field(message.body),
        }

    def in_words(self, message: _facts.Message) -> str:
        (placement,) = message.placements
        envelope = _core.unpack_envelope(message.envelope)
        headers, properties, key = envelope.headers, envelope.properties, envelope.key
        exchange, routing_key = envelope.exchange, envelope.routing_key
        if history := values.history_of(message.history):
            exchange, routing_key = history.exchange, history.routing_key
        deaths = history and ",".join(f"{d.queue!r}:{d.reason}:{d.count}" for d in history.deaths)
        deadline = values.seconds(placement.deadline)
        definition = self.definitions[placement.queue]
        fields = {
            "expires": deadline is not None and terminal.instant(deadline),
            "due": placement.due and terminal.instant(placement.due / 1e6),
            "dying": placement.dying and _history.reason_of(placement.dying),
            "coalesce_key" if envelope.coalesces else "key": key is not None and repr(key),
            "key_digest": placement.key and placement.key.hex(),
            "priority": message.priority,
            "deliveries": placement.deliveries,
            "exchange": exchange and repr(exchange),
            "routing_key": routing_key and repr(routing_key),
            "deaths": deaths and self.shorten(deaths),
            "headers": headers is not None and self.shorten(repr(headers)),
            "properties": properties is not None and self.shorten(properties),
            "body": self.shorten(message.body),
        }
        start = f"{definition.name!r} {message.id} {terminal.instant(message.enqueued_at / 1e6)}"
        return _line(start, definition, fields)

    def shorten(self, value: str | bytes) -> str:
        start = value[: self.shown_bytes]
        text = start if isinstance(start, str) else repr(start)
        if len(start) == len(value):
            return text
        return f"{text}..." if isinstance(value, str) else f"{text}...({len(value):,} bytes)"


class _Frames(_Dump):
    """A frame is printed once all of its records have come."""

    frame: _facts.Frame | None = None

    def on_frame(self, frame: _facts.Frame) -> None:
        self.flush()
        self.count_one()
        self.frame = frame
        self.records: list[dict[str, Any]] = []

    def on_record(self, record: _facts.Record) -> None:
        self.records.append(records.describe(record))

    def on_finding(self, finding: _facts.Finding) -> None:
        self.flush()
        super().on_finding(finding)

    def flush(self) -> None:
        frame, self.frame = self.frame, None
        if frame is None:
            return
        if self.as_json:
            terminal.show_json({**msgspec.structs.asdict(frame), "records": self.records})
            return
        terminal.show(
            f"{frame.file} offset={frame.offset} size={frame.size} epoch={frame.epoch} "
            f"synced={frame.synced} payloads={frame.payloads}"
        )
        for record in self.records:
            terminal.show(f"  {records.in_words(record)}")


def _id_of(store: Path, namespace: str | None, queue: str | None, table: str | None) -> int:
    """That of the queue or the table, or 0 for all."""
    name = table if queue is None else queue
    if name is None and not namespace:
        return 0
    catalog, namespace = catalog_of(store), namespace or ""
    wanted = Definition(name or "", namespace=namespace, table=table is not None)
    if namespace and namespace not in catalog.routing.namespaces:
        missing = f"namespace {namespace!r}"
    elif name is not None and catalog.id_of(wanted) is None:
        missing = values.named(wanted)
    else:
        return catalog.id_of(wanted) or 0
    raise CommandError(Exit.USAGE, f"There is no {missing}. `spillq info` lists them.")


@click.command()
@click.option("--frames", is_flag=True, help="List the frames of the log instead.")
@click.option("--windows", is_flag=True, help="List the deduplication windows instead.")
@click.option("--queue", metavar="NAME", help="List only this queue's messages or windows.")
@click.option("--table", metavar="NAME", help="List only this table's rows.")
@click.option(
    "--namespace", metavar="NAME", help="List only this namespace, or find the name in it."
)
@click.option("--limit", type=click.IntRange(min=0), metavar="N", help="Stop after N of them.")
@click.option("--full", is_flag=True, help="Do not shorten bodies. JSON never does.")
@store_command
def dump(
    store: Path,
    as_json: bool,
    frames: bool,
    windows: bool,
    queue: str | None,
    table: str | None,
    namespace: str | None,
    limit: int | None,
    full: bool,
) -> Exit:
    """List the messages and rows, the deduplication windows, or the frames of the log."""
    chosen = {"--queue": queue, "--table": table, "--namespace": namespace}
    flags = [flag for flag, name in chosen.items() if name is not None] + ["--windows"] * windows
    if frames and flags:
        raise CommandError(Exit.USAGE, f"{flags[0]} selects contents, and cannot go with --frames.")
    if table is not None and (queue is not None or windows):
        raise CommandError(Exit.USAGE, "--table cannot go with --queue or --windows.")
    contents = _Windows if windows else _Messages
    listing = _Frames(as_json, limit) if frames else contents(as_json, limit, full, namespace)
    only = _id_of(store, namespace, queue, table)
    with contextlib.suppress(_LimitReachedError):
        listing.run("frames" if frames else "contents", store, only)
    if isinstance(listing, _Frames):
        listing.flush()
    return findings.exit_code(listing.harms)
