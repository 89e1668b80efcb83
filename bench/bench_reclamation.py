"""Disk use when every 100th message is never acked, and so pins a little of every segment.

It is taken once background work has settled, with no call to `compact()`. Live bytes are the
pinned bodies alone; disk bytes are every file of the store.
"""

import time

import spillq
from bench.disk import allocated_bytes
from bench.report import Line
from bench.scale import KIB, MIB, make_bodies

SIZE = 4 * KIB
PIN_EVERY = 100
SEGMENT_SIZE = 8 * MIB  # the default
A_FEW_SEGMENTS = 4


def bench_reclamation(benchmark, record, directory, scale):
    bodies = make_bodies(size=SIZE)
    pinned = bodies[::PIN_EVERY] * scale.pinning_batches
    with spillq.open(directory, segment_size=SEGMENT_SIZE) as store:
        queue = store.declare_queue("pinned")
        benchmark.pedantic(cycle_and_pin, (queue, bodies), rounds=scale.pinning_batches)
        stats = wait_until_settled(store, scale.settle_seconds)
        disk = allocated_bytes(directory)
        assert stats.background_error is None
    with spillq.open(directory) as store:
        assert [delivery.body for delivery in store.queues["pinned"].browse()] == pinned
    record(
        disk=disk,
        live=len(pinned) * SIZE,
        enqueued=len(bodies) * scale.pinning_batches * SIZE,
        rewritten=stats.repacked_bytes,
    )


def cycle_and_pin(queue, bodies):
    queue.enqueue_many(bodies)
    deliveries = queue.fetch_many(len(bodies))
    del deliveries[::PIN_EVERY]
    queue.ack_many(deliveries)


def wait_until_settled(store, seconds):
    before, now = None, store.stats()
    while now != before:
        time.sleep(seconds)
        before, now = now, store.stats()
    return now


def summarise(rounds):
    for each in rounds:
        live, enqueued, rewritten = (each[name] / MIB for name in ("live", "enqueued", "rewritten"))
        limit = 2 * each["live"] + A_FEW_SEGMENTS * SEGMENT_SIZE
        yield Line(
            f"Every {PIN_EVERY}th message pinned",
            f"{live:.1f} MiB live of {enqueued:,.0f} MiB, {rewritten:.1f} MiB rewritten",
            f"{each['disk'] / MIB:.1f} MiB on disk",
            f"≤ {limit / MIB:.1f} MiB",
            each["disk"] <= limit,
        )
