"""Opening a store to change it."""

from pathlib import Path

import spillq
from spillq import _core, _facts
from spillq._options import Definition

MEMORY_BUDGET = 16 << 20


def open_store(path: Path, like: _facts.Store | None) -> spillq.Store:
    """Keeps the layout that its owner chose. The clock stands still, so that nothing expires."""
    return spillq.open(
        path,
        clock=spillq.ManualClock(),
        memory_budget=MEMORY_BUDGET,
        segment_size=(like and like.segment_size) or None,
        ring=like is None or like.has_ring,
    )


def declare(store: spillq.Store, definition: Definition) -> spillq.Queue:
    """Stores the definition as it is, where `declare_queue` would round a long TTL."""
    if definition.name in store.queues:
        return store.queues[definition.name]
    return _core.create_queue(store._engine, store._queues, definition, definition.encode())


def set_ids_aside(store: spillq.Store, next_id: int) -> None:
    _core.restore_ids(store._engine, next_id)
