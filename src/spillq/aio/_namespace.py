"""A namespace whose calls are awaited."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Callable, Coroutine, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import spillq
from spillq import _core
from spillq._flow._consuming import Parts
from spillq._flow._producing import Credit
from spillq._routing import Binding, Exchange
from spillq._views import WrappedView
from spillq.aio._consumer import Consumer
from spillq.aio._producer import Producer
from spillq.aio._queue import Duration, Queue, unwrap_all
from spillq.aio._runner import Runner
from spillq.aio._table import Table
from spillq.aio._transaction import Transaction

if TYPE_CHECKING:
    from typing_extensions import Buffer

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def in_thread(
    method: Callable[Concatenate[Any, Arguments], Result],
) -> Callable[Concatenate[Namespace, Arguments], Coroutine[Any, Any, Result]]:
    @functools.wraps(method)
    async def awaited(
        self: Namespace, /, *arguments: Arguments.args, **options: Arguments.kwargs
    ) -> Result:
        return await self._runner.in_thread(
            functools.partial(method, self.blocking, *arguments, **options)
        )

    return awaited


class WrappedQueues:
    """The one aio Queue for each queue of a store, whatever its namespace."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._queues: dict[_core.Queue, Queue] = {}
        self._deletions = runner.engine.deletions

    def wrap(self, queue: _core.Queue) -> Queue:
        if queue not in self._queues:
            self._forget_deleted()
            self._queues[queue] = Queue(self._runner, queue)
        return self._queues[queue]

    def _forget_deleted(self) -> None:
        """Now and then, so that it takes constant time for each deletion."""
        deletions = self._runner.engine.deletions
        if deletions - self._deletions > len(self._queues) // 2:
            self._deletions = deletions
            self._queues = {
                key: queue
                for key, queue in self._queues.items()
                if not _core.origin_of(key).deleted
            }


class Namespace:
    """From `aio.Store.namespace`. It belongs to the loop of its store."""

    def __init__(self, blocking: spillq.Namespace, runner: Runner, queues: WrappedQueues) -> None:
        self._blocking, self._runner, self._queues = blocking, runner, queues
        self._on_loop = _core.Publisher()
        self._on_loop._attach(blocking._engine, blocking._router, runner.non_blocking)

    def __repr__(self) -> str:
        return f"<spillq.aio.Namespace {self.name!r}>"

    @property
    def blocking(self) -> spillq.Namespace:
        """The same namespace, for threads."""
        return self._blocking

    @property
    def name(self) -> str:
        return self._blocking.name

    # ---- Queues ----

    @property
    def queues(self) -> Mapping[str, Queue]:
        """The queues by name, read-only."""
        return WrappedView(self._blocking.queues, self._queues.wrap)

    async def declare_queue(self, name: str, **options: Any) -> Queue:
        declare = functools.partial(self._blocking.declare_queue, name, **options)
        return self._queues.wrap(await self._runner.in_thread(declare))

    delete_queue = in_thread(spillq.Namespace.delete_queue)

    # ---- Tables ----

    @property
    def tables(self) -> Mapping[str, Table]:
        return WrappedView(self._blocking.tables, functools.partial(Table, self._runner))

    async def table(self, name: str) -> Table:
        blocking = await self._runner.in_thread(functools.partial(self._blocking.table, name))
        return Table(self._runner, blocking)

    delete_table = in_thread(spillq.Namespace.delete_table)

    # ---- Routing ----

    @property
    def exchanges(self) -> Mapping[str, Exchange]:
        return self._blocking.exchanges

    bindings = in_thread(spillq.Namespace.bindings)
    declare_exchange = in_thread(spillq.Namespace.declare_exchange)
    configure_exchange = in_thread(spillq.Namespace.configure_exchange)
    delete_exchange = in_thread(spillq.Namespace.delete_exchange)
    bind = in_thread(spillq.Namespace.bind)
    unbind = in_thread(spillq.Namespace.unbind)
    bind_exchange = in_thread(spillq.Namespace.bind_exchange)
    unbind_exchange = in_thread(spillq.Namespace.unbind_exchange)

    async def matching_bindings(
        self, exchange: str, routing_key: str, headers: Mapping[str, Any] | None = None
    ) -> list[Binding]:
        """It runs on the loop, as the routing of a publish does."""
        return self._blocking.matching_bindings(exchange, routing_key, headers)

    async def publish(
        self, exchange: str, routing_key: str, body: Buffer, **message: Any
    ) -> _core.Outcome:
        """Stores the body once, for every queue that the exchange routes it to."""
        return await self._send(lambda store: store.publish(exchange, routing_key, body, **message))

    async def fanout(self, queues: Iterable[Queue], body: Buffer, **message: Any) -> _core.Outcome:
        """Stores the body once, and places it on each of the queues in one atomic step."""
        targets = unwrap_all(queues)
        return await self._send(lambda store: store.fanout(targets, body, **message))

    async def run_batch(self, function: Callable[[Any], Result]) -> Result:
        """Calls a function that passes its argument to `publish` of the C interface.

        It runs on the loop, and if that call would have to wait, again in a thread.
        """
        return await self._send(function, self._runner.publishing)

    async def _send(
        self, call: Callable[[_core.Publisher], Result], share: asyncio.Semaphore | None = None
    ) -> Result:
        if self._runner.non_blocking.should_give_way(1):
            await asyncio.sleep(0)
        return await self._runner.change(call, self._on_loop, self._blocking, share)

    def transaction(self) -> Transaction:
        return Transaction(self._runner, self._blocking._router)

    # ---- Flow control ----

    def producer(self, *, credit: int = 10_000, credit_bytes: int = 16 << 20) -> Producer:
        self._runner.check()
        return Producer(self, self._runner, self._blocking._alarms, Credit(credit, credit_bytes))

    def consumer(
        self,
        queues: Queue | Iterable[Queue],
        *,
        prefetch: int | None = 100,
        rate: float | None = None,
        burst: float | None = None,
        lease: Duration | None = None,
    ) -> Consumer:
        self._runner.check()
        chosen = unwrap_all([queues] if isinstance(queues, Queue) else queues)
        parts = Parts(self._runner.engine, chosen, prefetch, rate, burst, lease)
        return Consumer(self._runner, parts, {queue: self._queues.wrap(queue) for queue in chosen})
