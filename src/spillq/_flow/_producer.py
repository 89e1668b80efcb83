"""A producer for threads. It publishes on credit, and stops while an alarm is raised."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Self

from spillq import _core
from spillq._flow._alarms import Alarms
from spillq._flow._deadline import LONGEST_WAIT, Deadline
from spillq._flow._forks import renew_in_children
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

if TYPE_CHECKING:
    from typing_extensions import Buffer


class Producer:
    """From `Store.producer`. Each call waits up to `timeout`, and then raises QueueFullError."""

    def __init__(self, publisher: _core.Publisher, alarms: Alarms, credit: Credit) -> None:
        self._publisher, self._engine = publisher, publisher._engine
        self._alarms, self._credit = alarms, credit
        self._lock = threading.RLock()
        renew_in_children(self._engine, self)

    def _after_fork(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        if kind is None:
            self.flush()

    def enqueue(
        self, queue: _core.Queue, body: Buffer, *, timeout: Timeout = None, **message: Any
    ) -> int | None:
        _checks.own_queue(self._engine, queue)
        deadline = Deadline(timeout)
        id: int | None = self._send(
            lambda: queue.enqueue(body, timeout=deadline.left(), **message),
            body,
            deadline,
            _core.origin_of(queue),
        )
        return id

    def fanout(
        self,
        queues: Iterable[_core.Queue],
        body: Buffer,
        *,
        timeout: Timeout = None,
        **message: Any,
    ) -> _core.Outcome:
        send = functools.partial(self._publisher.fanout, queues, body, **message)
        return self._send(send, body, Deadline(timeout))

    def publish(
        self,
        exchange: str,
        routing_key: str,
        body: Buffer,
        *,
        timeout: Timeout = None,
        **message: Any,
    ) -> _core.Outcome:
        send = functools.partial(self._publisher.publish, exchange, routing_key, body, **message)
        return self._send(send, body, Deadline(timeout))

    def flush(self, timeout: Timeout = None) -> bool:
        """Waits until all that it has sent is confirmed."""
        return self._engine.wait_confirmed(self._credit.last_id, timeout)

    def _send(
        self,
        send: Callable[[], Result],
        body: Buffer,
        deadline: Deadline,
        target: _core.Origin | None = None,
    ) -> Result:
        size = _core.size_of(body)
        self._engine.check_owner()
        while not self._lock.acquire(timeout=max(GLANCE, deadline.at_most(LONGEST_WAIT))):
            if deadline.has_passed:
                check_not_held_back(self._alarms, self._credit, size)
        try:
            self._credit.target = target
            while self._alarms.raised or self._credit.awaited(size):
                self._wait(size, deadline)
            result = send()
            self._credit.spend(result, size)
        finally:
            self._lock.release()
        return result

    def _wait(self, size: int, deadline: Deadline) -> None:
        if self._alarms.raised:
            woken = threading.Event()
            with listening(self._alarms, woken.set), blocked(self._engine):
                self._engine.check()
                if (
                    self._alarms.raised
                    and not woken.wait(deadline.at_most(LONGEST_WAIT))
                    and deadline.has_passed
                ):
                    raise gave_up(self._alarms)
            return
        self._credit.regain(self._engine.confirmed())
        if awaited := self._credit.awaited(size):
            with blocked(self._engine):
                if not self._engine.wait_confirmed(awaited, deadline.left()):
                    raise gave_up(self._alarms)
