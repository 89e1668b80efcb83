"""How long to wait before trying again."""

import math
import random
from datetime import timedelta

from spillq import _core
from spillq._settings import _checks


class Backoff:
    """Exponential backoff with jitter, for the `delay` of a requeue.

    A delay is drawn evenly from the top `jitter` share of its ceiling, which starts at `first` and
    grows by `factor` up to `limit`.
    """

    def __init__(
        self,
        first: float | timedelta = 1,
        *,
        factor: float = 2,
        limit: float | timedelta = 300,
        jitter: float = 1,
        seed: int | None = None,
    ) -> None:
        self._first, self._limit = _seconds(first, "first"), _seconds(limit, "limit")
        self._factor = _checks.number(factor, "factor", 1, 1000)
        self._jitter = _checks.number(jitter, "jitter", 0, 1)
        self._random = random.Random(seed)

    def delay(self, attempt: int) -> float:
        """In seconds, after so many attempts, counting from 1."""
        steps = _checks.count(attempt, "attempt", 1, 2**63) - 1
        try:
            ceiling = min(self._limit, self._first * math.pow(self._factor, steps))
        except OverflowError:
            ceiling = self._limit
        return ceiling * (1 - self._jitter * self._random.random())


def _seconds(value: object, name: str) -> float:
    if not (micros := _core.duration(value, name)):
        raise ValueError(f"{name} must be a finite time of more than zero seconds")
    return micros / 1e6
