"""A namespace: queues, exchanges and tables by name, and the calls that send to them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from types import EllipsisType
from typing import Any

from spillq._core import Publisher, Queue
from spillq._declaring import Catalog
from spillq._flow._alarms import Alarms
from spillq._flow._consumer import Consumer
from spillq._flow._consuming import Parts
from spillq._flow._producer import Producer
from spillq._flow._producing import Credit
from spillq._routing import Binding, Exchange
from spillq._routing.listing import ExchangeType
from spillq._settings import _options
from spillq._settings._strategy import Strategy
from spillq._table import Table
from spillq._transaction import Transaction
from spillq._views import Member, RefreshingView, View, WrappedView

Fields = Mapping[str, Any]


class Namespace(Publisher):
    """From `Store.namespace`. It keeps the store open, and may be used from any thread."""

    def __init__(self, catalog: Catalog, alarms: Alarms) -> None:
        if not isinstance(catalog, Catalog):
            raise TypeError("a Namespace comes from Store.namespace()")
        self._attach(catalog.engine, catalog.router)
        self._catalog, self._topology, self._alarms = catalog, catalog.topology, alarms

    def __repr__(self) -> str:
        return f"<spillq.Namespace {self.name!r}>"

    @property
    def name(self) -> str:
        """That of a Store, which is the default namespace, is empty."""
        return self._catalog.name

    def _view(self, members: dict[str, Member], refresh: Callable[[], object]) -> View[Member]:
        return RefreshingView(members, refresh) if self._engine.is_shared else View(members)

    # ---- Queues ----

    @property
    def queues(self) -> Mapping[str, Queue]:
        """The queues by name, read-only."""
        return self._view(self._catalog.queues, self._catalog.refresh)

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
        max_priority: int | None = 0,
        order: _options.Order = "fifo",
        dead_letter_exchange: str | None = None,
        dead_letter_routing_key: str | None = None,
        dead_letter_strategy: _options.DeadLetterStrategy = "at-most-once",
        delivery_limit: int | None = None,
        metadata: Fields | None = None,
        arguments: Fields | None = None,
    ) -> Queue:
        """Creates the queue, or returns it if it exists with the same effective options.

        Naming a `paging` switches the queue to it. A new queue that names none has `"v2"`.
        `arguments` takes the options by RabbitMQ's names.
        """
        given = locals()
        defaults = Namespace.declare_queue.__kwdefaults__ or {}
        named = {
            option: given[option]
            for option in _options.CHECKS
            if given[option] is not defaults[option]
        }
        return self._catalog.declare_queue(name, named, arguments)

    def delete_queue(self, name: str, *, if_empty: bool = False) -> int:
        """Deletes the queue with its messages and bindings. Returns how many were ready."""
        return self._catalog.delete_queue(name, if_empty)

    # ---- Tables ----

    @property
    def tables(self) -> Mapping[str, Table]:
        """The tables by name, read-only."""
        return WrappedView(self._view(self._catalog.tables, self._catalog.refresh), Table)

    def table(self, name: str) -> Table:
        """Returns the table, which it creates if need be."""
        return Table(self._catalog.table(name))

    def delete_table(self, name: str) -> None:
        """Deletes the table, if there is one, with its keys."""
        self._catalog.delete_table(name)

    # ---- Routing ----

    @property
    def exchanges(self) -> Mapping[str, Exchange]:
        """The exchanges by name, read-only. The default one is not listed."""
        declared = self._view(self._topology.exchanges, self._engine.refresh)
        return WrappedView(declared, lambda exchange: exchange.listed)

    def bindings(self, exchange: str | None = None) -> list[Binding]:
        """The bindings from this exchange, or from all."""
        return list(self._topology.bindings(exchange))

    def matching_bindings(
        self, exchange: str, routing_key: str, headers: Fields | None = None
    ) -> list[Binding]:
        """The bindings that a publish would follow now, in every exchange on its way."""
        return list(self._topology.matching_bindings(exchange, routing_key, headers))

    def declare_exchange(
        self,
        name: str,
        type: ExchangeType,
        *,
        durable: bool = True,
        alternate: str | None = None,
        metadata: Fields | None = None,
        arguments: Fields | None = None,
    ) -> None:
        """Creates the exchange, unless it exists with the same options."""
        with self._catalog.declaring():
            self._topology.declare_exchange(name, type, durable, alternate, metadata, arguments)

    def configure_exchange(
        self,
        name: str,
        *,
        alternate: str | EllipsisType | None = ...,
        metadata: Fields | EllipsisType | None = ...,
    ) -> None:
        """Changes the options that are named, and keeps the bindings."""
        with self._catalog.declaring():
            self._topology.configure_exchange(name, alternate, metadata)

    def delete_exchange(self, name: str) -> None:
        """Deletes the exchange, if there is one, with the bindings from it and to it."""
        with self._catalog.declaring():
            self._topology.delete_exchange(name)

    def bind(
        self, exchange: str, queue: str, key: str = "", arguments: Fields | None = None
    ) -> None:
        """Adds the binding, unless there is one with the same key and arguments."""
        with self._catalog.declaring():
            self._topology.bind(exchange, queue, False, key, arguments)

    def unbind(
        self, exchange: str, queue: str, key: str = "", arguments: Fields | None = None
    ) -> None:
        """Removes the binding, if there is one."""
        with self._catalog.declaring():
            self._topology.unbind(exchange, queue, False, key, arguments)

    def bind_exchange(
        self, source: str, destination: str, key: str = "", arguments: Fields | None = None
    ) -> None:
        """Has `destination` route the messages of `source` that match."""
        with self._catalog.declaring():
            self._topology.bind(source, destination, True, key, arguments)

    def unbind_exchange(
        self, source: str, destination: str, key: str = "", arguments: Fields | None = None
    ) -> None:
        with self._catalog.declaring():
            self._topology.unbind(source, destination, True, key, arguments)

    def transaction(self) -> Transaction:
        """Starts gathering changes to queues and tables, to be committed as one."""
        self._engine.check_cheaply()
        return Transaction(self._engine, self._router)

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
