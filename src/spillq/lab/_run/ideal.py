"""Queues that cost nothing and keep nothing. They show what a workload does by itself."""

import heapq
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from spillq.lab._contender import Contender, Setup
from spillq.lab._run.probe import Probe, QueueState, Usage
from spillq.lab._workload.definition import MIN_BODY


@dataclass(slots=True)
class _Message:
    rank: tuple[int, int]
    queue: int
    stamp: bytes
    size: int
    deadline: int | None  # in µs, as spillq keeps it
    is_ready: bool = False

    @property
    def body(self) -> bytes:
        return self.stamp.ljust(self.size)


class IdealEngine(Contender):
    takes_budget = has_ttl = has_priorities = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.wants_upkeep = setup.expires
        # A message that has expired stays in its heap until it comes to the top.
        self._heaps: list[list[tuple[tuple[int, int], _Message]]]
        self._heaps = [[] for _ in range(setup.queues)]
        self._deadlines: list[tuple[int, int, _Message]] = []
        self._ids = itertools.count(1)
        self._ready, self.ready_bytes = [0] * setup.queues, [0] * setup.queues
        self._expired = 0

    def _micros(self) -> int:
        assert self.setup.clock is not None
        return round(self.setup.clock.now() * 1e6)

    def _mark(self, message: _Message, is_ready: bool) -> None:
        message.is_ready = is_ready
        step = 1 if is_ready else -1
        self._ready[message.queue] += step
        self.ready_bytes[message.queue] += step * message.size

    def enqueue(self, queue: int, body: memoryview, ttl: float | None, priority: int) -> int:
        number, deadline = next(self._ids), self._micros() + round(ttl * 1e6) if ttl else None
        stamp = bytes(body[:MIN_BODY])
        self.requeue(queue, [_Message((-priority, number), queue, stamp, len(body), deadline)])
        return number

    def fetch(self, queue: int, count: int) -> Sequence[_Message]:
        self.upkeep()
        heap, taken = self._heaps[queue], list[_Message]()
        while heap and len(taken) < count:
            if (message := heapq.heappop(heap)[1]).is_ready:
                self._mark(message, False)
                taken.append(message)
        return taken

    def ack(self, queue: int, deliveries: Sequence[_Message]) -> None:
        pass

    def requeue(self, queue: int, deliveries: Sequence[_Message]) -> None:
        for message in deliveries:
            self._mark(message, True)
            heapq.heappush(self._heaps[queue], (message.rank, message))
            if message.deadline is not None:
                heapq.heappush(self._deadlines, (message.deadline, next(self._ids), message))

    def upkeep(self) -> None:
        while self._deadlines and self._deadlines[0][0] <= self._micros():
            if (message := heapq.heappop(self._deadlines)[2]).is_ready:
                self._mark(message, False)
                self._expired += 1

    def length(self, queue: int) -> int:
        return self._ready[queue]

    def expired(self) -> int:
        return self._expired

    def sync(self) -> None:
        pass


class IdealProbe(Probe):
    engine: IdealEngine

    def queue_state(self, queue: int) -> QueueState:
        return QueueState(self.engine.length(queue), self.engine.ready_bytes[queue])

    def usage(self) -> Usage:
        return Usage(0)
