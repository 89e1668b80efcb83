"""The lab's queues in a spillq store."""

import os
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import spillq
from spillq.lab._errors import RunError
from spillq.lab._run.engine import QueueState, Usage
from spillq.lab._run.model import STAGES, Figures, Job
from spillq.lab._run.strategies import check_not_dismissed
from spillq.lab._workload.arrivals import EVERY_QUEUE

_COUNTERS = (
    "page_ins",
    "page_outs",
    "fsyncs",
    "bytes_written",
    "bytes_read",
    "commits",
    "checkpoints",
    "pages_read",
    "pages_written",
    "appended_bytes",
    "repacked_bytes",
    "replayed_frames",
)


_sizes_of = attrgetter(*STAGES)


class SpillqEngine:
    def __init__(self, job: Job, paging: Any, clock: spillq.ManualClock | None) -> None:
        assert job.budget is not None
        self._store = spillq.open(
            os.fsdecode(job.directory),
            sync=job.sync,
            memory_budget=job.budget,
            clock=clock,
            background=clock is None,
        )
        self._queues = [
            self._store.declare_queue(f"q{number}", paging=paging)
            for number in range(job.workload.queues)
        ]
        self._has_target = paging != "v2"
        self._persistent = job.workload.persistent
        self.wants_upkeep = clock is not None

    def publish(self, queue: int, body: memoryview, ttl: float | None) -> int:
        if queue == EVERY_QUEUE:
            return self._store.fanout(self._queues, body, ttl=ttl, persistent=self._persistent).id
        return self._queues[queue].enqueue(body, ttl=ttl, persistent=self._persistent)

    def fetch(self, queue: int, count: int) -> Sequence[spillq.Delivery]:
        return self._queues[queue].fetch_many(count)

    def ack(self, queue: int, deliveries: Sequence[spillq.Delivery]) -> None:
        self._queues[queue].ack_many(deliveries)

    def requeue(self, queue: int, deliveries: Sequence[spillq.Delivery]) -> None:
        self._queues[queue].requeue_many(deliveries)

    def length(self, queue: int) -> int:
        return len(self._queues[queue])

    def set_ram_target(self, count: int | None) -> None:
        if self._has_target:
            for queue in self._queues:
                queue.set_ram_target(count)

    def confirmed(self) -> int:
        return self._store.confirmed

    def upkeep(self) -> None:
        self._store.sweep()

    def sync(self) -> None:
        self._store.sync()

    def unmap(self) -> None:
        """Only the ring is mapped, and no message is read from it once it is in a segment."""

    def queue_state(self, queue: int) -> QueueState:
        stats = self._queues[queue].stats()
        stages = _sizes_of(stats.stages) if stats.stages else None
        return QueueState(stats.ready, stats.ready_bytes, stats.oldest_age or 0, stages)

    def usage(self) -> Usage:
        stats = self._store.stats()
        return Usage(stats.disk_bytes, stats.page_ins, stats.page_outs)

    def counters(self) -> Figures:
        stats = self._store.stats()
        return {name: getattr(stats, name) for name in _COUNTERS}

    def census(self) -> tuple[int, int]:
        queues = [queue.stats() for queue in self._queues]
        return sum(q.ready + q.unacked for q in queues), sum(q.expired for q in queues)

    def check(self) -> None:
        for queue in self._queues:
            check_not_dismissed(queue)
        if error := self._store.stats().background_error:
            raise RunError(f"The store's background work failed: {error}")
