"""Sweeping a few due messages out of a long backlog, against draining that backlog in batches.

The due messages are spread evenly, and every other one has a later deadline. The store is reopened
first, so that it has nothing of the backlog in its own memory.
"""

import time
from datetime import timedelta
from statistics import median

import spillq
from bench.children import drain, fill
from bench.report import Line, select, with_spread
from bench.scale import make_bodies

DUE = 100
TARGET = 0.02


def plan(scale):
    return ({"turn": turn} for turn in range(scale.few_rounds))


def bench_sweep(benchmark, record, directory, scale, turn):
    bodies, clock = make_bodies(), spillq.ManualClock()
    with spillq.open(directory, clock=clock) as store:
        queue = store.declare_queue("backlog", message_ttl=timedelta(days=1))
        for _ in range(DUE):
            queue.enqueue(b"due", ttl=timedelta(minutes=1))
            fill(queue, bodies, scale.sweep_backlog // DUE)

    with spillq.open(directory, clock=clock) as store:
        queue = store.queues["backlog"]
        clock.advance(timedelta(hours=1))
        assert benchmark.pedantic(store.sweep) == DUE
        assert len(queue) == scale.sweep_backlog
        start = time.perf_counter()
        assert drain(queue, bodies) == scale.sweep_backlog
        drain_seconds = time.perf_counter() - start
    record(backlog=scale.sweep_backlog, sweep=benchmark.stats["mean"], drain=drain_seconds)


def summarise(rounds):
    sweep = with_spread([1000 * seconds for seconds in select(rounds, "sweep")], ".2f", " ms")
    drained = with_spread(select(rounds, "drain"), ".2f", " s")
    shares = [each["sweep"] / each["drain"] for each in rounds]
    yield Line(
        f"Sweep {DUE} among {rounds[0]['backlog']:,}",
        f"sweep {sweep}, drain {drained}",
        with_spread(shares, ".2%"),
        f"< {TARGET:.0%}",
        median(shares) < TARGET,
    )
