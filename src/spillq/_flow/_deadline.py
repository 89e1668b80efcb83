"""A timeout that runs down over several waits, in real time."""

import math
import time

from spillq import _core

LONGEST_WAIT = 86_400.0  # for one call of a lock or of poll, which refuse a huge timeout


class Deadline:
    __slots__ = ("_end",)

    def __init__(self, timeout: object) -> None:
        micros = _core.duration(timeout, "timeout")
        self._end = math.inf if micros is None else time.monotonic() + micros / 1e6

    @property
    def has_passed(self) -> bool:
        return time.monotonic() >= self._end

    def left(self) -> float | None:
        """None for no limit."""
        return None if self._end == math.inf else self.at_most(math.inf)

    def at_most(self, seconds: float) -> float:
        return max(0.0, min(seconds, self._end - time.monotonic()))
