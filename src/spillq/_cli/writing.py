"""Opening a store to change it, and doing nothing there that was not asked for."""

import contextlib
import secrets
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec

from spillq import CorruptionError, ManualClock, Queue, SpillqError, _core, _open
from spillq._cli import keys
from spillq._cli.deaths import Deaths
from spillq._cli.inspection import Inspection
from spillq._cli.routing import Binding, Routing, full_name
from spillq._data import _facts
from spillq._routing.records import BindingRecord, ExchangeRecord, NamespaceRecord, Stored
from spillq._settings import _options
from spillq._settings._options import Definition

MEMORY_BUDGET = 16 << 20
LENDER = "spillq.restoring"


def open_engine(path: Path, like: _facts.Store | None) -> _core.Engine:
    """Keeps the layout that its owner chose.

    A `Store` would trim queues and move dead letters as it opened. Here no queue is given its
    rules, nothing routes, and the clock stands still.
    """
    segment = (like and like.segment_size) or _open.DEFAULT_SEGMENT_SIZE
    return _core.Engine(
        str(path),
        sync_always=False,
        map_ring=like is None or like.has_ring,
        memory_budget=MEMORY_BUDGET,
        segment_size=segment,
        ring_size=_open.ring_size_for(segment),
        disk_limit=0,
        min_free_disk=0,
        clock=ManualClock(),
        background=True,
    )


@dataclass
class Clashes:
    """What became of the losers, old or new, where two had one key."""

    coalesced: int = 0
    keys_taken: int = 0  # they stay, but their key finds the winner
    rows_replaced: int = 0
    rows_skipped: int = 0


class Writer:
    """Puts all that an export can hold into a store, which it closes at the end."""

    def __init__(self, path: Path, like: _facts.Store | None, catalog: Inspection | None) -> None:
        """`catalog` is of the store, unless that is new."""
        routing = Routing() if catalog is None else catalog.routing
        self._deleted = set() if catalog is None else catalog.deleted
        self._namespaces = set(routing.namespaces)
        self._exchanges = dict(routing.numbers)
        self._bindings = set(routing.bindings)
        self._queues: dict[str, dict[str, Queue]] = defaultdict(dict)  # by namespace
        self._tables: dict[str, dict[str, Queue]] = defaultdict(dict)
        self._lender: Queue | None = None
        self._deaths = Deaths()
        self.clashes = Clashes()
        self._engine = open_engine(path, like)

    def __enter__(self) -> Self:
        try:
            _core.load_queues(self._engine, self._place)
            self.last_id = self._engine.confirmed()
            """Of those that the store had given out before."""
        except BaseException:
            self._deaths.close()
            with contextlib.suppress(SpillqError):
                self._engine.close()
            raise
        return self

    def _place(self, number: int, stored: bytes) -> tuple[Definition, dict[str, Queue]]:
        definition = _without_rules(stored)
        return definition, {} if number in self._deleted else self._registry_for(definition)

    def _registry_for(self, definition: Definition) -> dict[str, Queue]:
        return (self._tables if definition.table else self._queues)[definition.namespace]

    def __exit__(self, *exception: object) -> None:
        try:
            if self._lender is not None:
                _core.delete_queue({LENDER: self._lender}, self._lender, False)
        finally:
            self._deaths.close()
            self._engine.close()

    def set_ids_aside(self, next_id: int) -> None:
        _core.restore_ids(self._engine, next_id)

    def add_namespace(self, namespace: NamespaceRecord) -> None:
        if namespace.name not in self._namespaces:
            self._declare(namespace)
            self._namespaces.add(namespace.name)

    def add_queue(self, definition: Definition) -> Queue:
        """Stores the definition as it is, where `declare_queue` would round a long TTL."""
        queues = self._registry_for(definition)
        if definition.name not in queues:
            stored = definition.encode()
            _core.create_queue(self._engine, queues, _without_rules(stored), stored)
        return queues[definition.name]

    def add_exchange(self, exchange: ExchangeRecord) -> None:
        if full_name(exchange) not in self._exchanges:
            self._exchanges[full_name(exchange)] = self._declare(exchange)

    def add_binding(self, binding: Binding) -> None:
        if binding.identity in self._bindings:
            return
        end = (
            self._exchanges[binding.namespace, binding.destination]
            if binding.destination_type == "exchange"
            else _core.origin_of(self._queues[binding.namespace][binding.destination]).number
        )
        source = self._exchanges[binding.namespace, binding.source]
        self._declare(BindingRecord(source, end, binding.key, binding.arguments))
        self._bindings.add(binding.identity)

    def _declare(self, record: NamespaceRecord | ExchangeRecord | BindingRecord) -> int:
        stored = Stored()
        _core.declare(self._engine, stored, record.encode())
        return stored.number

    def _contest(
        self, queue: Queue, message: _facts.Message, placement: _facts.Placement
    ) -> keys.Outcome | None:
        """None if nothing there has its key. What is damaged gives the key up."""
        try:
            found = _core.restore_find_key(queue, placement.key) if placement.key else None
        except CorruptionError:
            return keys.Outcome(added_wins=True, loser_goes=False)
        if found is None:
            return None
        return keys.settle(
            keys.claim_of(message.enqueued_at, placement.deliveries, message.envelope),
            keys.claim_of(*found[1:]),
            same_source=found[0] > self.last_id,
            are_rows=_core.origin_of(queue).definition.table,
        )

    def add_row(self, table: Queue, row: _facts.Message, id: int) -> None:
        outcome = self._contest(table, row, row.placements[0])
        if outcome is None or outcome.added_wins:
            _core.restore_message([table], row, id, None)
            self.clashes.rows_replaced += outcome is not None
        else:
            self.clashes.rows_skipped += 1

    def add_window(self, queue: Queue, window: _facts.Window) -> None:
        _core.restore_window(queue, window.key, window.until)

    def merge_message(self, queues: list[Queue], message: _facts.Message, id: int) -> int:
        """As `add_message`, but by the rules of `keys`. Returns 0 if it is left out altogether."""
        places, outcomes = [], []
        for queue, place in zip(queues, message.placements, strict=True):
            if (outcome := self._contest(queue, message, place)) is None:
                places.append((queue, place))
                continue
            outcomes.append(outcome)
            if outcome.added_wins:
                places.append((queue, msgspec.structs.replace(place, replaces=outcome.loser_goes)))
            elif not outcome.loser_goes:
                places.append((queue, msgspec.structs.replace(place, key=None)))
        kept = msgspec.structs.replace(message, placements=[place for _, place in places])
        stored_id = self.add_message([queue for queue, _ in places], kept, id)
        self.clashes.coalesced += sum(outcome.loser_goes for outcome in outcomes)
        self.clashes.keys_taken += sum(not outcome.loser_goes for outcome in outcomes)
        return stored_id

    def add_message(self, queues: list[Queue], message: _facts.Message, id: int) -> int:
        """Puts placement i on `queues[i]`, and returns the id. An id of 0 takes the next.

        Only a dying message can hand its payload on. So one that has a later twin is also left
        dying on a queue of the writer's own, until that twin takes the payload from there.
        """
        places = list(zip(queues, message.placements, strict=True))
        dying = [(queue, place.death_order) for queue, place in places if place.dying]
        if message.has_later_twin:
            places.append((self._open_lender(), _facts.Placement(0, dying=_facts.Removal.REJECT)))
        stored_id = 0
        if places:
            kept = msgspec.structs.replace(message, placements=[place for _, place in places])
            targets = [queue for queue, _ in places]
            stored_id, first_outbox_entry = _core.restore_message(targets, kept, id, self._lender)
            for outbox_entry, (queue, order) in enumerate(dying, first_outbox_entry):
                self._deaths.add(order, _core.origin_of(queue).number, outbox_entry)
        return stored_id

    def order_deaths(self) -> None:
        """Call after the last message."""
        for queue, outbox_entry in self._deaths.outbox_to_renew():
            _core.restore_death(self._engine, queue, outbox_entry)

    def _open_lender(self) -> Queue:
        if self._lender is None:
            stored = Definition(f"{LENDER}.{secrets.token_hex(8)}").encode()
            self._lender = _core.create_queue(self._engine, {}, Definition(LENDER), stored)
        return self._lender


def _without_rules(stored: bytes) -> Definition:
    """It keeps only what decides how messages are stored."""
    definition = _options.decode(stored)
    return Definition(
        definition.name,
        namespace=definition.namespace,
        max_priority=None if definition.max_priority is None else 0,
        table=definition.table,
    )
