"""When each message is meant to be sent, and what it is. The store has no say in it."""

from collections.abc import Iterator
from itertools import pairwise, repeat
from random import Random
from typing import TypeVar

from spillq.lab._text import SECOND
from spillq.lab._workload.definition import Workload
from spillq.lab._workload.replay import Replay

T = TypeVar("T")

EVERY_QUEUE = -1

# The offset in nanoseconds, the queue, the body's size and the time to live.
Arrival = tuple[int, int, int, float | None]


def arrivals(workload: Workload, replay: Replay | None, seed: int) -> Iterator[Arrival]:
    times = memoryview(replay.due).cast("q") if replay else _times(workload, seed)
    sizes = (
        memoryview(replay.sizes).cast("q")
        if replay and replay.sizes
        else _drawn(list(workload.body), f"{seed} body")
    )
    targets = [EVERY_QUEUE] if workload.routing == "fanout" else list(range(workload.queues))
    ttls = [None if ttl == "never" else ttl for ttl in workload.ttl]
    return zip(
        times, _drawn(targets, f"{seed} queue"), sizes, _drawn(ttls, f"{seed} ttl"), strict=False
    )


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


def _drawn(choices: list[T], seed: str) -> Iterator[T]:
    if len(choices) == 1:
        return repeat(choices[0])
    return map(Random(seed).choice, repeat(choices))
