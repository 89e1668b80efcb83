"""Adding an export to a running store, as one of its clients."""

import dataclasses
import time

import msgspec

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


def is_dying(item: Item) -> bool:
    """The owner would move such messages at once, and so not in the order of their deaths."""
    return isinstance(item, _facts.Message) and any(place.dying for place in item.placements)


class Adder:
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
            case _facts.Window():
                _core.restore_window(self._queues[item.queue], item.key, item.until)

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
        queues = [self._queues[place.queue] for place in message.placements]
        places, keys_taken = [], 0
        for queue, place in zip(queues, message.placements, strict=True):
            is_taken = bool(place.key and _core.restore_find_key(queue, place.key))
            places.append(msgspec.structs.replace(place, key=None) if is_taken else place)
            keys_taken += is_taken
        _core.restore_message(queues, msgspec.structs.replace(message, placements=places), 0, None)
        self.clashes.keys_taken += keys_taken
