"""A handle that publishes on credit, and stops while an alarm is raised."""

from __future__ import annotations

import collections
import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self, TypeVar

from spillq import _checks, _core, _errors
from spillq._alarms import Alarms
from spillq._deadline import Deadline

if TYPE_CHECKING:
    from typing_extensions import Buffer

Result = TypeVar("Result", int, _core.Outcome)
Timeout = float | timedelta | None

MAX_CREDIT = 1 << 24
LONGEST_WAIT = 86_400.0
COMMIT_TAKES = 0.01
GLANCE = 0.001  # between looks at why another call has the handle


class Credit:
    """The messages that a producer has sent, and has yet to see confirmed."""

    def __init__(self, messages: object, size: object) -> None:
        self._most = _checks.count(messages, "credit", 1, MAX_CREDIT)
        self._most_bytes = _checks.size(size, "credit_bytes", 1, 1 << 62)
        self._sent: collections.deque[tuple[int, int]] = collections.deque()
        self._bytes = 0
        self.last_id = 0
        self.target: _core.Origin | None = None  # of the running call, if that may wait for room

    def awaited(self, size: int) -> int:
        """The id whose confirm a body of this size has to wait for, or 0. One always fits."""
        if self._sent and (len(self._sent) >= self._most or self._bytes + size > self._most_bytes):
            return self._sent[0][0]
        return 0

    def spend(self, result: int | _core.Outcome, size: int) -> None:
        if isinstance(result, int) or result.accepted:
            self.last_id = result if isinstance(result, int) else result.id
            self._sent.append((self.last_id, size))
            self._bytes += size

    def regain(self, confirmed: int) -> None:
        while self._sent and self._sent[0][0] <= confirmed:
            self._bytes -= self._sent.popleft()[1]


@contextlib.contextmanager
def blocked(engine: _core.Engine) -> Iterator[None]:
    since = time.monotonic()
    try:
        yield
    finally:
        engine.blocked_seconds += time.monotonic() - since


@contextlib.contextmanager
def listening(alarms: Alarms, wake: Callable[[], object]) -> Iterator[None]:
    alarms.waiting.add(wake)
    try:
        yield
    finally:
        alarms.waiting.discard(wake)


def gave_up(alarms: Alarms) -> _errors.QueueFullError:
    if raised := alarms.raised:
        return _errors.refusal(
            f"The producer is held back by an alarm on {' and '.join(raised)}", 1.0
        )
    return _errors.refusal("The producer had no credit in time", COMMIT_TAKES)


def check_not_held_back(alarms: Alarms, credit: Credit, size: int) -> None:
    """For a call that is out of time behind another. One that is merely running is waited for."""
    if alarms.raised or credit.awaited(size):
        raise gave_up(alarms)
    if (target := credit.target) and target.line:
        raise _errors.refusal(
            f"Another call of the producer is waiting for room in queue {target.name!r}",
            target.retry_after or 1.0,
        )


class Producer:
    """From `Store.producer`. Each call waits up to `timeout`, and then raises QueueFullError."""

    def __init__(self, publisher: _core.Publisher, alarms: Alarms, credit: Credit) -> None:
        self._publisher, self._engine = publisher, publisher._engine
        self._alarms, self._credit = alarms, credit
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        if kind is None:
            self.flush()

    def enqueue(
        self, queue: _core.Queue, body: Buffer, *, timeout: Timeout = None, **message: Any
    ) -> int:
        check_queue(self._engine, queue)
        deadline = Deadline(timeout)
        return self._send(
            lambda: queue.enqueue(body, timeout=deadline.left(), **message),
            body,
            deadline,
            _core.origin_of(queue),
        )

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


def check_queue(engine: _core.Engine, queue: object) -> None:
    if isinstance(queue, _core.QuickCalls):
        raise TypeError("expected a spillq.Queue, not a spillq.aio.Queue: pass its `blocking`")
    if not isinstance(queue, _core.Queue):
        raise TypeError(f"expected a Queue, not {type(queue).__name__}")
    if not _core.belongs_to(queue, engine):
        raise ValueError(f"queue {queue.name!r} belongs to another store")
