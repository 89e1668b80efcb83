"""A consumer for tasks."""

import asyncio
import weakref
from collections.abc import Mapping
from typing import Self

from spillq import _core
from spillq._core import Delivery
from spillq._data._errors import NotFoundError
from spillq._flow._consuming import Parts
from spillq._flow._deadline import Deadline
from spillq._flow._forks import renew_in_children
from spillq.aio._queue import Duration, Queue
from spillq.aio._runner import Runner
from spillq.aio._waiting import acquire, resolve, wait_until


class Consumer:
    """From `aio.Store.consumer`. Several tasks may share one, as a pool of workers does."""

    def __init__(self, runner: Runner, parts: Parts, queues: Mapping[_core.Queue, Queue]) -> None:
        self._runner, self._queues = runner, queues
        self._closed = False
        self._begin(parts)
        renew_in_children(runner.engine, self)

    def _after_fork(self) -> None:
        self._finalizer.detach()
        self._begin(self._parts.afresh())

    def _begin(self, parts: Parts) -> None:
        self._parts = parts
        self._taking = asyncio.Lock()  # held over one attempt
        self._waiting = asyncio.Lock()  # so that the pipe wakes only the first of the fetches
        # Not through the thread pool, in whose lock a garbage collection may start.
        self._finalizer = weakref.finalize(self, parts.abandon)
        self._finalizer.atexit = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Delivery:
        if delivery := await self.fetch(None):
            return delivery
        raise StopAsyncIteration

    @property
    def unacked(self) -> int:
        return len(self._parts.window)

    async def fetch(self, timeout: Duration | None = 0) -> Delivery | None:
        """The next message, or None if there is none in time or the consumer is closed."""
        deadline = Deadline(timeout)
        if self._runner.non_blocking.should_give_way(1):
            await asyncio.sleep(0)
        delivery, pause = await self._attempt()
        if not delivery and deadline.has_passed and self._runner.engine.is_shared:
            await self._runner.call(self._runner.engine.check)  # brings the watches up to date
            async with self._taking:
                self._parts.rotation.leave_line()
            delivery, pause = await self._attempt()
        if delivery or deadline.has_passed or not await acquire(self._waiting, deadline):
            return delivery
        try:
            if not self._closed:
                await self._runner.call(self._parts.subscribe)
            with self._parts.waiting():
                while True:
                    self._parts.offer_room()
                    delivery, pause = await self._attempt()
                    if delivery or self._closed or deadline.has_passed:
                        return delivery
                    await self._listen(
                        Deadline(deadline.at_most(pause) if pause else deadline.left())
                    )
        finally:
            self._waiting.release()

    async def _attempt(self) -> tuple[Delivery | None, float]:
        async with self._taking:
            if self._closed:
                return None, 0
            if pause := self._parts.pause():
                await self._runner.call(self._runner.engine.check)
                return None, pause
            return await self._take(), 0

    async def _take(self) -> Delivery | None:
        rotation = self._parts.rotation
        while (queue := rotation.next()) is not None:
            try:
                delivery = await self._queues[queue].fetch(lease=self._parts.window.lease)
            except NotFoundError:
                rotation.drop()
                continue
            if delivery:
                self._parts.took(queue, delivery)
                return delivery
            watch = rotation.rest(queue)
            try:
                await self._runner.start(watch)
            except BaseException:
                rotation.replace(watch)  # since a thread may be about to start it, and stop it
                self._runner.stop(watch)
                raise
        return None

    async def _listen(self, deadline: Deadline) -> None:
        loop, pipe = self._runner.loop, self._parts.pipe
        notified = self._runner.new_event()
        loop.add_reader(pipe.read_end, resolve, notified)
        try:
            await wait_until(notified, deadline)
        finally:
            loop.remove_reader(pipe.read_end)
        pipe.clear()

    async def ack(self, delivery: Delivery | int) -> None:
        held = self._parts.held(delivery)
        await self._queues[held.queue].ack(held.delivery)

    async def requeue(self, delivery: Delivery | int, *, delay: Duration | None = None) -> None:
        held = self._parts.held(delivery)
        await self._queues[held.queue].requeue(held.delivery, delay=delay)

    async def reject(self, delivery: Delivery | int) -> None:
        held = self._parts.held(delivery)
        await self._queues[held.queue].reject(held.delivery)

    async def extend_lease(self, delivery: Delivery | int, lease: Duration | None) -> None:
        held = self._parts.held(delivery)
        await self._queues[held.queue].extend_lease(held.delivery, lease)

    async def close(self) -> None:
        """Requeues what it holds, and ends every fetch. Cancelling does not stop it."""
        if self._runner.engine.is_inherited:
            return
        self._closed = True
        self._parts.pipe.notify()
        await asyncio.shield(self._close())

    async def _close(self) -> None:
        async with self._taking:
            await self._runner.in_thread(self._parts.close)
        self._finalizer.detach()
