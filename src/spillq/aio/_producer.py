"""A producer handle for tasks."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Any, Protocol, Self

from spillq import _core
from spillq._flow._alarms import Alarms
from spillq._flow._deadline import Deadline
from spillq._flow._producing import (
    GLANCE,
    Credit,
    Result,
    Timeout,
    blocked,
    check_not_held_back,
    gave_up,
    listening,
)
from spillq._settings import _checks
from spillq.aio._queue import Queue
from spillq.aio._runner import Runner
from spillq.aio._waiting import Waker, acquire

if TYPE_CHECKING:
    from typing_extensions import Buffer


class _Namespace(Protocol):
    @property
    def fanout(self) -> Callable[..., Awaitable[_core.Outcome]]: ...
    @property
    def publish(self) -> Callable[..., Awaitable[_core.Outcome]]: ...


class Producer:
    """From `aio.Store.producer`. A call waits up to `timeout`, and then raises QueueFullError."""

    def __init__(
        self, namespace: _Namespace, runner: Runner, alarms: Alarms, credit: Credit
    ) -> None:
        self._namespace, self._runner = namespace, runner
        self._alarms, self._credit = alarms, credit
        self._lock = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, *exception: object) -> None:
        if kind is None:
            await self.flush()

    async def enqueue(
        self, queue: Queue, body: Buffer, *, timeout: Timeout = None, **message: Any
    ) -> int | None:
        if not isinstance(queue, Queue):
            kind = "a blocking one" if isinstance(queue, _core.Queue) else type(queue).__name__
            raise TypeError(f"expected a spillq.aio.Queue, not {kind}")
        _checks.own_queue(self._runner.engine, queue.blocking)
        deadline = Deadline(timeout)
        id: int | None = await self._send(
            lambda: queue.enqueue(body, timeout=deadline.left(), **message),
            body,
            deadline,
            _core.origin_of(queue.blocking),
        )
        return id

    async def fanout(
        self, queues: Iterable[Queue], body: Buffer, *, timeout: Timeout = None, **message: Any
    ) -> _core.Outcome:
        return await self._send(
            lambda: self._namespace.fanout(queues, body, **message), body, Deadline(timeout)
        )

    async def publish(
        self,
        exchange: str,
        routing_key: str,
        body: Buffer,
        *,
        timeout: Timeout = None,
        **message: Any,
    ) -> _core.Outcome:
        return await self._send(
            lambda: self._namespace.publish(exchange, routing_key, body, **message),
            body,
            Deadline(timeout),
        )

    async def flush(self, timeout: Timeout = None) -> bool:
        """Waits until all that it has sent is confirmed."""
        return await self._runner.wait_confirmed(self._credit.last_id, timeout)

    async def _send(
        self,
        send: Callable[[], Awaitable[Result]],
        body: Buffer,
        deadline: Deadline,
        target: _core.Origin | None = None,
    ) -> Result:
        size = _core.size_of(body)
        while not await acquire(self._lock, Deadline(GLANCE) if deadline.has_passed else deadline):
            check_not_held_back(self._alarms, self._credit, size)
        try:
            self._credit.target = target
            while self._alarms.raised or self._credit.awaited(size):
                await (
                    self._wait_for_alarms(deadline)
                    if self._alarms.raised
                    else self._wait_for_credit(size, deadline)
                )
            result = await send()
            self._credit.spend(result, size)
        finally:
            self._lock.release()
        return result

    async def _wait_for_alarms(self, deadline: Deadline) -> None:
        runner = self._runner
        waker = Waker(runner.new_event())
        with listening(self._alarms, waker.wake), blocked(runner.engine):
            await runner.call(runner.engine.check)
            if self._alarms.raised and deadline.has_passed:
                raise gave_up(self._alarms)
            if self._alarms.raised:
                await waker.wait(deadline)

    async def _wait_for_credit(self, size: int, deadline: Deadline) -> None:
        self._credit.regain(await self._runner.confirmed())
        if awaited := self._credit.awaited(size):
            with blocked(self._runner.engine):
                if not await self._runner.wait_confirmed(awaited, deadline.left()):
                    raise gave_up(self._alarms)
