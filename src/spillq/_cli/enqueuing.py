"""Adding an export to a running store, by the calls that any program can make."""

import dataclasses
import time
from collections import defaultdict
from typing import Any

from spillq import Namespace, Queue, Store, Table, _core
from spillq._cli.lines import Item, Row
from spillq._cli.routing import Binding
from spillq._cli.writing import Clashes
from spillq._data import _facts
from spillq._routing.records import ExchangeRecord, NamespaceRecord
from spillq._settings._options import Definition
from spillq._settings._table import unpack


def _seconds_until(instant: int) -> float:
    return max(0.0, instant / 1e6 - time.time())


def obstacle_in(item: Item) -> str | None:
    """What it holds that no such call could store."""
    if isinstance(item, _facts.Window) and _seconds_until(item.until) > 0:
        return "a deduplication window"
    if isinstance(item, _facts.Message):
        if any(place.dying for place in item.placements):
            return "a dying message"
        has_digest = any(place.key for place in item.placements)
        if has_digest and _core.unpack_envelope(item.envelope).key is None:
            return "a key_digest without its key"
    return None


class Enqueuer:
    """It replaces nothing that the store has, since programs may be using that."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._queues: dict[int, Queue] = {}  # by place in the file, as the tables are
        self._tables: dict[int, Table] = {}
        self.clashes = Clashes()

    def add(self, item: Item) -> None:
        match item:
            case NamespaceRecord():
                self._store.namespace(item.name)
            case Definition():
                self._add_queue(item)
            case ExchangeRecord():
                self._within(item.namespace).declare_exchange(
                    item.name, item.type, alternate=item.alternate, metadata=unpack(item.metadata)
                )
            case Binding():
                within = self._within(item.namespace)
                bind = within.bind if item.destination_type == "queue" else within.bind_exchange
                bind(item.source, item.destination, item.key, item.table)
            case Row():
                self._add_row(item)
            case _facts.Message():
                self._add_message(item)

    def _within(self, namespace: str) -> Namespace:
        return self._store.namespace(namespace) if namespace else self._store

    def _add_queue(self, definition: Definition) -> None:
        within, place = self._within(definition.namespace), len(self._queues) + len(self._tables)
        if definition.table:
            self._tables[place] = within.table(definition.name)
            return
        options = definition.options()
        named = {each.name: getattr(options, each.name) for each in dataclasses.fields(options)}
        self._queues[place] = within.declare_queue(definition.name, **named)

    def _add_row(self, row: _facts.Message) -> None:
        place, key = row.placements[0], _core.unpack_envelope(row.envelope).key
        assert key is not None
        ttl = None if place.deadline is None else _seconds_until(place.deadline)
        if ttl != 0 and not self._tables[place.queue].put(key, row.body, ttl=ttl, if_absent=True):
            self.clashes.rows_skipped += 1

    def _add_message(self, message: _facts.Message) -> None:
        """Queues that get it on the same terms share its body."""
        envelope = _core.unpack_envelope(message.envelope)
        groups: dict[tuple[int | None, int | None, bool], list[Queue]] = defaultdict(list)
        keys_taken = 0
        for place in message.placements:
            queue = self._queues[place.queue]
            is_taken = place.key is not None and queue.peek(key=envelope.key) is not None
            keys_taken += is_taken
            groups[place.deadline, place.due, place.key is not None and not is_taken].append(queue)
        with self._store.transaction() as transaction:
            for (deadline, due, has_key), queues in groups.items():
                options: dict[str, Any] = {
                    "headers": envelope.headers,
                    "properties": envelope.properties,
                    "priority": message.priority,
                    "ttl": None if deadline is None else _seconds_until(deadline),
                    "due_at": None if due is None else due / 1e6,
                }
                if has_key:
                    options["coalesce_key" if envelope.coalesces else "key"] = envelope.key
                transaction.fanout(queues, message.body, **options)
        self.clashes.keys_taken += keys_taken
