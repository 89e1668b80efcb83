"""Real and virtual time, in nanoseconds."""

import time
from collections.abc import Callable

import spillq
from spillq.lab._text import MILLISECOND


class RealTime:
    clock = None
    now = staticmethod(time.perf_counter_ns)

    def wait(self, due: int, meanwhile: Callable[[int], None]) -> None:
        """Spins for the last stretch, since a sleep overshoots by far more than a call takes."""
        now = self.now
        meanwhile(due)
        while (left := due - now()) > 0:
            if left > 2 * MILLISECOND:
                time.sleep(0.0002)
            meanwhile(due)

    def after_fetch(self, count: int) -> int:
        """When a consumer that never rests is next due."""
        return self.now()


class VirtualTime:
    """Jumps from one event to the next. A call takes only the time that is spent on it."""

    UNRESTING_PACE = 10_000  # for each message

    def __init__(self) -> None:
        self.clock = spillq.ManualClock()
        self._now = self._shown = 0

    def now(self) -> int:
        return self._now

    def wait(self, due: int, meanwhile: Callable[[int], None]) -> None:
        self._now = max(self._now, due)
        if micros := self._now // 1000 - self._shown:
            self.clock.advance(micros / 1e6)
            self._shown += micros

    def spend(self, nanoseconds: int) -> None:
        self._now += nanoseconds

    def after_fetch(self, count: int) -> int:
        return self._now + count * self.UNRESTING_PACE


Time = RealTime | VirtualTime
