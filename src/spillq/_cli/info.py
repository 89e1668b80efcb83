"""`spillq info`."""

import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import click

from spillq._cli import routing, running, terminal, values
from spillq._cli.exits import Exit, store_command
from spillq._cli.findings import Findings
from spillq._cli.inspection import Inspection
from spillq._cli.paths import bytes_in
from spillq._data import _facts
from spillq._settings._options import Definition


def _options_of(definition: Definition) -> dict[str, object]:
    """By the names that `declare_queue` has for them, and so with durations in seconds."""
    return {
        name.removesuffix("_micros"): (
            values.seconds(getattr(definition, name)) if name.endswith("_micros") else value
        )
        for name, value, _ in values.options_of(definition)
    }


DEFAULTS = _options_of(Definition(""))


class _Summary(Inspection):
    def __init__(self, findings: Findings) -> None:
        super().__init__(terminal.Progress())
        self.findings = findings
        self.segments: list[dict[str, Any]] = []

    def on_finding(self, finding: _facts.Finding) -> None:
        self.findings.add(finding)

    def on_segment(self, segment: _facts.Segment) -> None:
        self.segments.append(
            {
                "file": segment.file,
                "live_bodies": segment.live_payloads,
                "live_bytes": segment.live_bytes,
                "dead_bytes": segment.size - segment.live_bytes,
                "unused_bytes": segment.capacity - segment.size,
            }
        )

    def describe_queue(self, queue: _facts.Queue) -> dict[str, Any]:
        definition, oldest = self.definitions[queue.id], values.seconds(queue.oldest)
        return {
            **values.queue_fields(definition, "name"),
            "id": queue.id,
            "messages": queue.messages,
            "body_bytes": queue.body_bytes,
            "delayed": queue.delayed,
            "dying": queue.dying,
            "oldest_age": None if oldest is None else max(0.0, time.time() - oldest),
            "options": _options_of(definition),
        }

    def describe_table(self, table: _facts.Queue) -> dict[str, Any]:
        return {
            **values.queue_fields(self.definitions[table.id], "name"),
            "id": table.id,
            "rows": table.messages,
            "value_bytes": table.body_bytes,
        }

    def report(self, path: Path) -> dict[str, Any]:
        is_running = running.is_running(path)
        queues, tables = ([self.queues[id] for id in ids] for ids in self.sorted_out())
        return {
            "path": str(path),
            "format_version": self.store.version,
            "closed_cleanly": self.store.closed and not is_running,
            **({"running": True} if is_running else {}),
            **{
                count: sum(getattr(queue, count) for queue in queues)
                for count in ("messages", "delayed", "dying")
            },
            "live_bytes": sum(segment["live_bytes"] for segment in self.segments),
            "dead_bytes": sum(segment["dead_bytes"] for segment in self.segments),
            "disk_bytes": bytes_in(path),
            "namespaces": [*self.routing.namespaces],
            "queues": [*map(self.describe_queue, queues)],
            "tables": [*map(self.describe_table, tables)],
            "exchanges": [*map(routing.describe_exchange, self.routing.exchanges.values())],
            "bindings": [*map(routing.describe_binding, self.routing.bindings.values())],
            "segments": self.segments,
        }


def _settings(settings: dict[str, Any], defaults: dict[str, Any]) -> str:
    return " ".join(
        f"{name}={terminal.shortened(terminal.to_json(value), 60)}"
        for name, value in settings.items()
        if name in defaults and value != defaults[name]
    )


def _grouped(members: list[dict[str, Any]], key: str) -> dict[str, list[dict[str, Any]]]:
    groups = defaultdict(list)
    for member in members:
        groups[member.get(key, "")].append(member)
    return groups


def _queue_row(queue: dict[str, Any], counts: list[str]) -> list[str]:
    age = queue["oldest_age"]
    return [
        queue["name"],
        *(f"{queue[count]:,}" for count in counts),
        terminal.size(queue["body_bytes"]),
        "-" if age is None else terminal.duration(age),
        _settings(queue["options"], DEFAULTS),
    ]


def _table_row(table: dict[str, Any]) -> list[str]:
    return [table["name"], f"{table['rows']:,}", terminal.size(table["value_bytes"]), ""]


def _show_routing(exchanges: list[dict[str, Any]], all_bindings: list[dict[str, Any]]) -> None:
    bindings = _grouped(all_bindings, "source")
    for exchange in exchanges:
        settings = _settings(exchange, {"alternate": None, "metadata": None})
        terminal.show(f"Exchange {exchange['name']!r}: {exchange['type']} {settings}".rstrip())
        for binding in bindings[exchange["name"]]:
            terminal.show(
                f"  to {binding['destination_type']} {binding['destination']!r} "
                f"{_settings(binding, {'key': '', 'arguments': {}})}".rstrip()
            )


def _segment_row(segment: dict[str, Any]) -> list[str]:
    sizes = (terminal.size(segment[f"{part}_bytes"]) for part in ("live", "dead", "unused"))
    return [segment["file"], f"{segment['live_bodies']:,}", *sizes, ""]


def _show(report: dict[str, Any]) -> None:
    state = "closed cleanly" if report["closed_cleanly"] else "not closed; shown as recovered"
    state = "running" if report.get("running") else state
    terminal.show(f"Store {report['path']!r}: format {report['format_version']}, {state}")
    waiting = [count for count in ("delayed", "dying") if report[count]]
    others = "".join(f", plus {report[count]:,} {count}" for count in waiting) + "," * bool(waiting)
    terminal.show(
        f"{terminal.counted(report['messages'], 'message')}{others} in "
        f"{terminal.counted(len(report['queues']), 'queue')}; "
        f"{terminal.size(report['live_bytes'])} live and {terminal.size(report['dead_bytes'])} "
        f"dead in the log; {terminal.size(report['disk_bytes'])} on disk"
    )
    queues, tables, exchanges, bindings = (
        _grouped(report[kind], "namespace")
        for kind in ("queues", "tables", "exchanges", "bindings")
    )
    for namespace in ("", *report["namespaces"]):
        if namespace:
            terminal.show()
            count = terminal.counted(len(queues[namespace]), "queue")
            terminal.show(f"Namespace {namespace!r}: {count}")
        if queues[namespace]:
            terminal.show()
            counts = ["messages", *waiting]
            heading = ["QUEUE", *map(str.upper, counts), "BODIES", "OLDEST", "OPTIONS"]
            terminal.show_table(
                [heading, *(_queue_row(each, counts) for each in queues[namespace])]
            )
        if tables[namespace]:
            terminal.show()
            heading = ["TABLE", "ROWS", "VALUES", ""]
            terminal.show_table([heading, *map(_table_row, tables[namespace])])
        if exchanges[namespace]:
            terminal.show()
            _show_routing(exchanges[namespace], bindings[namespace])
    if report["segments"]:
        terminal.show()
        heading = ["SEGMENT", "BODIES", "LIVE", "DEAD", "UNUSED", ""]
        terminal.show_table([heading, *map(_segment_row, report["segments"])])


@click.command()
@store_command
def info(store: Path, as_json: bool) -> Exit:
    """Show the queues, tables, exchanges and bindings, and live and dead bytes by segment."""
    with Findings() as findings:
        summary = _Summary(findings)
        summary.run("contents", store)
        findings.add_those_of(summary.routing)
        if as_json:
            findings.show_json(summary.report(store), summary.definition_of)
        else:
            _show(summary.report(store))
            findings.show(summary.definition_of, err=True)
        return findings.exit_code()
