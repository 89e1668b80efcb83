"""A workload's producers and consumers, as events on one timeline.

Every call has a time at which it is due, and a late call does not move the later ones. So a stall
is charged to every call that it held up. One thread makes all the calls, as in a broker's event
loop: with several, waits for the GIL would outweigh the store's own.
"""

import bisect
import heapq
import itertools
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from spillq.lab._run.clocks import Time
from spillq.lab._run.costs import Costs
from spillq.lab._run.journal import (
    ACKED,
    CONFIRMED,
    DELIVERED,
    ENQUEUE,
    FETCH,
    FLUSH_AT,
    LET_GO,
    REJECTED,
    SENT,
    SETTLE,
    STATS,
    TAKEN,
    UPKEEP,
    Journal,
)
from spillq.lab._run.model import Job
from spillq.lab._run.probe import UPKEEP_INTERVAL, Probe
from spillq.lab._text import SECOND
from spillq.lab._workload import arrivals
from spillq.lab._workload.arrivals import EVERY_QUEUE, Arrival
from spillq.lab._workload.definition import Pace, Phase

WATCH_EVERY = 200_000  # ns. Asking what is confirmed takes the store's lock.

# A body begins with the time at which it was first due, which no other has.
_STAMP = struct.Struct("q")


@dataclass(slots=True)
class Tally:
    published: int = 0
    published_bytes: int = 0
    delivered: int = 0
    delivered_bytes: int = 0
    acked: int = 0
    requeued: int = 0
    rejected: int = 0
    abandoned: int = 0


@dataclass(slots=True)
class _Consumer:
    queue: int
    pace: Pace = 0
    free_at: int = 0
    waiting: int = 0  # Ready messages, unless some have expired.
    waiting_bytes: int = 0
    scheduled: bool = False
    in_service: int = 0  # Batches whose service times are running.


class Clients:
    def __init__(self, job: Job, time: Time, journal: Journal) -> None:
        self.tally = Tally()
        self._workload = job.workload
        self._time, self._now = time, time.now
        self._journal, self._note = journal, journal.add
        self._arrivals = arrivals.arrivals(job.workload, job.replay, job.seed)
        self._chance = Random(f"{job.seed} clients").random
        noise = Random(job.seed).randbytes(arrivals.largest_body(job.workload, job.replay))
        self._body = memoryview(bytearray(noise))
        self._consumers = [_Consumer(queue) for queue in range(job.workload.queues)]
        self._events: list[tuple[int, int, Callable[[int, Any], None], Any]] = []
        self._order = itertools.count()
        self._phase = job.workload.phase[0]
        self._unfinished = 0  # Messages on their way, waiting or held.
        self._fans_out = job.workload.routing == "fanout"
        self._ready = self._ready_bytes = self._peak_ready = self._peak_bytes = 0
        self._last_id = self._confirmed = self._next_watch = self.held = 0
        self._keeps_history, self._syncs_always = job.keeps_history, job.sync == "always"
        self._sent_at = memoryview(job.replay.due if job.replay else b"").cast("q")
        self._services = memoryview(job.replay.services if job.replay else b"").cast("q")

    def at(self, due: int, act: Callable[[int, Any], None], subject: Any = None) -> None:
        heapq.heappush(self._events, (due, next(self._order), act, subject))

    def next_due(self) -> int | None:
        return self._events[0][0] if self._events else None

    def run(self, probe: Probe, origin: int, costs: Costs | None = None) -> None:
        """Until the last phase is over, or every message has been sent and settled."""
        self._probe, self._engine, self._origin, self._costs = probe, probe.engine, origin, costs
        *starts, end = (origin + start for start in self._workload.phase_starts())
        for start, phase in zip(starts, self._workload.phase, strict=True):
            self.at(start, self._enter, phase)
        if self._engine.wants_upkeep:
            self.at(origin, self._upkeep)
        self._expect_arrival()
        events, wait, watch, flush = self._events, self._time.wait, self._watch, self._journal.flush
        while self._unfinished and events and events[0][0] < end:
            due, _, act, subject = heapq.heappop(events)
            wait(due, watch)
            act(due, subject)
            flush(FLUSH_AT)
        if self._unfinished:
            wait(end, watch)

    def finish(self) -> None:
        self._engine.sync()
        self._next_watch = 0
        if self._costs:
            self._costs.charge(in_background=True)
            self._note_confirm(max(self._now(), self._costs.disk_free_at))
        else:
            self._watch(self._now())
        self._journal.flush()

    def unaccounted_bytes(self) -> int:
        """Those that were put on the queues, less those that were taken off."""
        return self._ready_bytes

    def peaks(self) -> dict[str, float]:
        """Of the backlog, exactly. Only the store knows them if messages expire."""
        if self._workload.expires:
            return {}
        return {"ready": self._peak_ready, "backlog_bytes": self._peak_bytes}

    def _watch(self, next_due: int) -> None:
        if self._confirmed < self._last_id and (began := self._now()) >= self._next_watch:
            confirmed, ended = self._engine.confirmed(), self._now()
            self._next_watch = ended + WATCH_EVERY
            self._note((STATS, min(began, next_due), began, ended, 0))
            if confirmed > self._confirmed:
                self._confirmed = confirmed
                self._note((CONFIRMED, ended, ended, ended, confirmed))

    def _note_confirm(self, at: int) -> None:
        if self._confirmed < self._last_id and (last := self._engine.confirmed()) > self._confirmed:
            self._confirmed = last
            self._note((CONFIRMED, at, at, at, last))

    def _enter(self, due: int, phase: Phase) -> None:
        self._phase = phase
        if phase.ram_target is not None:
            began = self._now()
            self._probe.set_ram_target(
                None if phase.ram_target == "unlimited" else phase.ram_target
            )
            if self._costs:
                self._costs.charge()
            self._note((UPKEEP, due, began, self._now(), 0))
        # The turns that consumers were given at the last phase's pace are void.
        self._events[:] = [event for event in self._events if event[2] != self._consume]
        heapq.heapify(self._events)
        for consumer in self._consumers:
            straggles = consumer.queue == 0 and phase.straggler is not None
            consumer.pace = (phase.straggler or 0) if straggles else phase.consume
            consumer.scheduled, consumer.free_at = False, due
            if consumer.pace != "max" and consumer.pace:
                # Staggered, or they would all be due at the same instants.
                turn = phase.batch * SECOND / consumer.pace
                consumer.free_at += int(turn * consumer.queue / len(self._consumers))
            self._offer(consumer, due)

    def _upkeep(self, due: int, _: None) -> None:
        began, costs, following = self._now(), self._costs, due + round(UPKEEP_INTERVAL * SECOND)
        # The store's threads start no new commit while the disk is busy with the last.
        if costs and costs.disk_free_at > began:
            self.at(costs.disk_free_at, self._upkeep)
            return
        self._engine.upkeep()
        if costs:
            costs.charge(in_background=True)
            self._note_confirm(max(self._now(), costs.disk_free_at))
            following = max(following, self._now())
        self._note((UPKEEP, due, began, self._now(), 0))
        self.at(following, self._upkeep)

    def _expect_arrival(self) -> None:
        if arrival := next(self._arrivals, None):
            self._unfinished += 1
            self.at(self._origin + arrival[0], self._arrive, arrival)

    def _arrive(self, due: int, arrival: Arrival) -> None:
        self._send(due, (arrival, 1))
        self._expect_arrival()

    def _send(self, due: int, attempt: tuple[Arrival, int]) -> None:
        offset, queue, size, ttl, priority = attempt[0]
        consumers = self._consumers if queue == EVERY_QUEUE else (self._consumers[queue],)
        _STAMP.pack_into(self._body, 0, self._origin + offset)
        body, admission = self._body[:size], self._workload.admission
        began = self._now()
        if admission and any(self._engine.length(c.queue) >= admission.limit for c in consumers):
            self._note((REJECTED, due, began, self._now(), 0))
            self._retry(due, *attempt)
            return
        if queue == EVERY_QUEUE:
            message_id = self._engine.fanout(body, ttl, priority)
        else:
            message_id = self._engine.enqueue(queue, body, ttl, priority)
        if self._costs:
            self._costs.charge(size, len(consumers))
        self._note((ENQUEUE, due, began, self._now(), message_id))
        if self._workload.persistent:
            self._last_id = message_id
        if self._costs and self._syncs_always:
            self._note_confirm(self._now())
        if self._keeps_history:
            self._note((SENT, self._origin + offset, 0, 0, size))
        self.tally.published += 1
        self.tally.published_bytes += size
        self._unfinished += len(consumers) - 1
        for consumer in consumers:
            self._count(consumer, 1, size)
            self._offer(consumer, due)

    def _retry(self, due: int, arrival: Arrival, attempts: int) -> None:
        admission = self._workload.admission
        assert admission is not None
        self.tally.rejected += 1
        if attempts == admission.attempts:
            self.tally.abandoned += 1
            self._unfinished -= 1
            return
        delay = admission.retry_after
        if admission.backoff:
            delay = self._chance() * min(admission.max_backoff, delay * 2.0**attempts)
        self.at(due + round(delay * SECOND), self._send, (arrival, attempts + 1))

    def _count(self, consumer: _Consumer, messages: int, size: int) -> None:
        consumer.waiting += messages
        consumer.waiting_bytes += size
        self._ready += messages
        self._ready_bytes += size
        # In a fanout the longest queue holds every body that the others do.
        backlog = consumer.waiting_bytes if self._fans_out else self._ready_bytes
        if backlog > self._peak_bytes:
            self._peak_bytes = backlog
        if self._ready > self._peak_ready:
            self._peak_ready = self._ready

    def _offer(self, consumer: _Consumer, due: int) -> None:
        is_free = consumer.in_service < self._workload.consumers and not consumer.scheduled
        if consumer.waiting and consumer.pace and is_free:
            consumer.scheduled = True
            self.at(max(due, consumer.free_at), self._consume, consumer)

    def _consume(self, due: int, consumer: _Consumer) -> None:
        phase, engine = self._phase, self._engine
        requeues = phase.requeue > 0 and self._chance() < phase.requeue
        holds = bool(phase.hold or self._services)
        began = self._now()
        deliveries = engine.fetch(consumer.queue, phase.batch)
        bodies = [delivery.body for delivery in deliveries]
        if deliveries and not holds:
            (engine.requeue if requeues else engine.ack)(consumer.queue, deliveries)
        if self._costs:
            self._costs.charge(sum(map(len, bodies)), max(1, len(bodies)))
        ended = self._now()
        self._note((FETCH, due, began, ended, 0))
        if self._keeps_history:
            self._note_history(TAKEN if holds else DELIVERED, bodies)

        count, size = len(bodies), sum(map(len, bodies))
        self.tally.delivered += count
        self.tally.delivered_bytes += size
        self._count(consumer, -count, -size)
        if count < phase.batch:  # The rest have expired.
            self._unfinished -= consumer.waiting
            consumer.waiting = 0
        if consumer.pace != "max":
            consumer.free_at = due + int(count * SECOND / consumer.pace)
        elif consumer.waiting or requeues:
            consumer.free_at = self._time.after_fetch(count)
        consumer.scheduled = False
        if count and holds:
            self.held += count
            consumer.in_service += bool(self._services)
            until = due + round(phase.hold * SECOND) + self._service_time(bodies)
            self.at(until, self._settle, (consumer, deliveries, requeues))
        else:
            self._settled(consumer, bodies, requeues, due, ended)
        self._offer(consumer, due)

    def _service_time(self, bodies: list[bytes]) -> int:
        if not self._services:
            return 0
        offsets = (_STAMP.unpack_from(body)[0] - self._origin for body in bodies)
        return sum(self._services[bisect.bisect_left(self._sent_at, at)] for at in offsets)

    def _note_history(self, kind: int, bodies: list[bytes]) -> None:
        for body in bodies:
            self._note((kind, _STAMP.unpack_from(body)[0], 0, 0, len(body)))

    def _settle(self, due: int, held: tuple[_Consumer, Sequence[Any], bool]) -> None:
        consumer, deliveries, requeues = held
        bodies = [delivery.body for delivery in deliveries]
        began = self._now()
        (self._engine.requeue if requeues else self._engine.ack)(consumer.queue, deliveries)
        if self._costs:
            self._costs.charge(0, len(bodies))
        ended = self._now()
        self._note((SETTLE, due, began, ended, 0))
        if self._keeps_history:
            self._note_history(LET_GO, bodies)
        self.held -= len(bodies)
        consumer.in_service -= bool(self._services)
        self._settled(consumer, bodies, requeues, due, ended)
        self._offer(consumer, due)

    def _settled(
        self, consumer: _Consumer, bodies: list[bytes], requeued: bool, due: int, ended: int
    ) -> None:
        if requeued:
            self.tally.requeued += len(bodies)
            self._count(consumer, len(bodies), sum(map(len, bodies)))
            self._offer(consumer, due)
            return
        self.tally.acked += len(bodies)
        self._unfinished -= len(bodies)
        for body in bodies:
            self._note((ACKED, _STAMP.unpack_from(body)[0], ended, ended, 0))
