"""Whether an import would take a queue over a limit for which the next open drops messages."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from spillq._cli import keys, scratch, terminal
from spillq._cli.exits import CommandError, Exit
from spillq._cli.inspection import Inspection, excess_over
from spillq._cli.routing import FullName, full_name
from spillq._data import _facts
from spillq._settings._options import Definition

if TYPE_CHECKING:
    import sqlite3

SCHEMA = (
    "CREATE TABLE waiting "
    "(key PRIMARY KEY, count, size, from_file, enqueued_at, delivered, coalesces) WITHOUT ROWID"
)


@dataclass
class _Growth:
    """In ready messages, and their bytes."""

    count: int = 0
    size: int = 0
    keyed: bool = False


def _weight(message: _facts.Message, placement: _facts.Placement) -> tuple[int, int]:
    return (0, 0) if placement.due or placement.dying else (1, message.body_size)


class _Keys(Inspection):
    """Plays out the replacements on one queue."""

    def __init__(self, table: sqlite3.Connection, growth: _Growth) -> None:
        super().__init__(terminal.Progress())
        self._table = table
        self._growth = growth

    def on_message(self, message: _facts.Message) -> None:
        self.add(message, message.placements[0], from_file=False)

    def add(self, message: _facts.Message, placement: _facts.Placement, *, from_file: bool) -> None:
        if placement.key is None:
            return
        claim = keys.claim_of(message.enqueued_at, placement.deliveries, message.envelope)
        wins = (placement.key, *_weight(message, placement), from_file, *claim)
        query = self._table.execute("SELECT * FROM waiting WHERE key = ?", [placement.key])
        if loses := query.fetchone():
            outcome = keys.settle(claim, keys.Claim(*loses[4:]), same_source=loses[3])
            if not outcome.added_wins:
                wins, loses = loses, wins
            if outcome.loser_goes:
                self._growth.count -= loses[1]
                self._growth.size -= loses[2]
        self._table.execute("REPLACE INTO waiting VALUES (?, ?, ?, ?, ?, ?, ?)", wins)


class Limits:
    """A queue is known by its place among the file's."""

    def __init__(self, store: Path, catalog: Inspection | None) -> None:
        """`catalog` is of the store, unless that is to be created."""
        self._store = store
        self._catalog = catalog
        self._growth: dict[int, _Growth] = defaultdict(_Growth)

    def add(self, message: _facts.Message) -> None:
        for placement in message.placements:
            growth, (count, size) = self._growth[placement.queue], _weight(message, placement)
            growth.count += count
            growth.size += size
            growth.keyed |= placement.key is not None

    def check(
        self,
        definitions: list[Definition],
        read_again: Callable[[], Iterable[object]],
        *,
        resumes: bool,
    ) -> list[tuple[Definition, str]]:
        """Returns the queues that the next open will trim, each with its limit.

        An export may be over a limit by itself, since its unacked messages count as ready.
        """
        over_limit = []
        for queue, growth in self._growth.items():
            definition = definitions[queue]
            there = self._find(full_name(definition))
            if growth.keyed and _excess(definition, there, growth):
                self._coalesce(queue, there, read_again())
            if (limit := _excess(definition, there, growth)) is None:
                continue
            if there and there.messages and not resumes:
                raise CommandError(
                    Exit.BAD_INPUT,
                    f"Queue {definition.quoted} has {terminal.counted(there.messages, 'message')}. "
                    f"With those of the file it would be over {limit}, and drop the excess. "
                    "Nothing was imported.",
                )
            over_limit.append((definition, limit))
        return over_limit

    def _find(self, name: FullName) -> _facts.Queue | None:
        catalog = self._catalog
        return catalog.queues[catalog.ids[name]] if catalog and name in catalog.ids else None

    def _coalesce(self, queue: int, there: _facts.Queue | None, items: Iterable[object]) -> None:
        with scratch.database(SCHEMA) as table:
            holders = _Keys(table, self._growth[queue])
            if there:
                holders.run("contents", self._store, there.id)
            for message in (item for item in items if isinstance(item, _facts.Message)):
                for placement in message.placements:
                    if placement.queue == queue:
                        holders.add(message, placement, from_file=True)


def _excess(definition: Definition, there: _facts.Queue | None, growth: _Growth) -> str | None:
    if growth.count <= 0 and growth.size <= 0:
        return None
    had, had_bytes = (there.messages, there.body_bytes) if there else (0, 0)
    return excess_over(definition, had + growth.count, had_bytes + growth.size)
