"""A queue whose calls are awaited."""

from __future__ import annotations

import asyncio
import functools
import operator
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar, overload

from spillq import _core
from spillq._core import Delivery
from spillq._data._errors import NoRoom, NoRoomError, SpillqError, WouldBlockError
from spillq._data._reports import QueueStats
from spillq._flow._blocking import Turn
from spillq._flow._deadline import Deadline
from spillq._settings._options import QueueOptions
from spillq.aio._demand import Demand, open_demand
from spillq.aio._iterating import browse_in_thread
from spillq.aio._runner import Runner
from spillq.aio._waiting import Waker, acquire

if TYPE_CHECKING:
    from typing_extensions import Buffer

    Item = Buffer | tuple[Buffer, Mapping[str, Any]]

Result = TypeVar("Result")
Taken = TypeVar("Taken")
Duration = float | timedelta


class Queue(_core.FastPathQueue):
    """From `aio.Store.declare_queue`. `enqueue`, `fetch` and `ack` are compiled, and come here
    only when they cannot be done at once."""

    def __init__(self, runner: Runner, blocking: _core.Queue) -> None:
        self._runner, self._blocking = runner, blocking
        self._on_loop = _core.non_blocking_twin(blocking, runner.non_blocking)
        self._attach(self._on_loop)
        self._waiting = asyncio.Lock()  # so that a message wakes only the first of the fetches

    def __repr__(self) -> str:
        return f"<spillq.aio.Queue {_core.origin_of(self._blocking).quoted}>"

    @property
    def blocking(self) -> _core.Queue:
        """The same queue, for threads."""
        return self._blocking

    @property
    def name(self) -> str:
        return self._blocking.name

    @property
    def namespace(self) -> str:
        return self._blocking.namespace

    @property
    def options(self) -> QueueOptions:
        return self._blocking.options

    async def _call(self, call: Callable[[_core.Queue], Result]) -> Result:
        return await self._runner.change(call, self._on_loop, self._blocking)

    async def _in_thread(self, call: Callable[[_core.Queue], Result]) -> Result:
        return await self._runner.in_thread(functools.partial(call, self._blocking))

    async def _read(self, call: Callable[[_core.Queue], Result]) -> Result:
        """For a call that changes nothing."""
        try:
            return call(self._on_loop)
        except WouldBlockError:
            return await self._in_thread(call)

    async def _catch_up_and_return(self, result: Result) -> Result:
        await self._runner.catch_up()
        return result

    async def _catch_up_and_raise(self, refusal: Exception) -> None:
        await self._runner.catch_up()  # for its dead letter
        raise refusal

    # ---- Producing ----

    @overload
    async def enqueue_many(
        self, bodies: Iterable[Buffer], *, timeout: Duration | None = None, **message: Any
    ) -> range: ...
    @overload
    async def enqueue_many(
        self, bodies: Iterable[Item], *, timeout: Duration | None = None, **message: Any
    ) -> Sequence[int | None]: ...
    async def enqueue_many(
        self, bodies: Iterable[Item], *, timeout: Duration | None = None, **message: Any
    ) -> Sequence[int | None]:
        """Adds all of the messages or none, and returns their ids."""
        batch = _core.batch(bodies, "bodies")
        if self._runner.non_blocking.should_give_way(1 + len(batch)):
            await asyncio.sleep(0)
        result: Sequence[int | None] = await self._put("enqueue_many", batch, timeout, message)
        return result

    async def _put(
        self, method: str, what: object, timeout: object, message: dict[str, Any]
    ) -> Any:
        deadline = Deadline(timeout)
        try:
            return await self._call(
                operator.methodcaller(method, what, timeout=_core.ON_A_LOOP, **message)
            )
        except NoRoomError as error:
            attempt, lack = error.args
        runner = self._runner
        waker = Waker(runner.new_event())
        with Turn(runner.engine, _core.origin_of(self._blocking), lack, waker.wake) as turn:
            while not turn.is_first and not deadline.has_passed:
                await waker.wait(deadline)
            while turn.is_first:
                if not isinstance(result := await self._call(attempt), NoRoom):
                    return result
                turn.expect(result)
                if deadline.has_passed:
                    break
                await runner.wait_for(turn.watch(runner.pipe), deadline)
            raise turn.timed_out()

    # ---- Consuming ----

    async def fetch_many(
        self,
        count: int,
        timeout: Duration | None = 0,
        max_bytes: int | None = None,
        *,
        lease: Duration | None = None,
        stream_from: int | None = None,
    ) -> list[Delivery]:
        """Takes up to `count` messages, waiting only for the first."""
        deadline, non_blocking = Deadline(timeout), self._runner.non_blocking
        if non_blocking.should_give_way(1):
            await asyncio.sleep(0)
        taken = await self._take(
            lambda queue: queue.fetch_many(
                count, 0, max_bytes, lease=lease, stream_from=stream_from
            ),
            deadline if count else Deadline(0),
            count,
        )
        non_blocking.messages += len(taken)
        return taken

    async def wait_ready(self, timeout: Duration | None = None) -> bool:
        """Waits until a message is ready, and takes none. Returns whether one is."""
        deadline = Deadline(timeout)
        while not (ready := await self._read(_core.Queue._has_message)) and not deadline.has_passed:
            await self._wait_for_message(deadline)
        return ready

    async def demand(self, room: int = 0) -> Demand:
        """Says that a consumer has room, for a broker that does not wait inside a fetch."""
        await self.length()  # which raises if the queue has been deleted
        return await open_demand(self._runner, self._blocking, room)

    async def read_body(self, delivery: Delivery, offset: int, size: int) -> bytes:
        """Up to `size` bytes of the delivery's body, from `offset` on."""
        return await self._read(lambda queue: queue.read_body(delivery, offset, size))

    async def run_batch(self, function: Callable[[Any], Result]) -> Result:
        """Calls a function that passes its argument to `fetch` or `settle` of the C interface.

        It runs on the loop, and if that call would have to wait, again in a thread.
        """
        return await self._take_now(function)

    async def _wait_for_message(self, deadline: Deadline) -> None:
        watch = _core.Watch(self._runner.pipe, "turn", _core.origin_of(self._blocking))
        await self._runner.wait_for(watch, deadline)

    async def _fetch(self, timeout: object, lease: Duration | None) -> Delivery | None:
        return await self._take(lambda queue: queue.fetch(lease=lease), Deadline(timeout), 1)

    async def _take(
        self, call: Callable[[_core.Queue], Taken], deadline: Deadline, room: int
    ) -> Taken:
        taken = await self._take_now(call)
        if taken or deadline.has_passed:
            return taken
        with await open_demand(self._runner, self._blocking, room):
            if not await acquire(self._waiting, deadline):
                return taken
            try:
                while not (taken := await self._take_now(call)) and not deadline.has_passed:
                    await self._wait_for_message(deadline)
            finally:
                self._waiting.release()
        return taken

    async def _take_now(self, call: Callable[[_core.Queue], Taken]) -> Taken:
        while returning := self._returning.copy():
            await asyncio.wait(map(asyncio.wrap_future, returning))
        try:
            taken = call(self._on_loop)
        except WouldBlockError:
            pass
        else:
            return await self._hand_over(taken) if self._runner.non_blocking.owes else taken
        return await self._runner.in_thread(
            functools.partial(call, self._blocking),
            functools.partial(_take_back, self._blocking),
            self._returning,
        )

    async def _hand_over(self, taken: Taken) -> Taken:
        try:
            await self._runner.catch_up()
        except asyncio.CancelledError:
            try:
                _take_back(self._on_loop, taken)
            except WouldBlockError:
                self._runner.later(
                    functools.partial(_take_back, self._blocking, taken), self._returning
                )
            self._runner.put_off_debts()
            raise
        return taken

    # ---- Settling ----

    async def _ack(self, delivery: Delivery | int) -> None:
        await self._in_thread(lambda queue: queue.ack(delivery))

    async def ack_many(self, deliveries: Iterable[Delivery | int]) -> None:
        batch = _core.batch(deliveries, "deliveries")
        await self._call(lambda queue: queue.ack_many(batch))

    async def requeue(self, delivery: Delivery | int, *, delay: Duration | None = None) -> None:
        await self._call(lambda queue: queue.requeue(delivery, delay=delay))

    async def requeue_many(
        self, deliveries: Iterable[Delivery | int], *, delay: Duration | None = None
    ) -> None:
        batch = _core.batch(deliveries, "deliveries")
        await self._call(lambda queue: queue.requeue_many(batch, delay=delay))

    async def reject(self, delivery: Delivery | int) -> None:
        await self._call(lambda queue: queue.reject(delivery))

    async def extend_lease(self, delivery: Delivery | int, lease: Duration | None) -> None:
        await self._call(lambda queue: queue.extend_lease(delivery, lease))

    async def length(self) -> int:
        """How many messages are ready."""
        return await self._read(len)

    # ---- One waiting message ----

    async def peek(
        self, id: int | None = None, *, key: str | bytes | None = None
    ) -> Delivery | None:
        if id is None and key is None:
            return await self._in_thread(_core.Queue.peek)
        return await self._read(lambda queue: queue.peek(id, key=key))

    async def cancel(self, id: int | None = None, *, key: str | bytes | None = None) -> bool:
        return await self._call(lambda queue: queue.cancel(id, key=key))

    # ---- The rest, which always go to a thread ----

    async def browse(self, *, delayed: bool = False) -> AsyncIterator[Delivery]:
        waiting = await self._in_thread(lambda queue: queue.browse(delayed=delayed))
        async for delivery in browse_in_thread(self._runner, waiting):
            yield delivery

    async def purge(self, *, delayed: bool = False) -> int:
        return await self._in_thread(lambda queue: queue.purge(delayed=delayed))

    async def sweep(self, limit: int | None = None) -> int:
        return await self._in_thread(lambda queue: queue.sweep(limit))

    async def stats(self) -> QueueStats:
        return await self._in_thread(_core.Queue.stats)

    async def configure(self, **options: Any) -> None:
        await self._in_thread(lambda queue: queue.configure(**options))

    async def set_ram_target(self, count: int | None) -> None:
        await self._in_thread(lambda queue: queue.set_ram_target(count))

    async def page_out(self) -> None:
        await self._in_thread(_core.Queue.page_out)


def _take_back(queue: _core.Queue, taken: object) -> None:
    """What a cancelled fetch had taken. If that fails, a reopen does it."""
    if isinstance(taken, _core.FetchedBatch):
        taken = taken.take_all()
    elif isinstance(taken, Delivery):
        taken = [taken]
    try:
        if taken and isinstance(taken, list):
            queue._take_back(taken)
    except WouldBlockError:
        raise
    except SpillqError:
        pass


def unwrap(queue: object) -> Any:
    """Anything else is left for the call to refuse."""
    return queue.blocking if isinstance(queue, Queue) else queue


def unwrap_all(queues: object) -> list[Any]:
    return [unwrap(queue) for queue in _core.batch(queues, "queues")]
