"""A store whose calls are awaited."""

from __future__ import annotations

import asyncio
import copy
import functools
import inspect
from collections.abc import Callable, Coroutine, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar

import spillq
from spillq import _core
from spillq._data._errors import StoreClosedError
from spillq._flow._alarms import Alarm, Kind
from spillq._flow._consuming import Parts
from spillq._flow._deadline import Deadline
from spillq._flow._producing import Credit
from spillq._routing import Exchange
from spillq._settings import _checks
from spillq.aio._consumer import Consumer
from spillq.aio._producer import Producer
from spillq.aio._queue import Duration, Queue, unwrap_all
from spillq.aio._runner import Runner
from spillq.aio._transaction import Transaction

if TYPE_CHECKING:
    from typing_extensions import Buffer

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _in_thread(
    method: Callable[Concatenate[spillq.Store, Arguments], Result],
) -> Callable[Concatenate[Store, Arguments], Coroutine[Any, Any, Result]]:
    @functools.wraps(method)
    async def awaited(
        self: Store, /, *arguments: Arguments.args, **options: Arguments.kwargs
    ) -> Result:
        return await self._runner.in_thread(
            functools.partial(method, self.blocking, *arguments, **options)
        )

    return awaited


class Store:
    """From `spillq.aio.open`, or around an open `spillq.Store`. It belongs to the running loop."""

    def __init__(self, store: spillq.Store) -> None:
        if not isinstance(store, spillq.Store):
            raise TypeError(f"expected a spillq.Store, not {type(store).__name__}")
        if not store._engine.background:
            raise ValueError("spillq.aio needs a store with background=True")
        self._blocking = store
        self._runner = Runner(store._engine)
        self._on_loop = _core.Publisher()
        self._on_loop._attach(store._engine, self._runner.non_blocking)
        self._queues: dict[_core.Queue, Queue] = {}
        self._deletions = store._engine.deletions

    async def __aenter__(self) -> Self:
        self._runner.check()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<spillq.aio.Store {self._runner.engine.path!r}>"

    @property
    def blocking(self) -> spillq.Store:
        """The same store, for threads."""
        return self._blocking

    # ---- Queues ----

    def _wrap(self, queue: _core.Queue) -> Queue:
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

    @property
    def queues(self) -> Mapping[str, Queue]:
        """The queues by name, read-only."""
        return _Queues(self)

    async def declare_queue(self, name: str, **options: Any) -> Queue:
        declare = functools.partial(self._blocking.declare_queue, name, **options)
        return self._wrap(await self._runner.in_thread(declare))

    delete_queue = _in_thread(spillq.Store.delete_queue)

    # ---- Routing ----

    @property
    def exchanges(self) -> Mapping[str, Exchange]:
        return self._blocking.exchanges

    bindings = _in_thread(spillq.Store.bindings)
    declare_exchange = _in_thread(spillq.Store.declare_exchange)
    delete_exchange = _in_thread(spillq.Store.delete_exchange)
    bind = _in_thread(spillq.Store.bind)
    unbind = _in_thread(spillq.Store.unbind)
    bind_exchange = _in_thread(spillq.Store.bind_exchange)
    unbind_exchange = _in_thread(spillq.Store.unbind_exchange)

    async def publish(
        self, exchange: str, routing_key: str, body: Buffer, **message: Any
    ) -> _core.Outcome:
        """Stores the body once, for every queue that the exchange routes it to."""
        return await self._send(lambda store: store.publish(exchange, routing_key, body, **message))

    async def fanout(self, queues: Iterable[Queue], body: Buffer, **message: Any) -> _core.Outcome:
        """Stores the body once, and places it on each of the queues in one atomic step."""
        targets = unwrap_all(queues)
        return await self._send(lambda store: store.fanout(targets, body, **message))

    async def _send(self, call: Callable[[_core.Publisher], _core.Outcome]) -> _core.Outcome:
        if self._runner.non_blocking.should_give_way(1):
            await asyncio.sleep(0)
        return await self._runner.change(call, self._on_loop, self._blocking)

    def transaction(self) -> Transaction:
        return Transaction(self._runner)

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
        return Consumer(self._runner, parts, {queue: self._wrap(queue) for queue in chosen})

    async def add_alarm(
        self,
        kind: Kind,
        limit: int,
        *,
        clear: int | None = None,
        callback: Callable[[Alarm], object] | None = None,
    ) -> Alarm:
        """The callback runs on the loop, with a copy of the alarm as it was at the change."""
        loop, on_loop = self._runner.loop, callback
        if callable(callback) and not inspect.iscoroutinefunction(callback):  # or it is refused

            def on_loop(alarm: Alarm) -> None:
                loop.call_soon_threadsafe(callback, copy.copy(alarm))

        add = functools.partial(
            self._blocking.add_alarm, kind, limit, clear=clear, callback=on_loop
        )
        return await self._runner.in_thread(add, self._blocking.remove_alarm)

    remove_alarm = _in_thread(spillq.Store.remove_alarm)

    # ---- Durability and upkeep ----

    async def confirmed(self) -> int:
        """Every persistent enqueue since this open whose id is at most this is on disk."""
        return await self._runner.call(self._runner.engine.confirmed)

    async def wait_confirmed(self, id: int, timeout: Duration | None = None) -> bool:
        """Starts a commit at once, and waits until `confirmed` reaches `id`."""
        runner, deadline = self._runner, Deadline(timeout)
        watch = _core.Watch(runner.pipe, "confirmed", None, id)
        await runner.call(runner.engine.check)
        if await self.confirmed() >= id:
            return True
        try:
            await runner.wait_for(watch, deadline)
            if await self.confirmed() < id:
                await runner.call(runner.engine.check)
        except StoreClosedError:
            await runner.sync()
            if await self.confirmed() < id:
                raise
        return await self.confirmed() >= id

    async def sync(self) -> None:
        """Returns when everything done so far, acks too, is on disk."""
        await self._runner.call(self._runner.engine.check)
        await self._runner.sync()

    sweep = _in_thread(spillq.Store.sweep)
    compact = _in_thread(spillq.Store.compact)
    backup = _in_thread(spillq.Store.backup)
    stats = _in_thread(spillq.Store.stats)

    async def close(self) -> None:
        """Confirms everything and closes the store. Cancelling does not stop it."""
        try:
            await asyncio.sleep(0)  # for tasks that have just been cancelled to hear of it
        finally:
            closing = _apart(functools.partial(self._runner.close, self._blocking.close))
        await asyncio.shield(asyncio.wrap_future(closing))


class _Queues(Mapping[str, Queue]):
    def __init__(self, store: Store) -> None:
        self._store = store

    def __getitem__(self, name: str) -> Queue:
        return self._store._wrap(self._store.blocking.queues[name])

    def __len__(self) -> int:
        return len(self._store.blocking.queues)

    def __iter__(self) -> Iterator[str]:
        return iter(self._store.blocking.queues)


def _apart(call: Callable[[], Result]) -> Future[Result]:
    """In a thread of its own, which no other work can hold up."""
    thread = ThreadPoolExecutor(1, "spillq-aio")
    try:
        return thread.submit(call)
    finally:
        thread.shutdown(wait=False)


def _close_unwanted(opening: Future[spillq.Store]) -> None:
    if not opening.cancelled() and not opening.exception():
        _apart(opening.result().close)


class Opening:
    """Await it, or use it with `async with`."""

    def __init__(self, open_store: Callable[[], spillq.Store]) -> None:
        self._open_store = open_store

    async def _open(self) -> Store:
        opening = _apart(self._open_store)
        try:
            return Store(await asyncio.wrap_future(opening))
        except BaseException:
            opening.add_done_callback(_close_unwanted)
            raise

    def __await__(self) -> Generator[Any, None, Store]:
        return self._open().__await__()

    async def __aenter__(self) -> Store:
        self._store = await self._open()
        return self._store

    async def __aexit__(self, *exception: object) -> None:
        await self._store.close()


def open(path: _checks.AnyPath, **options: Any) -> Opening:
    """Opens a store, with the options of `spillq.open`."""
    if options.get("background") is False:
        raise ValueError("spillq.aio needs a store with background=True")
    return Opening(functools.partial(spillq.open, path, **options))
