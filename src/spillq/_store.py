"""The store: its queues by name, and the calls that concern all of them."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import ItemsView, Iterable, Iterator, Mapping, ValuesView
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from spillq import _checks, _options
from spillq._core import Engine, Queue
from spillq._errors import ConflictError
from spillq._reports import Outcome, StoreStats
from spillq.paging import Strategy

if TYPE_CHECKING:
    from typing_extensions import Buffer


class _QueuesView(Mapping[str, Queue]):
    """Iterates over snapshots, so that other threads may declare and delete meanwhile."""

    def __init__(self, queues: dict[str, Queue]) -> None:
        self._queues = queues

    def __getitem__(self, name: str) -> Queue:
        return self._queues[name]

    def __len__(self) -> int:
        return len(self._queues)

    def __iter__(self) -> Iterator[str]:
        return iter(self._queues.copy())

    def items(self) -> ItemsView[str, Queue]:
        return self._queues.copy().items()

    def values(self) -> ValuesView[Queue]:
        return self._queues.copy().values()

    def __repr__(self) -> str:
        return repr(self._queues.copy())


def _plug_in(strategy: Strategy, queue: str) -> _options.Plugin:
    from spillq import _plugins  # cffi takes a while to load, and few programs need it

    return _plugins.plug_in(strategy, queue)


class Store:
    """An open store, from `spillq.open`. It may be used from any thread."""

    def __init__(self, engine: Engine) -> None:
        if not isinstance(engine, Engine):
            raise TypeError("a Store comes from spillq.open()")
        self._engine = engine
        self._declaring = threading.RLock()
        self._backing_up = threading.RLock()
        self._queues: dict[str, Queue] = {}
        engine.load_queues(self._queues, _options.decode)

    def __enter__(self) -> Self:
        self._engine.check()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<spillq.Store {self._engine.path!r}>"

    @property
    def queues(self) -> Mapping[str, Queue]:
        """The queues by name, read-only."""
        return _QueuesView(self._queues)

    def declare_queue(
        self,
        name: str,
        *,
        paging: _options.Paging | Strategy = _options.UNNAMED,
        durable: bool = True,
        message_ttl: float | timedelta | None = None,
        expiry: _options.Expiry = "anywhere",
        metadata: Mapping[str, Any] | None = None,
    ) -> Queue:
        """Creates the queue, or returns it if it exists with the same effective options.

        Naming a `paging` switches the queue to it. A new queue that names none has `"v2"`.
        """
        definition = _options.define(
            name,
            paging=paging,
            durable=durable,
            message_ttl=message_ttl,
            expiry=expiry,
            metadata=metadata,
        )
        name, options = definition.name, definition.options()
        plugin = _plug_in(paging, name) if isinstance(paging, Strategy) else None
        with self._lock_for_declaring():
            queue = self._queues.get(name)
            is_new = queue is None
            if queue is None:
                queue = self._engine.create_queue(
                    self._queues, name, options, definition.policy(), durable, definition.encode()
                )
            elif differences := _options.differences(queue.options, options):
                raise ConflictError(
                    f"Queue {name!r} exists with {'; '.join(differences)}. Declare it with the "
                    "same options, take it from store.queues, or delete it first."
                )
            try:
                if paging is not _options.UNNAMED:
                    self._switch_paging(
                        queue, paging if plugin else definition.paging, plugin, definition
                    )
            except ValueError:  # a library has refused to open
                if is_new:
                    self._engine.delete_queue(self._queues, queue)
                raise
        return queue

    def _switch_paging(
        self,
        queue: Queue,
        wanted: _options.Paging | Strategy,
        plugin: _options.Plugin | None,
        definition: _options.Definition,
    ) -> None:
        current = queue.options.paging
        if isinstance(wanted, Strategy):
            running = current is wanted and queue.stats().paging_error is None
        else:
            running = not isinstance(current, Strategy) and _options.settings_of(
                current
            ) == _options.settings_of(wanted)
        stored = "v2" if isinstance(current, Strategy) else current
        self._engine.switch_paging(
            queue,
            False if running else plugin or definition.policy().paging,
            dataclasses.replace(queue.options, paging=wanted),
            None if stored == definition.paging else definition.encode(),
        )

    def delete_queue(self, name: str) -> int:
        """Deletes the queue and its messages. Returns how many were ready; 0 if there is none."""
        name = _checks.queue_name(name)
        with self._lock_for_declaring():
            queue = self._queues.get(name)
            return 0 if queue is None else self._engine.delete_queue(self._queues, queue)

    def _lock_for_declaring(self) -> threading.RLock:
        # First, since in a forked child the lock may be held by a thread that is not there.
        self._engine.check()
        return self._declaring

    def fanout(
        self,
        queues: Iterable[Queue],
        body: Buffer,
        *,
        headers: Mapping[str, Any] | None = None,
        properties: Buffer | None = None,
        priority: int = 0,
        ttl: float | timedelta | None = None,
        persistent: bool = True,
    ) -> Outcome:
        """Stores the body once, and places it on each of the queues in one atomic step."""
        return self._engine.fanout(queues, body, headers, properties, priority, ttl, persistent)

    @property
    def confirmed(self) -> int:
        """Every persistent enqueue since this open whose id is at most this is on disk."""
        return self._engine.confirmed()

    def wait_confirmed(self, id: int, timeout: float | timedelta | None = None) -> bool:
        """Starts a commit at once, and waits until `confirmed` reaches `id`."""
        return self._engine.wait_confirmed(id, timeout)

    def sync(self) -> None:
        """Returns when everything done so far, acks too, is on disk."""
        self._engine.sync()

    def sweep(self, limit: int | None = None) -> int:
        """Expires up to `limit` due messages in all queues, and returns how many."""
        return self._engine.sweep(limit)

    def compact(self) -> None:
        """Reclaims now the disk space that background work would reclaim later."""
        self._engine.compact()

    def backup(self, path: _checks.AnyPath) -> None:
        """Copies the store, as it is now, into a new or empty directory. It stays in use."""
        target = Path(_checks.directory(path))
        self._engine.check()
        if target.is_dir() and any(entry.name != "spillq.lock" for entry in target.iterdir()):
            raise ValueError(f"a backup needs a new or empty directory, not {str(target)!r}")
        with self._backing_up:
            self._engine.backup(str(target))

    def stats(self) -> StoreStats:
        return self._engine.stats()

    def close(self) -> None:
        """Confirms everything and closes the store. Closing it again does nothing."""
        self._engine.close()
