"""Findings of damage, in words and in JSON."""

import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import msgspec

from spillq._cli import terminal, values
from spillq._cli.exits import Exit
from spillq._cli.routing import Routing
from spillq._data._facts import Finding, Harm
from spillq._settings._options import Definition

DefinitionOf = Callable[[int], Definition | None]

KINDS = {
    Harm.NONE: "dead",
    Harm.STRUCTURE: "structure",
    Harm.MESSAGES: "messages",
    Harm.HISTORY: "history",
    Harm.DECLARATIONS: "declarations",
    Harm.WINDOWS: "windows",
}


def as_json(finding: Finding, definition_of: DefinitionOf) -> dict[str, Any]:
    return {
        "kind": KINDS[finding.harm],
        "live": finding.harm != Harm.NONE,
        "file": finding.file,
        "offset": finding.offset,
        "size": finding.size or None,
        "what": finding.what,
        **values.queue_fields(definition_of(finding.queue)),
        "count": finding.count or None,
        "first_id": finding.first_id or None,
        "last_id": finding.last_id or None,
        **({} if finding.key is None else {"key": values.encode_key(values.as_text(finding.key))}),
    }


def in_words(finding: Finding, definition_of: DefinitionOf) -> str:
    place = finding.file
    if finding.harm != Harm.DECLARATIONS:
        place += f", offset {finding.offset}"
    if finding.size:
        place += f", {terminal.counted(finding.size, 'byte')}"
    return f"{place}: {finding.what}. {_effect(finding, definition_of(finding.queue))}".rstrip()


def id_range(first: int, last: int) -> str:
    if first == last:
        return f"id {first}"
    return f"ids {first} to {last}" if last else f"ids from {first} on"


def _effect(finding: Finding, definition: Definition | None) -> str:
    queue = "an unknown queue" if definition is None else values.named(definition)
    member = values.member_of(definition)
    ids = id_range(finding.first_id, finding.last_id) if finding.first_id else None
    match finding.harm:
        case Harm.NONE:
            return "This alone loses nothing."
        case Harm.MESSAGES if finding.count == 0:
            return f"Any such {member}s of {queue} are lost, ids unknown."
        case Harm.MESSAGES if finding.key is not None:
            return f"Lost: the row of {queue} with key {values.as_text(finding.key)!r}."
        case Harm.MESSAGES:
            count = terminal.counted(finding.count, member)
            return f"Lost: {count} of {queue}, {ids or 'ids unknown'}."
        case Harm.HISTORY if ids:
            return f"Any messages enqueued there are lost: {ids}. So are any rows and windows."
        case Harm.HISTORY:
            return "Any acks, or changes to queues or routing, there are lost."
        case Harm.DECLARATIONS:
            return "Have the program declare what it needs again."
        case Harm.WINDOWS:
            where = "" if definition is None else f" on {queue}"
            return f"A duplicate{where} may be accepted until such a window would have ended."
    if finding.queue == 0:
        return ""
    return f"Affects {queue}, {ids}." if ids else f"Affects {queue}."


class Findings:
    """Keeps any number of findings on disk, until the names of their queues are known."""

    def __init__(self) -> None:
        self.counts: Counter[Harm] = Counter()
        self._lost: Counter[int] = Counter()  # by queue

    def __enter__(self) -> Self:
        self._file = tempfile.SpooledTemporaryFile(1 << 20)
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()

    def __iter__(self) -> Iterator[Finding]:
        self._file.seek(0)
        return (msgspec.json.decode(line, type=Finding) for line in self._file)

    def add(self, finding: Finding) -> None:
        self.counts[finding.harm] += 1
        self._lost[finding.queue] += finding.count
        self._file.write(msgspec.json.encode(finding) + b"\n")

    def lost(self, definition_of: DefinitionOf) -> tuple[int, int]:
        """How many messages, and how many rows."""
        rows = sum(n for id, n in self._lost.items() if (of := definition_of(id)) and of.table)
        return self._lost.total() - rows, rows

    def add_those_of(self, routing: Routing) -> None:
        unsure = self.counts[Harm.DECLARATIONS] or self.counts[Harm.HISTORY] or routing.undecodable
        for finding in routing.findings(ends_may_be_lost=bool(unsure)):
            self.add(finding)

    def exit_code(self) -> Exit:
        return exit_code(self.counts)

    def show(self, definition_of: DefinitionOf, *, err: bool = False) -> None:
        for finding in self:
            terminal.show(in_words(finding, definition_of), err=err)

    def show_json(
        self, report: Mapping[str, object], definition_of: DefinitionOf, *, err: bool = False
    ) -> None:
        """Prints the report, which must not be empty, with the findings as its last member."""
        write = (sys.stderr if err else sys.stdout).write
        write(terminal.to_json(report).removesuffix("}") + ',"findings":[')
        for index, finding in enumerate(self):
            write("," * (index > 0) + terminal.to_json(as_json(finding, definition_of)))
        write("]}\n")


def exit_code(counts: Counter[Harm]) -> Exit:
    if counts.total() > counts[Harm.NONE]:
        return Exit.DAMAGED
    return Exit.HARMLESS_DAMAGE if counts.total() else Exit.OK
