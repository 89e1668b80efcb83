"""What a producer is made of, whether it waits in a thread or in a task."""

import collections
import contextlib
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import TypeVar

from spillq import _core
from spillq._data import _errors
from spillq._flow._alarms import Alarms
from spillq._settings import _checks

Result = TypeVar("Result", bound=int | _core.Outcome | None)
Timeout = float | timedelta | None

MAX_CREDIT = 1 << 24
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

    def spend(self, result: int | _core.Outcome | None, size: int) -> None:
        """A duplicate is as safe as the first message, so it too has a confirm to wait for."""
        if result is None and self.target:
            result = self.target.duplicate_id
        if isinstance(result, int) or (result and (result.accepted or result.duplicates)):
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
        engine.count_blocked(time.monotonic() - since)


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
            f"Another call of the producer is waiting for room in queue {target.quoted}",
            target.retry_after or 1.0,
        )
