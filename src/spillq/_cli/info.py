"""`spillq info`."""

import time
from pathlib import Path
from typing import Any

import click
import msgspec

from spillq import _facts
from spillq._cli import terminal, values
from spillq._cli.exits import Exit, store_command
from spillq._cli.findings import Findings
from spillq._cli.inspection import Inspection
from spillq._cli.paths import bytes_in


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
            "name": definition.name,
            "id": queue.id,
            "messages": queue.messages,
            "body_bytes": queue.body_bytes,
            "oldest_age": None if oldest is None else max(0.0, time.time() - oldest),
            "options": {
                "paging": msgspec.to_builtins(definition.paging),
                "message_ttl": values.seconds(definition.message_ttl_micros),
                "expiry": definition.expiry,
                "metadata": values.metadata_of(definition),
            },
        }

    def report(self, path: Path) -> dict[str, Any]:
        return {
            "path": str(path),
            "format_version": self.store.version,
            "closed_cleanly": self.store.closed,
            "messages": sum(queue.messages for queue in self.queues.values()),
            "live_bytes": sum(segment["live_bytes"] for segment in self.segments),
            "dead_bytes": sum(segment["dead_bytes"] for segment in self.segments),
            "disk_bytes": bytes_in(path),
            "queues": [self.describe_queue(queue) for queue in self.queues.values()],
            "segments": self.segments,
        }


def _queue_row(queue: dict[str, Any]) -> list[str]:
    age, defaults = queue["oldest_age"], (None, "v2", "anywhere")
    options = (
        f"{option}={terminal.shortened(terminal.to_json(value), 60)}"
        for option, value in queue["options"].items()
        if value not in defaults
    )
    return [
        queue["name"],
        f"{queue['messages']:,}",
        terminal.size(queue["body_bytes"]),
        "-" if age is None else terminal.duration(age),
        " ".join(options),
    ]


def _segment_row(segment: dict[str, Any]) -> list[str]:
    sizes = (terminal.size(segment[f"{part}_bytes"]) for part in ("live", "dead", "unused"))
    return [segment["file"], f"{segment['live_bodies']:,}", *sizes, ""]


def _show(report: dict[str, Any]) -> None:
    state = "closed cleanly" if report["closed_cleanly"] else "not closed; shown as recovered"
    terminal.show(f"Store {report['path']!r}: format {report['format_version']}, {state}")
    terminal.show(
        f"{terminal.counted(report['messages'], 'message')} in "
        f"{terminal.counted(len(report['queues']), 'queue')}; "
        f"{terminal.size(report['live_bytes'])} live and {terminal.size(report['dead_bytes'])} "
        f"dead in the log; {terminal.size(report['disk_bytes'])} on disk"
    )
    if report["queues"]:
        terminal.show()
        heading = ["QUEUE", "MESSAGES", "BODIES", "OLDEST", "OPTIONS"]
        terminal.show_table([heading, *map(_queue_row, report["queues"])])
    if report["segments"]:
        terminal.show()
        heading = ["SEGMENT", "BODIES", "LIVE", "DEAD", "UNUSED", ""]
        terminal.show_table([heading, *map(_segment_row, report["segments"])])


@click.command()
@store_command
def info(store: Path, as_json: bool) -> Exit:
    """Show the queues, and live and dead bytes by segment."""
    with Findings() as findings:
        summary = _Summary(findings)
        summary.run("contents", store)
        if as_json:
            findings.show_json(summary.report(store), summary.name_of)
        else:
            _show(summary.report(store))
            findings.show(summary.name_of, err=True)
        return findings.exit_code()
