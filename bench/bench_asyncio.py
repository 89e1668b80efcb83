"""A call per step, awaited, beside the same calls made directly."""

import asyncio
import itertools

import spillq
from bench.bench_cycles import time_steps
from bench.report import compare, select
from bench.scale import make_bodies
from spillq import aio

TARGET = 0.5


def plan(scale):
    for backlog, turn in itertools.product((False, True), range(scale.rounds)):
        for awaited in (turn % 2 == 1, turn % 2 == 0):
            yield {"backlog": backlog, "turn": turn, "awaited": awaited}


def cycle(queue, bodies):
    enqueue, fetch, ack = queue.enqueue, queue.fetch, queue.ack
    for body in bodies:
        enqueue(body)
        delivery = fetch()
        assert delivery.body == body
        ack(delivery)


async def cycle_awaited(queue, bodies):
    enqueue, fetch, ack = queue.enqueue, queue.fetch, queue.ack
    for body in bodies:
        await enqueue(body)
        delivery = await fetch()
        assert delivery.body == body
        await ack(delivery)


async def wrap(store):
    return aio.Store(store).queues["q"]


def bench_rate(benchmark, record, directory, scale, backlog, turn, awaited):
    benchmark.group = f"asyncio, backlog={backlog}"
    bodies = make_bodies()
    sent = bodies * 10  # so that starting the loop counts for little
    with spillq.open(directory) as store, asyncio.Runner() as runner:
        queue = store.declare_queue("q")
        queue.enqueue_many(bodies * (backlog * scale.standing_backlog // len(bodies)))
        wrapped = runner.run(wrap(store))
        time_steps(
            benchmark,
            (lambda: runner.run(cycle_awaited(wrapped, sent)))
            if awaited
            else lambda: cycle(queue, sent),
            scale.round_seconds,
        )
    record(rate=len(sent) / benchmark.stats["mean"])


def summarise(rounds):
    for backlog in (False, True):
        direct, awaited = (
            select(rounds, "rate", backlog=backlog, awaited=each) for each in (False, True)
        )
        yield from compare(
            f"asyncio, a call per step{', backlog' * backlog}", awaited, direct, TARGET
        )
