"""Synced batches of 100 bodies of 64 KiB, beside the system calls that they cannot do without.

spillq enqueues a batch, syncs, fetches it, compares each body and acks, as in `bench_cycles`. The
plain file writes the bodies, syncs, and reads and compares each. It runs both ways: appending, and
overwriting the same 32 MiB. spillq runs both ways too: with `view`, which like the plain read is
one copy of a body, and with `body`, which is a second. They take turns, and the target holds for
each pair.
"""

import itertools
from contextlib import closing
from functools import partial

from bench.engines.on_a_file import PlainFile
from bench.engines.on_spillq import SpillqQueue
from bench.report import compare, select
from bench.scale import KIB, in_turns, make_bodies
from bench.timing import time_steps

TARGET = 0.8
OURS = ("body", "view")
WAYS = {
    "body": partial(SpillqQueue, pattern="batches"),
    "view": partial(SpillqQueue, pattern="batches"),
    "appending": partial(PlainFile, overwrites=False),
    "overwriting": partial(PlainFile, overwrites=True),
}


def plan(scale):
    for turn, way in in_turns(WAYS, scale.rounds):
        yield {"turn": turn, "way": way, "engine": "spillq" if way in OURS else "file"}


def bench_large(benchmark, record, directory, scale, turn, way, engine):
    benchmark.group = "large_and_plain"
    bodies = make_bodies(100, 64 * KIB)
    with closing(WAYS[way](directory)) as queue:
        drain = queue.drain_batch_by_view if way == "view" else queue.drain_batch

        def cycle():
            queue.store_batch(bodies)
            drain(bodies)

        time_steps(benchmark, cycle, scale.round_seconds)
    record(rate=len(bodies) / benchmark.stats["mean"])


def summarise(rounds):
    for pair in itertools.product(OURS, ("appending", "overwriting")):
        ours, plain = (select(rounds, "rate", way=way) for way in pair)
        yield from compare(
            "64 KiB by {} against a plain file, {}".format(*pair), ours, plain, TARGET
        )
