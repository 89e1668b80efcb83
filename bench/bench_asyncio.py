"""A call per step, awaited, beside the same calls made directly."""

import asyncio
from contextlib import closing

from bench.engines.on_spillq import SpillqQueue
from bench.report import compare, select
from bench.scale import in_turns, make_bodies
from bench.timing import time_steps
from spillq import aio

TARGET = 0.5


def plan(scale):
    for backlog in (False, True):
        for turn, awaited in in_turns((False, True), scale.rounds):
            yield {"backlog": backlog, "turn": turn, "awaited": awaited}


async def cycle_awaited(queue, bodies):
    enqueue, fetch, ack = queue.enqueue, queue.fetch, queue.ack
    for body in bodies:
        await enqueue(body)
        delivery = await fetch()
        assert delivery.body == body
        await ack(delivery)


async def wrap(direct):
    return aio.Store(direct.store).queues[direct.queue.name]


def bench_rate(benchmark, record, directory, scale, backlog, turn, awaited):
    benchmark.group = f"asyncio, backlog={backlog}"
    bodies = make_bodies()
    sent = bodies * 10  # so that starting the loop counts for little
    with closing(SpillqQueue(directory, "calls")) as direct, asyncio.Runner() as runner:
        direct.fill(bodies * (backlog * scale.standing_backlog // len(bodies)))
        wrapped = runner.run(wrap(direct))
        time_steps(
            benchmark,
            (lambda: runner.run(cycle_awaited(wrapped, sent)))
            if awaited
            else lambda: direct.cycle_calls(sent),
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
