"""Opening a store to change it, and doing nothing there that was not asked for."""

import contextlib
import secrets
from collections import defaultdict
from pathlib import Path
from typing import Self

import msgspec

from spillq import ManualClock, Queue, SpillqError, _core, _open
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


def replaces(enqueued_at: int, waiting_since: int) -> bool:
    """Of two messages with one key the newer stays, or at a tie the one that is added."""
    return enqueued_at >= waiting_since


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
        self._lender: Queue | None = None
        self._deaths = Deaths()
        self.coalesced = 0
        """The messages, old or new, that have given way to another with their key."""
        self._engine = open_engine(path, like)

    def __enter__(self) -> Self:
        try:
            _core.load_queues(self._engine, self._place)
        except BaseException:
            self._deaths.close()
            with contextlib.suppress(SpillqError):
                self._engine.close()
            raise
        return self

    def _place(self, number: int, stored: bytes) -> tuple[Definition, dict[str, Queue]]:
        definition = _without_rules(stored)
        return definition, {} if number in self._deleted else self._queues[definition.namespace]

    def __exit__(self, *exception: object) -> None:
        try:
            if self._lender is not None:
                _core.delete_queue({LENDER: self._lender}, self._lender, False)
        finally:
            self._deaths.close()
            self._engine.close()

    @property
    def last_id(self) -> int:
        return self._engine.confirmed()

    def set_ids_aside(self, next_id: int) -> None:
        _core.restore_ids(self._engine, next_id)

    def add_namespace(self, namespace: NamespaceRecord) -> None:
        if namespace.name not in self._namespaces:
            self._declare(namespace)
            self._namespaces.add(namespace.name)

    def add_queue(self, definition: Definition) -> Queue:
        """Stores the definition as it is, where `declare_queue` would round a long TTL."""
        queues = self._queues[definition.namespace]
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

    def add_message(self, queues: list[Queue], message: _facts.Message, id: int) -> int:
        """Puts placement i on `queues[i]`. An id of 0 takes the next. Returns the id, or 0 if a
        newer message has its key on every queue.

        Only a dying message can hand its payload on. So one that has a later twin is also left
        dying on a queue of the writer's own, until that twin takes the payload from there.
        """
        places, coalesced = [], 0
        for queue, placement in zip(queues, message.placements, strict=True):
            since = _core.restore_find_key(queue, placement.key) if placement.key else None
            coalesced += since is not None
            if since is None or replaces(message.enqueued_at, since):
                places.append((queue, placement))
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
        self.coalesced += coalesced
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
    definition = _options.decode(stored)
    return Definition(definition.name, namespace=definition.namespace)
