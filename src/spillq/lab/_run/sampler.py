"""Looks at the store at intervals while a workload runs."""

from collections.abc import Callable
from operator import add
from typing import Any, TypeVar

from spillq.lab._run.clients import Clients
from spillq.lab._run.clocks import Time
from spillq.lab._run.journal import STATS, Journal
from spillq.lab._run.linux import Memory
from spillq.lab._run.model import Job, Sample
from spillq.lab._run.probe import Probe, QueueState
from spillq.lab._text import MILLISECOND, SECOND

T = TypeVar("T")

INTERVAL = 10 * MILLISECOND
MIN_GAP = MILLISECOND // 5
PAUSE = MILLISECOND // 5  # About as long as a sample takes.
MAX_KEPT = 400
PEAKS = ("ready", "backlog_bytes", "disk_bytes", "memory_bytes", "rss_bytes", "anonymous_bytes")


class Sampler:
    """Visits one queue at a time, spread over the interval, so as to cause no stall of its own."""

    def __init__(
        self, job: Job, probe: Probe, time: Time, journal: Journal, memory: Memory | None
    ) -> None:
        self.samples: list[Sample] = []
        self.peaks: dict[str, float] = {}
        self._workload, self._probe = job.workload, probe
        self._now, self._note, self._memory = time.now, journal.add, memory
        self._gap = max(MIN_GAP, INTERVAL // job.workload.queues)
        self._pause = 0 if job.virtual else PAUSE
        self._rounds, self._keep_every = 0, 1
        self._begin_round()

    def start(self, clients: Clients, origin: int) -> None:
        self._clients, self._origin = clients, origin
        clients.at(origin, self._step, origin)

    def finish(self) -> None:
        self._begin_round()
        self._rounds = 0  # So that this one is kept.
        for _ in range(self._workload.queues):
            self._visit(self._now())
        self.peaks |= self._clients.peaks()

    def _begin_round(self) -> None:
        self._next, self._total = 0, QueueState(0)

    def _step(self, due: int, wanted_at: int) -> None:
        """Waits a while for a pause between the clients' calls, or it would set their p99."""
        following = self._clients.next_due()
        if following is not None and following < min(due + self._pause, wanted_at + 2 * self._gap):
            self._clients.at(following, self._step, wanted_at)
            return
        self._visit(due)
        self._clients.at(due + self._gap, self._step, due + self._gap)

    def _visit(self, due: int) -> None:
        # Journaled as a call, since it waits for the store's lock as any other would have.
        began = self._now()
        state = self._probe.queue_state(self._next)
        usage = self._probe.usage() if self._next == self._workload.queues - 1 else None
        self._note((STATS, due, began, self._now(), 0))
        self._add(state)
        # At once, since a round of many queues may outlast the run.
        if state.oldest_age is not None:
            self.peaks["oldest_age"] = max(state.oldest_age, self.peaks.get("oldest_age", 0))
        if usage is not None:
            rss, anonymous = self._memory.growth() if self._memory else (None, None)
            seconds = (self._now() - self._origin) / SECOND
            self._record(Sample(seconds, *self._total, *usage, rss, anonymous))
            self._begin_round()

    def _record(self, sample: Sample) -> None:
        """Every sample counts towards the peaks, but a long run keeps ever fewer of them."""
        for field in PEAKS:
            if (value := getattr(sample, field)) is not None:
                self.peaks[field] = max(value, self.peaks.get(field, 0))
        if self._rounds % self._keep_every == 0:
            if len(self.samples) == MAX_KEPT:
                del self.samples[1::2]
                self._keep_every *= 2
            self.samples.append(sample)
        self._rounds += 1

    def _add(self, state: QueueState) -> None:
        total, stages = self._total, state.stages
        if stages and total.stages:
            stages = tuple(map(sum, zip(stages, total.stages, strict=True)))
        # In a fanout the longest queue holds every body that the others do.
        combine = max if self._workload.routing == "fanout" else add
        self._total = (
            state
            if self._next == 0
            else QueueState(
                total.ready + state.ready,
                _both(combine, total.ready_bytes, state.ready_bytes),
                _both(max, total.oldest_age, state.oldest_age),
                stages,
                _both(add, total.ram_target, state.ram_target),
                _both(add, total.page_ins, state.page_ins),
                _both(add, total.page_outs, state.page_outs),
            )
        )
        self._next += 1


def _both(combine: Callable[..., Any], first: T | None, second: T | None) -> T | None:
    return None if first is None or second is None else combine(first, second)
