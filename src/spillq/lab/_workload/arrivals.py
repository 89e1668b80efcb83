"""When each message is meant to be sent, and what it is. The store has no say in it."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise, repeat
from random import Random
from typing import TypeVar

from spillq.lab._text import SECOND
from spillq.lab._workload.definition import Workload
from spillq.lab._workload.replay import NEVER, Replay

T = TypeVar("T")

EVERY_QUEUE = -1

# The offset in nanoseconds, which always rises, and the queue, size, time to live and priority.
Arrival = tuple[int, int, int, float | None, int]


def arrivals(workload: Workload, replay: Replay | None, seed: int) -> Iterator[Arrival]:
    def column(traced: bytes, choices: Sequence[T], name: str) -> Iterable[T | int]:
        return memoryview(traced).cast("q") if traced else _drawn(choices, f"{seed} {name}")

    trace = replay or Replay(b"", b"")
    targets = [EVERY_QUEUE] if workload.routing == "fanout" else range(workload.queues)
    ttls = _drawn([None if ttl == "never" else ttl for ttl in workload.ttl], f"{seed} ttl")
    if trace.ttls:
        ttls = (None if ttl == NEVER else ttl / SECOND for ttl in memoryview(trace.ttls).cast("q"))
    return zip(
        memoryview(replay.due).cast("q") if replay else _rising(_times(workload, seed)),
        column(trace.queues, targets, "queue"),
        column(trace.sizes, workload.body, "body"),
        ttls,
        column(trace.priorities, workload.priority, "priority"),
        strict=False,
    )


def _rising(times: Iterator[int]) -> Iterator[int]:
    return accumulate(times, lambda last, time: max(time, last + 1))


def largest_body(workload: Workload, replay: Replay | None) -> int:
    return max(memoryview(replay.sizes).cast("q") if replay and replay.sizes else workload.body)


def _times(workload: Workload, seed: int) -> Iterator[int]:
    gap = Random(f"{seed} time").expovariate
    for phase, (start, end) in zip(workload.phase, pairwise(workload.phase_starts()), strict=True):
        if not phase.publish:
            continue
        if workload.arrivals == "even":
            for number in range(round(phase.publish * phase.seconds)):
                yield start + int(number * SECOND / phase.publish)
        else:
            time = float(start)
            while (time := time + gap(phase.publish) * SECOND) < end:
                yield int(time)


def _drawn(choices: Sequence[T], seed: str) -> Iterator[T]:
    if len(choices) == 1:
        return repeat(choices[0])
    return map(Random(seed).choice, repeat(choices))
