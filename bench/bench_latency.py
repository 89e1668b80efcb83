"""How long one enqueue takes at a steady rate, while checkpoints and reclamation run.

One thread enqueues 50,000 messages of 256 B a second, on a fixed timetable, and after each it
fetches and acks the oldest of a standing backlog. A latency runs from when the enqueue was due, so
a stall in any call counts against every message that it holds up. Every 100th message is never
acked, which pins each segment until it is compacted. The store is first aged until that is under
way, and a round counts only if it saw checkpoints and compaction.

At equal durability LMDB is synced every 5 ms as spillq is, by a process of its own. It runs with
and without `writemap`, and the better of the two in each round is the one to beat. LMDB that never
syncs is shown too: it does no I/O at all, and so gives the noise of the machine.
"""

import gc
import itertools
from array import array
from contextlib import closing
from functools import partial
from statistics import median
from time import perf_counter_ns

from bench.engines.steady import SteadyLmdb, SteadySpillq
from bench.report import Line, select, with_spread
from bench.scale import MIB, QUICK, in_turns, make_bodies

RATE = 50_000
PIN_EVERY = 100
SHARES = {"p50": 0.5, "p99": 0.99, "p99.9": 0.999, "max": 1}
ENGINES = {
    "spillq": SteadySpillq,
    "LMDB": partial(SteadyLmdb, syncs=True, writemap=False),
    "LMDB with writemap": partial(SteadyLmdb, syncs=True, writemap=True),
    "LMDB never synced": partial(SteadyLmdb, syncs=False, writemap=True),
}


def plan(scale):
    for turn, engine in in_turns(ENGINES, scale.few_rounds):
        yield {"turn": turn, "engine": engine}


def bench_latency(benchmark, record, directory, scale, turn, engine):
    benchmark.group = "latency"
    bodies = make_bodies()
    with closing(ENGINES[engine](directory)) as queue:
        for body in itertools.islice(itertools.cycle(bodies), scale.standing_backlog):
            queue.enqueue(body)
        run_timetable(queue, bodies, 2 * scale.standing_backlog, interval=0)
        before = queue.counters()
        latencies = benchmark.pedantic(
            run_timetable, (queue, bodies, scale.timed_enqueues, 10**9 // RATE)
        )
        counted = {name: count - before[name] for name, count in queue.counters().items()}
    assert scale is QUICK or all(counted.values())
    ranked = sorted(latencies)
    figures = {name: ranked[int(share * (len(ranked) - 1))] / 1e3 for name, share in SHARES.items()}
    record(**figures, **counted)


def run_timetable(queue, bodies, count, interval):
    """Returns nanoseconds. It spins between messages, since a sleep would be late by more."""
    latencies = array("q", bytes(8 * count))
    enqueue, consume = queue.enqueue, queue.consume
    gc.collect()
    due = perf_counter_ns()
    for number, body in zip(range(count), itertools.cycle(bodies)):
        due += interval
        while perf_counter_ns() < due:
            pass
        enqueue(body)
        latencies[number] = perf_counter_ns() - due
        assert consume(number % PIN_EVERY != 0) == body
    return latencies


def summarise(rounds):
    tails = {engine: select(rounds, "p99.9", engine=engine) for engine in ENGINES}
    for engine in filter(tails.get, ENGINES):
        figures = [f"{name} {median(select(rounds, name, engine=engine)):,.0f}" for name in SHARES]
        yield Line(f"Enqueue latency, {engine}", ", ".join(figures) + " µs")
    peers = zip(tails["spillq"], tails["LMDB"], tails["LMDB with writemap"], strict=False)
    if ratios := [ours / min(theirs) for ours, *theirs in peers]:
        commits, checkpoints, repacked = (
            median(select(rounds, name, engine="spillq"))
            for name in ("commits", "checkpoints", "repacked_bytes")
        )
        yield Line(
            "p99.9 against synced LMDB",
            f"{commits:,.0f} commits, {checkpoints:.0f} checkpoints, "
            f"{repacked / MIB:.1f} MiB compacted",
            with_spread(ratios, ".2f", "x"),
            "≤ 1x",
            median(ratios) <= 1,
        )
