"""A store whose calls are awaited."""

from __future__ import annotations

import asyncio
import copy
import functools
import inspect
import weakref
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self, TypeVar

import spillq
from spillq._flow._alarms import Alarm, Kind
from spillq._settings import _checks
from spillq._views import WrappedView
from spillq.aio._namespace import Namespace, WrappedQueues, in_thread
from spillq.aio._queue import Duration
from spillq.aio._runner import Runner

Result = TypeVar("Result")


class Store(Namespace):
    """From `spillq.aio.open`, or around an open `spillq.Store`. It belongs to the running loop."""

    _blocking: spillq.Store

    def __init__(self, store: spillq.Store) -> None:
        if not isinstance(store, spillq.Store):
            raise TypeError(f"expected a spillq.Store, not {type(store).__name__}")
        if not store._engine.background:
            raise ValueError("spillq.aio needs a store with background=True")
        runner = Runner(store._engine)
        super().__init__(store, runner, WrappedQueues(runner))
        self._namespaces = weakref.WeakValueDictionary[spillq.Namespace, Namespace]()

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

    # ---- Namespaces ----

    def _wrap(self, blocking: spillq.Namespace) -> Namespace:
        if blocking is self._blocking:
            return self
        if (namespace := self._namespaces.get(blocking)) is None:
            namespace = self._namespaces[blocking] = Namespace(blocking, self._runner, self._queues)
        return namespace

    @property
    def namespaces(self) -> Mapping[str, Namespace]:
        """The namespaces by name, read-only. The default one is not listed."""
        return WrappedView(self._blocking.namespaces, self._wrap)

    async def namespace(self, name: str) -> Namespace:
        """Creates the namespace, or returns it if it exists. The empty name gives the store."""
        find = functools.partial(self._blocking.namespace, name)
        return self._wrap(await self._runner.in_thread(find))

    delete_namespace = in_thread(spillq.Store.delete_namespace)

    # ---- Alarms ----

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

    remove_alarm = in_thread(spillq.Store.remove_alarm)

    # ---- Durability and upkeep ----

    async def confirmed(self) -> int:
        """Every persistent enqueue since this open whose id is at most this is on disk."""
        return await self._runner.confirmed()

    async def wait_confirmed(self, id: int, timeout: Duration | None = None) -> bool:
        """Starts a commit at once, and waits until `confirmed` reaches `id`."""
        return await self._runner.wait_confirmed(id, timeout)

    async def sync(self) -> None:
        """Returns when everything done so far, acks too, is on disk."""
        await self._runner.call(self._runner.engine.check)
        await self._runner.sync()

    sweep = in_thread(spillq.Store.sweep)
    compact = in_thread(spillq.Store.compact)
    backup = in_thread(spillq.Store.backup)
    stats = in_thread(spillq.Store.stats)
    traffic = in_thread(spillq.Store.traffic)

    async def close(self) -> None:
        """Confirms everything and closes the store. Cancelling does not stop it."""
        try:
            await asyncio.sleep(0)  # for tasks that have just been cancelled to hear of it
        finally:
            closing = _apart(functools.partial(self._runner.close, self._blocking.close))
        await asyncio.shield(asyncio.wrap_future(closing))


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
