"""Synced batches of 100 bodies of 64 KiB, beside the system calls that they cannot do without.

spillq enqueues a batch, syncs, fetches it, compares each body and acks, as in `bench_cycles`. The
plain file writes the bodies, syncs, and reads and compares each. It runs both ways: appending, and
overwriting the same 32 MiB. The three take turns, and the target holds for each.
"""

from contextlib import closing
from functools import partial

from bench.bench_cycles import time_steps
from bench.engines.on_a_file import PlainFile
from bench.engines.on_spillq import SpillqQueue
from bench.report import compare, select
from bench.scale import KIB, in_turns, make_bodies

TARGET = 0.8
WAYS = {
    "spillq": partial(SpillqQueue, pattern="batches"),
    "appending": partial(PlainFile, overwrites=False),
    "overwriting": partial(PlainFile, overwrites=True),
}


def plan(scale):
    for turn, way in in_turns(WAYS, scale.rounds):
        yield {"turn": turn, "way": way}


def bench_large(benchmark, record, directory, scale, turn, way):
    benchmark.group = "large_and_plain"
    bodies = make_bodies(100, 64 * KIB)
    with closing(WAYS[way](directory)) as queue:
        time_steps(benchmark, lambda: queue.cycle_batch(bodies), scale.round_seconds)
    record(rate=len(bodies) / benchmark.stats["mean"])


def summarise(rounds):
    ours = select(rounds, "rate", way="spillq")
    for way in ("appending", "overwriting"):
        plain = select(rounds, "rate", way=way)
        yield from compare(f"64 KiB against a plain file, {way}", ours, plain, TARGET)
