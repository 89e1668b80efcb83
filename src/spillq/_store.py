"""The store: its queues by name, and the calls that concern all of them."""

from __future__ import annotations

import contextlib
import dataclasses
import threading
from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping, ValuesView
from datetime import timedelta
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

from spillq._core import Engine, Publisher, Queue
from spillq._data._reports import StoreStats
from spillq._declaring import Shared
from spillq._flow._alarms import Alarm, Alarms, Kind
from spillq._flow._consumer import Consumer
from spillq._flow._consuming import Parts
from spillq._flow._producer import Producer
from spillq._flow._producing import Credit
from spillq._routing import Binding, Exchange, Topology
from spillq._routing.listing import ExchangeType
from spillq._settings import _checks, _options
from spillq._settings._strategy import Strategy
from spillq._transaction import Transaction

Table = Mapping[str, Any]

# A directory that holds only these is empty. A new volume comes with the second.
_NO_CONTENT = ("spillq.lock", "lost+found")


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


class Store(Publisher):
    """An open store, from `spillq.open`. It may be used from any thread."""

    def __init__(self, engine: Engine) -> None:
        if not isinstance(engine, Engine):
            raise TypeError("a Store comes from spillq.open()")
        self._shared = Shared()
        self._attach(engine)
        self._topology = Topology(engine, self._shared.dead_letters)
        self._alarms = Alarms(engine)
        self._backing_up = threading.RLock()
        self._queues: dict[str, Queue] = {}
        self._shared.load(engine, self._queues)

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
        max_length: int | None = None,
        max_bytes: int | None = None,
        overflow: _options.Overflow = "drop-head",
        max_wait: float | timedelta | None = None,
        max_priority: int = 0,
        dead_letter_exchange: str | None = None,
        dead_letter_routing_key: str | None = None,
        delivery_limit: int | None = None,
        metadata: Table | None = None,
        arguments: Table | None = None,
    ) -> Queue:
        """Creates the queue, or returns it if it exists with the same effective options.

        Naming a `paging` switches the queue to it. A new queue that names none has `"v2"`.
        `arguments` takes the options by RabbitMQ's names.
        """
        given = locals()
        defaults = Store.declare_queue.__kwdefaults__ or {}
        named = {
            option: given[option]
            for option in _options.CHECKS
            if given[option] is not defaults[option]
        }
        return self._shared.declare(self._engine, self._queues, name, named, arguments)

    def delete_queue(self, name: str, *, if_empty: bool = False) -> int:
        """Deletes the queue with its messages and bindings. Returns how many were ready."""
        return self._shared.delete(self._engine, self._queues, name, if_empty)

    # ---- Routing ----

    def _declaring(self) -> contextlib.AbstractContextManager[None]:
        return self._shared.declaring(self._engine)

    @property
    def exchanges(self) -> Mapping[str, Exchange]:
        """The exchanges by name, as they are now. The default one is not listed."""
        return MappingProxyType(self._topology.exchanges())

    def bindings(self, exchange: str | None = None) -> list[Binding]:
        """The bindings from this exchange, or from all."""
        return list(self._topology.bindings(exchange))

    def declare_exchange(
        self,
        name: str,
        type: ExchangeType,
        *,
        durable: bool = True,
        alternate: str | None = None,
        metadata: Table | None = None,
        arguments: Table | None = None,
    ) -> None:
        """Creates the exchange, unless it exists with the same options."""
        with self._declaring():
            self._topology.declare_exchange(name, type, durable, alternate, metadata, arguments)

    def delete_exchange(self, name: str) -> None:
        """Deletes the exchange, if there is one, with the bindings from it and to it."""
        with self._declaring():
            self._topology.delete_exchange(name)

    def bind(
        self, exchange: str, queue: str, key: str = "", arguments: Table | None = None
    ) -> None:
        """Adds the binding, unless there is one with the same key and arguments."""
        with self._declaring():
            self._topology.bind(exchange, queue, False, key, arguments)

    def unbind(
        self, exchange: str, queue: str, key: str = "", arguments: Table | None = None
    ) -> None:
        """Removes the binding, if there is one."""
        with self._declaring():
            self._topology.unbind(exchange, queue, False, key, arguments)

    def bind_exchange(
        self, source: str, destination: str, key: str = "", arguments: Table | None = None
    ) -> None:
        """Has `destination` route the messages of `source` that match."""
        with self._declaring():
            self._topology.bind(source, destination, True, key, arguments)

    def unbind_exchange(
        self, source: str, destination: str, key: str = "", arguments: Table | None = None
    ) -> None:
        with self._declaring():
            self._topology.unbind(source, destination, True, key, arguments)

    def transaction(self) -> Transaction:
        """Starts gathering enqueues, publishes and acks, to be committed as one."""
        self._engine.check()
        return Transaction(self._engine)

    # ---- Flow control ----

    def producer(self, *, credit: int = 10_000, credit_bytes: int = 16 << 20) -> Producer:
        """A handle that waits while so much of its own is unconfirmed, or an alarm is raised."""
        self._engine.check()
        return Producer(self, self._alarms, Credit(credit, credit_bytes))

    def consumer(
        self,
        queues: Queue | Iterable[Queue],
        *,
        prefetch: int | None = 100,
        rate: float | None = None,
        burst: float | None = None,
        lease: float | timedelta | None = None,
    ) -> Consumer:
        """Takes from the queues in turn, with at most `prefetch` unsettled and `rate` a second."""
        self._engine.check()
        return Consumer(self._engine, Parts(self._engine, queues, prefetch, rate, burst, lease))

    def add_alarm(
        self,
        kind: Kind,
        limit: int,
        *,
        clear: int | None = None,
        callback: Callable[[Alarm], object] | None = None,
    ) -> Alarm:
        """Holds producer handles back from when `limit` is passed until `clear` is reached."""
        alarm = Alarm(kind, limit, clear, callback)
        self._alarms.add(alarm)
        return alarm

    def remove_alarm(self, alarm: Alarm) -> None:
        self._alarms.remove(alarm)

    # ---- Durability and upkeep ----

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
        """Expires up to `limit` due messages in all queues, and returns how many.

        It also ends the delays and leases that are over, and checks the alarms.
        """
        expired = self._engine.sweep(limit)
        self._alarms.check()
        return expired

    def compact(self) -> None:
        """Reclaims now the disk space that background work would reclaim later."""
        self._engine.compact()

    def backup(self, path: _checks.AnyPath) -> None:
        """Copies the store, as it is now, into a new or empty directory. It stays in use."""
        target = Path(_checks.directory(path))
        self._engine.check()
        if target.is_dir() and any(entry.name not in _NO_CONTENT for entry in target.iterdir()):
            raise ValueError(f"a backup needs a new or empty directory, not {str(target)!r}")
        with self._backing_up:
            self._engine.backup(str(target))

    def stats(self) -> StoreStats:
        return dataclasses.replace(self._engine.stats(), alarms=self._alarms.raised)

    def close(self) -> None:
        """Confirms everything and closes the store. Closing it again does nothing."""
        try:
            self._engine.close()
        finally:
            self._alarms.wake_all()
