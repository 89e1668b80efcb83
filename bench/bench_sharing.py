"""200 bodies of 64 KiB to 100 queues, through to the last ack, beside a refcounted LMDB layout.

A step publishes the bodies and syncs, drains each queue in turn, and syncs again. It runs with a
fetch and an ack for each queue's whole batch, and with one of each for every message. A rate
counts deliveries, of which a step has 20,000.
"""

from contextlib import closing

from bench.engines.fanning_out import LmdbFanout, SpillqFanout, stamps_of
from bench.report import compare, select
from bench.scale import KIB, in_turns, make_bodies
from bench.timing import time_steps

TARGET = 4
ENGINES = {"spillq": SpillqFanout, "LMDB": LmdbFanout}
DRAINS = {"batch": "by the batch", "call": "a call per step"}


def plan(scale):
    for drain in DRAINS:
        for turn, engine in in_turns(ENGINES, scale.rounds):
            yield {"drain": drain, "turn": turn, "engine": engine}


def bench_sharing(benchmark, record, directory, scale, drain, turn, engine):
    benchmark.group = f"sharing_{drain}"
    bodies = make_bodies(scale.shared_bodies, 64 * KIB)
    stamps = stamps_of(bodies)
    with closing(ENGINES[engine](directory, queues=100)) as broker:
        consume = broker.drain_by_batch if drain == "batch" else broker.drain_by_call

        def step():
            broker.publish(bodies)
            broker.sync()
            consume(stamps)
            broker.sync()

        time_steps(benchmark, step, scale.round_seconds)
        assert broker.is_empty()
    record(rate=len(bodies) * len(broker.queues) / benchmark.stats["mean"])


def summarise(rounds):
    for drain, title in DRAINS.items():
        ours, theirs = (select(rounds, "rate", drain=drain, engine=name) for name in ENGINES)
        yield from compare(f"Fanout against LMDB, {title}", ours, theirs, TARGET)
