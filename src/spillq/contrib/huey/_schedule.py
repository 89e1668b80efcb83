"""Tasks that wait for their time.

huey reads its schedule up to any instant that it likes, in order, so delayed messages will not do.
A task's priority is its second, negated, and its properties hold the exact time.
"""

import itertools
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from operator import attrgetter

import spillq

EPOCH = datetime(1970, 1, 1)
MICROSECOND = timedelta(microseconds=1)
HIGHEST = (1 << 31) - 1
BATCH = 1000


def _microseconds(when: datetime) -> int:
    """huey's times are naive, and are compared as they are written."""
    if when.tzinfo is not None:
        when = when.astimezone(UTC).replace(tzinfo=None)
    return (when - EPOCH) // MICROSECOND


def _priority(microseconds: int) -> int:
    """The times before 1970 share one, and so do those after 2106."""
    return HIGHEST - max(0, min(microseconds // 1_000_000, (1 << 32) - 1))


def _time_of(task: spillq.Delivery) -> int:
    return int(task.properties or b"0")


class Schedule:
    def __init__(self, queue: spillq.Queue) -> None:
        self.queue = queue

    def add(self, data: bytes, when: datetime) -> None:
        time = _microseconds(when)
        self.queue.enqueue(data, priority=_priority(time), properties=b"%d" % time)

    def take_due(self, when: datetime) -> list[spillq.Delivery]:
        """Soonest first. They are unacked, so they come back if this process dies."""
        time = _microseconds(when)
        taken: list[spillq.Delivery] = []
        try:
            # Each batch is twice the last, so no more are fetched early than are due.
            while self._may_be_due(time):
                taken += self.queue.fetch_many(min(len(taken) + 1, BATCH))
        except BaseException:
            self.queue.requeue_many(taken)
            raise
        self.queue.requeue_many([task for task in taken if _time_of(task) > time])
        return sorted((task for task in taken if _time_of(task) <= time), key=_time_of)

    def _may_be_due(self, time: int) -> bool:
        try:
            first = self.queue.peek()
        except spillq.CorruptionError:
            return True  # so that a fetch reports it, and sets it aside
        return first is not None and first.priority >= _priority(time)

    def __iter__(self) -> Iterator[bytes]:
        for _, second in itertools.groupby(self.queue.browse(), attrgetter("priority")):
            yield from (task.body for task in sorted(second, key=_time_of))
