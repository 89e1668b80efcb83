"""Messages a second, beside the peers. A cycle is enqueue, fetch, read the body, and ack.

The engines take turns round by round, and the order rotates. A round opens a new store, warms it
up, and is timed for long enough to include the background work that it causes. Each cycle of
256 B runs twice: on a queue that it keeps empty, and behind a standing backlog. In one more row,
300 batches are enqueued before any is drained.
"""

import itertools
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from statistics import median

from bench.engines import ENGINES, Pattern
from bench.report import (
    Line,
    compare,
    in_thousands,
    ratios_by_turn,
    select,
    side_by_side,
    with_spread,
)
from bench.scale import BATCH, BODY_SIZE, KIB, in_order, make_bodies
from bench.timing import time_steps


@dataclass(frozen=True)
class Work:
    name: str
    title: str
    pattern: Pattern
    target: float | None = None  # times LMDB
    backlog: bool = False
    bursts: bool = False
    size: int = BODY_SIZE
    count: int = BATCH
    threads: int = 1

    def __str__(self):
        return self.name


ALONE = Work("always_alone", "Synced enqueues, 1 thread", "producers", target=1, count=50)
THREADS = Work("always_threads", "Synced enqueues, 16 threads", "producers", count=50, threads=16)
THREADS_TARGET = 8  # times one thread

WORKS = (
    Work("calls_empty", "256 B, a call per step", "calls", target=10),
    Work("calls_backlog", "256 B, a call per step, backlog", "calls", target=10, backlog=True),
    Work("batches_empty", "256 B, synced 1,000s", "batches", target=3),
    Work("batches_backlog", "256 B, synced 1,000s, backlog", "batches", target=3, backlog=True),
    Work("batches_burst", "256 B, synced 1,000s, then drained", "batches", target=3, bursts=True),
    Work("large", "64 KiB, synced 100s", "batches", target=1.3, size=64 * KIB, count=100),
    ALONE,
    THREADS,
)


def plan(scale):
    for turn in range(scale.rounds):
        for work, engine in itertools.product(WORKS, in_order(ENGINES, turn)):
            yield {"work": work, "turn": turn, "engine": engine}


def bench_rate(benchmark, record, directory, scale, work, turn, engine):
    benchmark.group = work.name
    bodies = make_bodies(work.count, work.size)
    with closing(ENGINES[engine](directory, work.pattern)) as queue:
        run = run_producers if work.pattern == "producers" else run_cycles
        seconds_per_step = run(benchmark, queue, bodies, work, scale)
    record(rate=work.count * work.threads / seconds_per_step)


def run_cycles(benchmark, queue, bodies, work, scale):
    batches_behind = scale.standing_backlog // len(bodies) if work.backlog else 0
    for _ in range(batches_behind):
        queue.fill(bodies)
    burst = range(scale.burst // len(bodies) if work.bursts else 1)

    def cycle_batches():
        for _ in burst:
            queue.store_batch(bodies)
        for _ in burst:
            queue.drain_batch(bodies)

    step = partial(queue.cycle_calls, bodies) if work.pattern == "calls" else cycle_batches
    time_steps(benchmark, step, scale.round_seconds)
    assert list(queue.contents()) == bodies * batches_behind
    return benchmark.stats["mean"] / len(burst)


def run_producers(benchmark, queue, bodies, work, scale):
    with ThreadPoolExecutor(work.threads) as pool:
        steps = time_steps(
            benchmark,
            lambda: list(pool.map(queue.produce, [bodies] * work.threads)),
            scale.round_seconds,
        )
    assert Counter(queue.contents()) == dict.fromkeys(bodies, steps * work.threads)
    return benchmark.stats["mean"]


def summarise(rounds):
    for work in WORKS:
        rates = {name: select(rounds, "rate", work=work, engine=name) for name in ENGINES}
        if not any(rates.values()):
            continue
        figures = side_by_side([in_thousands(each) for each in rates.values()])
        ratios = ratios_by_turn(
            rounds, "rate", {"work": work, "engine": "spillq"}, {"work": work, "engine": "LMDB"}
        )
        result = with_spread(ratios, ".2f", "x LMDB") if ratios else ""
        if ratios and work.target:
            yield Line(
                work.title, figures, result, f"≥ {work.target}x", median(ratios) >= work.target
            )
        else:
            yield Line(work.title, figures, result)
    threads, alone = (
        select(rounds, "rate", work=each, engine="spillq") for each in (THREADS, ALONE)
    )
    yield from compare("Synced enqueues, 16 threads against 1", threads, alone, THREADS_TARGET)
