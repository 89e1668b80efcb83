"""`spillq serve` beside RabbitMQ: persistent messages of 256 bytes, with confirms."""

import contextlib
import time
from statistics import median

import pytest

from bench.amqp.brokers import RABBITMQ, rabbitmq_server, spillq_serve
from bench.amqp.load import Load, Work, build_pump
from bench.report import Line, compare, in_thousands, select
from bench.scale import MIB, QUICK, in_turns

WORKS = {
    "1 queue": Work(queues=1, window=1000, prefetch=1000),
    "4 queues": Work(queues=4, window=1000, prefetch=1000),
    "100 queues": Work(queues=100, window=1000, prefetch=1000),
    "Celery's headers": Work(queues=1, window=1000, prefetch=1000, has_headers=True),
    "topic keys": Work(queues=1, window=1000, prefetch=1000, has_topics=True),
    "an ack each": Work(queues=1, window=1000, prefetch=1000, acks_each=True),
    "no consumer": Work(queues=1, window=1000),
    "one at a time": Work(queues=1, window=1, prefetch=1),
}
ARGUMENTS = {
    "spillq": {},
    "classic": {"x-queue-version": 2},
    "quorum": {"x-queue-type": "quorum"},
}
# The least that each should reach, as a share of the rate of "1 queue".
SHARES = {"100 queues": 0.7, "Celery's headers": 0.7, "topic keys": 0.7}
TIMES = {("1 queue", "classic"): 15}
WARM_UP = 0.25  # of the measured time


def plan(scale):
    brokers = list(ARGUMENTS) if RABBITMQ.exists() and scale is not QUICK else ["spillq"]
    for work in WORKS:
        for turn, engine in in_turns(brokers, scale.few_rounds):
            yield {"work": work, "turn": turn, "engine": engine}


@pytest.fixture(scope="module")
def pump(module_directory):
    return build_pump(module_directory)


def bench_amqp(benchmark, record, scale, directory, pump, work, turn, engine):
    """Each round has a new broker, so that its memory is that of this work alone."""
    with contextlib.ExitStack() as stack:
        start = spillq_serve if engine == "spillq" else rabbitmq_server
        server = stack.enter_context(start(directory))
        load = stack.enter_context(Load(pump, server.port, WORKS[work], ARGUMENTS[engine]))
        load.run(scale.broker_seconds * WARM_UP)
        own_cpu, began = time.process_time(), time.perf_counter()
        count = benchmark.pedantic(load.run, (scale.broker_seconds,))
        seconds = time.perf_counter() - began
        own_share, memory = (time.process_time() - own_cpu) / seconds, server.memory()
        load.check_and_delete()
    record(rate=count / seconds, memory=memory, generator=own_share)


def summarise(rounds):
    for work in WORKS:
        rates, memory = (
            {broker: select(rounds, figure, work=work, engine=broker) for broker in ARGUMENTS}
            for figure in ("rate", "memory")
        )
        if not rates["spillq"]:
            continue
        if work in SHARES:
            plain = select(rounds, "rate", work="1 queue", engine="spillq")
            yield from compare(
                f"AMQP, {work}, against 1 queue", rates["spillq"], plain, SHARES[work]
            )
        if not rates["classic"]:
            rate = in_thousands(rates["spillq"])
            yield Line(f"AMQP, {work}", f"{rate} in {median(memory['spillq']) / MIB:.0f} MiB")
            continue
        for peer in ("classic", "quorum"):
            target = TIMES.get((work, peer), 1)
            yield from compare(
                f"AMQP, {work}, against {peer}", rates["spillq"], rates[peer], target
            )
        ours, *theirs = (median(each) / MIB for each in memory.values() if each)
        yield Line(
            f"AMQP, {work}, memory",
            f"{ours:.0f} MiB against {' and '.join(f'{each:.0f}' for each in theirs)} MiB",
            f"{ours / min(theirs):.2f}x",
            "≤ 0.5x",
            ours <= min(theirs) / 2,
        )
    busiest = max(select(rounds, "generator"))
    yield Line("AMQP, the load generator", f"at most {busiest:.0%} of a core")
