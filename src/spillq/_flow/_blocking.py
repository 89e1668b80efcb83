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
    """A place in the line, and the room that it waits for."""

    def __init__(
        self,
        engine: _core.Engine,
        origin: _core.Origin,
        lack: _errors.NoRoom,
        wake: Callable[[], object],
    ) -> None:
        engine.check_owner()
        self._engine, self._origin = engine, origin
        self.wake = wake
        self.expect(lack)

    def expect(self, lack: _errors.NoRoom) -> None:
        """Each attempt may find another lack. One that the limits rule out is refused."""
        self._lack = lack
        limits = self._origin.definition
        for name, limit, wanted in (
            ("max_length", limits.max_length, lack.length),
            ("max_bytes", limits.max_bytes, lack.size),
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
        self._origin.count_blocked(waited)
        self._engine.count_blocked(waited)

    @property
    def is_first(self) -> bool:
        return self._origin.line[0] is self

    def watch(self, pipe: WakeUpPipe) -> _core.Watch:
        return _core.Watch(pipe, "room", self._origin, self._lack.length, self._lack.size)

    def timed_out(self) -> _errors.QueueFullError:
        limits = self._origin.definition
        limit = f"max_length={limits.max_length}, max_bytes={limits.max_bytes}"
        return self._refusal(f"had no room in time ({limit})")

    def _refusal(self, cause: str) -> _errors.QueueFullError:
        self._origin.count_given_up(self._lack.messages)
        return _errors.refusal(
            f"Queue {self._origin.quoted} {cause}", self._origin.retry_after or 1.0
        )


def enqueue_in_turn(
    engine: _core.Engine,
    origin: _core.Origin,
    attempt: Callable[[], Result | _errors.NoRoom],
    lack: _errors.NoRoom,
    timeout: object,
) -> Result:
    deadline, woken = Deadline(timeout), threading.Event()
    with Turn(engine, origin, lack, woken.set) as turn:
        while not turn.is_first and not deadline.has_passed:
            woken.wait(deadline.at_most(LONGEST_WAIT))
            woken.clear()
        if not turn.is_first:
            raise turn.timed_out()
        pipe = None
        while isinstance(result := attempt(), _errors.NoRoom):
            turn.expect(result)
            if deadline.has_passed:
                raise turn.timed_out()
            pipe = pipe or WakeUpPipe()
            watch = turn.watch(pipe)
            try:
                watch.start(engine)
                pipe.wait(deadline.left())
            finally:
                watch.stop(engine)
        return result
