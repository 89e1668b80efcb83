"""The line in which enqueues wait for room, under overflow="block".

Threads and tasks share it. It needs no lock: one who joins looks at the head afterwards, and one
who leaves wakes the head afterwards, so no turn is missed.
"""

import threading
import time
from collections.abc import Callable
from typing import Self, TypeVar

from spillq import _core
from spillq._data import _errors
from spillq._flow._deadline import LONGEST_WAIT, Deadline
from spillq._flow._wake_up import WakeUpPipe

Result = TypeVar("Result")


class Turn:
    """A place in the line, for so many messages of so many bytes."""

    def __init__(
        self,
        engine: _core.Engine,
        origin: _core.Origin,
        count: int,
        size: int,
        wake: Callable[[], object],
    ) -> None:
        engine.check_owner()
        self._engine, self._origin, self._count, self._size = engine, origin, count, size
        self.wake = wake
        self.check_it_can_fit()

    def check_it_can_fit(self) -> None:
        limits = self._origin.definition
        for name, limit, wanted in (
            ("max_length", limits.max_length, self._count),
            ("max_bytes", limits.max_bytes, self._size),
        ):
            if limit is not None and wanted > limit:
                raise self._refusal(f"can never take {wanted} at once, with {name}={limit}")

    def __enter__(self) -> Self:
        self._since = time.monotonic()
        self._origin.line.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        line, waited = self._origin.line, time.monotonic() - self._since
        line.remove(self)
        for head in line[:1]:
            head.wake()
        self._origin.blocked_seconds += waited
        self._engine.blocked_seconds += waited

    @property
    def is_first(self) -> bool:
        return self._origin.line[0] is self

    def watch(self, pipe: WakeUpPipe) -> _core.Watch:
        return _core.Watch(pipe, "room", self._origin, self._count, self._size)

    def timed_out(self) -> _errors.QueueFullError:
        limits = self._origin.definition
        limit = f"max_length={limits.max_length}, max_bytes={limits.max_bytes}"
        return self._refusal(f"had no room in time ({limit})")

    def _refusal(self, cause: str) -> _errors.QueueFullError:
        self._origin.gave_up += self._count
        return _errors.refusal(
            f"Queue {self._origin.quoted} {cause}", self._origin.retry_after or 1.0
        )


def enqueue_in_turn(
    engine: _core.Engine,
    origin: _core.Origin,
    attempt: Callable[[], Result],
    count: int,
    size: int,
    timeout: object,
) -> Result:
    deadline, woken = Deadline(timeout), threading.Event()
    with Turn(engine, origin, count, size, woken.set) as turn:
        while not turn.is_first and not deadline.has_passed:
            woken.wait(deadline.at_most(LONGEST_WAIT))
            woken.clear()
        if not turn.is_first:
            raise turn.timed_out()
        if (result := attempt()) is not _core.NO_ROOM:
            return result
        if deadline.has_passed:
            raise turn.timed_out()
        pipe = WakeUpPipe()
        watch = turn.watch(pipe)
        try:
            while not deadline.has_passed:
                turn.check_it_can_fit()
                watch.start(engine)
                pipe.wait(deadline.left())
                if (result := attempt()) is not _core.NO_ROOM:
                    return result
        finally:
            watch.stop(engine)
        raise turn.timed_out()
