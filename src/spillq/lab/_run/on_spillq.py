"""The lab's queues in a spillq store."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import spillq
from spillq.lab._contender import Contender, Setup
from spillq.lab._errors import DismissedError, RunError
from spillq.lab._run.model import STAGES, Figures
from spillq.lab._run.probe import Probe, QueueState, Usage
from spillq.paging import Strategy

RING_SHARE = 8  # The ring takes at most one part in so many of the budget.
MAX_RING = 8 << 20
HOOKS = ("rebalance", "prefetch", "shed", "settle")

_COUNTERS = (
    "fsyncs",
    "bytes_written",
    "bytes_read",
    "seeks",
    "commits",
    "checkpoints",
    "pages_read",
    "pages_written",
    "appended_bytes",
    "repacked_bytes",
    "replayed_frames",
)

_sizes_of = attrgetter(*STAGES)


class SpillqEngine(Contender):
    takes_budget = has_ttl = has_priorities = True

    def __init__(self, setup: Setup, paging: Any) -> None:
        super().__init__(setup)
        assert setup.budget is not None
        ring = min(MAX_RING, 1 << (setup.budget // RING_SHARE).bit_length() - 1)
        self.store = spillq.open(
            setup.directory,
            sync="always" if setup.sync == "always" else "background",
            memory_budget=setup.budget - ring,
            ring_size=ring,
            clock=setup.clock,
            background=setup.clock is None,
        )
        self.hooks_run = 0
        if setup.clock and isinstance(paging, Strategy):
            self._count_hooks(paging)
        self.queues = [
            self.store.declare_queue(f"q{number}", paging=paging, max_priority=setup.max_priority)
            for number in range(setup.queues)
        ]
        self.has_target = paging not in ("v2", "trickle")
        self._persistent = setup.persistent
        self.wants_upkeep = setup.clock is not None

    def _count_hooks(self, strategy: Strategy) -> None:
        def counted(hook: Callable[..., object]) -> Callable[..., object]:
            def run(*arguments: object) -> object:
                self.hooks_run += 1
                return hook(*arguments)

            return run

        for name in HOOKS:
            hook = getattr(strategy, name)
            if getattr(hook, "__func__", None) is not getattr(Strategy, name):
                vars(strategy)[name] = counted(hook)

    def enqueue(self, queue: int, body: memoryview, ttl: float | None, priority: int) -> int:
        target = self.queues[queue]
        return target.enqueue(body, ttl=ttl, priority=priority, persistent=self._persistent)

    def fanout(self, body: memoryview, ttl: float | None, priority: int) -> int:
        return self.store.fanout(
            self.queues, body, ttl=ttl, priority=priority, persistent=self._persistent
        ).id

    def fetch(self, queue: int, count: int) -> Sequence[spillq.Delivery]:
        return self.queues[queue].fetch_many(count)

    def ack(self, queue: int, deliveries: Sequence[spillq.Delivery]) -> None:
        self.queues[queue].ack_many(deliveries)

    def requeue(self, queue: int, deliveries: Sequence[spillq.Delivery]) -> None:
        self.queues[queue].requeue_many(deliveries)

    def length(self, queue: int) -> int:
        return len(self.queues[queue])

    def confirmed(self) -> int:
        return self.store.confirmed

    def expired(self) -> int:
        return sum(queue.stats().expired for queue in self.queues)

    def upkeep(self) -> None:
        self.store.sweep()

    def sync(self) -> None:
        self.store.sync()

    def close(self) -> None:
        self.store.close()


class SpillqProbe(Probe):
    engine: SpillqEngine

    def queue_state(self, queue: int) -> QueueState:
        stats = self.engine.queues[queue].stats()
        return QueueState(
            stats.ready,
            stats.ready_bytes,
            stats.oldest_age or 0,
            _sizes_of(stats.stages) if stats.stages else None,
            stats.ram_target if self.engine.has_target else None,
            stats.page_ins,
            stats.page_outs + stats.enqueued - stats.kept_in_ram,
        )

    def usage(self) -> Usage:
        stats = self.engine.store.stats()
        return Usage(stats.disk_bytes, stats.cache_bytes + stats.ring_bytes)

    def counters(self) -> Figures:
        stats, queues = self.engine.store.stats(), [q.stats() for q in self.engine.queues]
        summed: Figures = {
            name: sum(getattr(queue, name) for queue in queues)
            for name in ("misses", "loaded_bytes", "from_ram_bytes")
        }
        never_kept = sum(queue.enqueued - queue.kept_in_ram for queue in queues)
        return {
            **{name: getattr(stats, name) for name in _COUNTERS},
            **summed,
            "page_ins": stats.page_ins,
            "page_outs": stats.page_outs + never_kept,
            "evictions": stats.page_outs,
        }

    def set_ram_target(self, count: int | None) -> None:
        if self.engine.has_target:
            for queue in self.engine.queues:
                queue.set_ram_target(count)

    def check(self) -> None:
        for queue in self.engine.queues:
            check_not_dismissed(queue)
        if error := self.engine.store.stats().background_error:
            raise RunError(f"The store's background work failed: {error}")


def check_not_dismissed(queue: spillq.Queue) -> None:
    if reason := queue.stats().paging_error:
        raise DismissedError(reason)
