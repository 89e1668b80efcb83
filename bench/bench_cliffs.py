"""Shapes of work that could outgrow a cache or a table, each beside its easy case.

Bodies are 256 B, and the store has its default options. CPU time is that of the whole process, with
the store's threads. Bytes are those that the store reads and writes. Each figure is for one
message, and the two cases take turns.
"""

import itertools
import random
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from statistics import median

import spillq
from bench.children import fill
from bench.report import Line, ratios_by_turn, select, with_spread
from bench.scale import BATCH, MIB, QUICK, in_turns, make_bodies

BODIES = make_bodies()
BODY = BODIES[0]


def declare(store, count, **options):
    return [store.declare_queue(f"queue-{number}", **options) for number in range(count)]


def take_in_turn(queues, count):
    for queue in itertools.islice(itertools.cycle(queues), count):
        queue.ack(queue.fetch())


# Each of these prepares a store, yields the step to be measured, and then checks the store. A step
# returns its number of messages.


@contextmanager
def drain_bursts(store, count, width):
    queues = declare(store, width)
    each = count // 5 // width
    for queue in queues:
        queue.enqueue_many([BODY] * each)
    yield lambda: take_in_turn(queues, each * width) or each * width
    assert store.stats().ready == 0


@contextmanager
def drain_far_apart(store, count, width):
    """Each queue lies in a segment of its own, spread thinly enough that no read is ahead."""
    queues, filler = declare(store, width), store.declare_queue("filler")
    each = max(1, count // BATCH)
    for queue in queues:
        for _ in range(each):
            queue.enqueue(BODY)
            filler.enqueue(bytes(8192))
    yield lambda: take_in_turn(queues, each * width) or each * width
    assert store.stats().ready == each * width


@contextmanager
def enqueue_in_turn(store, count, width, levels=1):
    queues = declare(store, width, max_priority=levels - 1)
    places = list(itertools.product(range(levels), queues))

    def step():
        for priority, queue in itertools.islice(itertools.cycle(places), count):
            queue.enqueue(BODY, priority=priority)
        return count

    yield step
    assert store.stats().ready == count


@contextmanager
def drain_in_turn(store, count, width):
    with enqueue_in_turn(store, count, width) as enqueue:
        enqueue()
    queues = declare(store, width, max_priority=0)
    yield lambda: take_in_turn(queues, count) or count
    assert store.stats().ready == 0


def enqueue_by_level(store, count, width):
    return enqueue_in_turn(store, count, width, levels=1 if width == 1 else 10)


@contextmanager
def fan_out(store, count, width):
    queues = declare(store, width)
    yield lambda: sum(store.fanout(queues, BODY).accepted for _ in range(-(-count // width)))
    assert store.stats().ready >= count


@contextmanager
def drain_levels(store, count, levels):
    queue, chance = store.declare_queue("q", max_priority=levels - 1), random.Random(0)
    for _ in range(count):
        queue.enqueue(BODY, priority=chance.randrange(levels))
    yield lambda: take_in_turn([queue], count) or count
    assert len(queue) == 0


@contextmanager
def replace_keys(store, count, keys):
    queue, chance = store.declare_queue("q"), random.Random(0)
    for number in range(keys):
        queue.enqueue(BODY, coalesce_key=b"%d" % number)
    again = [b"%d" % chance.randrange(keys) for _ in range(count // 5)]
    yield lambda: len([queue.enqueue(BODY, coalesce_key=key) for key in again])
    assert len(queue) == keys


@contextmanager
def feed_waiters(store, count, threads):
    """Each message is answered before the next is sent, so that all the threads are waiting."""
    queue, answers = declare(store, 2)

    def serve():
        while (delivery := queue.fetch(None)).body:
            queue.ack(delivery)
            answers.enqueue(BODY)

    def step():
        for _ in range(count // 50):
            queue.enqueue(BODY)
            answers.ack(answers.fetch(None))
        return count // 50

    workers = [threading.Thread(target=serve) for _ in range(threads)]
    for worker in workers:
        worker.start()
    try:
        yield step
    finally:
        fill(queue, [b""], threads)
        for worker in workers:
            worker.join()


@dataclass(frozen=True)
class Cliff:
    title: str
    work: object
    easy: int
    hard: int
    targets: dict  # the most that each ratio of the hard case to the easy one should be
    scales: bool = False  # a quick run makes the two cases smaller too


CLIFFS = {
    "bursts": Cliff("100 queues drained in turn, beside 50", drain_bursts, 50, 100, {"bytes": 2}),
    "more_bursts": Cliff("1,000 of them, beside 50", drain_bursts, 50, 1000, {"bytes": 2}, True),
    "queues": Cliff(
        "Enqueues to 10,000 queues, beside 1",
        enqueue_in_turn,
        1,
        10_000,
        {"bytes": 2, "cpu": 3},
        True,
    ),
    "more_queues": Cliff(
        "To 100,000 queues", enqueue_in_turn, 1, 100_000, {"bytes": 2, "cpu": 3}, True
    ),
    "drains": Cliff(
        "Draining 10,000 queues in turn, beside 1",
        drain_in_turn,
        1,
        10_000,
        {"bytes": 2, "cpu": 3},
        True,
    ),
    "lanes": Cliff(
        "To 1,000 queues of 10 priorities", enqueue_by_level, 1, 1000, {"bytes": 2, "cpu": 3}, True
    ),
    "fanouts": Cliff("Fanouts to 10,000, beside 1,000", fan_out, 1000, 10_000, {"bytes": 3}, True),
    "levels": Cliff("Draining 256 priorities, beside none", drain_levels, 1, 256, {"cpu": 2}),
    "keys": Cliff(
        "Replacing among a million keys, beside 100,000",
        replace_keys,
        100_000,
        1_000_000,
        {"cpu": 2.5},
        True,
    ),
    "waiters": Cliff("64 waiting threads, beside 1", feed_waiters, 1, 64, {"cpu": 2}),
    "segments": Cliff("Consumers in 16 segments, beside 10", drain_far_apart, 10, 16, {"cpu": 1.3}),
    "limit": Cliff(
        "Room under a disk_limit, 100,000 queues beside 1,000",
        None,
        1000,
        100_000,
        {"disk": 2},
        True,
    ),
}
UNITS = {"bytes": (1, "B"), "cpu": (1e6, "µs of CPU"), "disk": (1, "B of disk_limit")}


def plan(scale):
    for cliff in CLIFFS:
        for turn, case in in_turns(("easy", "hard"), scale.few_rounds):
            yield {"cliff": cliff, "turn": turn, "case": case}


def bench_cliff(benchmark, record, directory, scale, cliff, turn, case):
    benchmark.group = f"cliffs_{cliff}"
    size = getattr(CLIFFS[cliff], case)
    size = max(1, size // 100) if scale is QUICK and CLIFFS[cliff].scales else size
    if cliff == "limit":
        record(**benchmark.pedantic(fill_to_the_limit, (directory, scale, size)))
        return
    with (
        spillq.open(directory) as store,
        CLIFFS[cliff].work(store, scale.largest_batch, size) as step,
    ):
        figures = benchmark.pedantic(measure, (store, step))
    record(**figures)


def measure(store, step):
    store.sync()
    before, start = store.stats(), time.process_time()
    count = step()
    store.sync()
    cpu, after = time.process_time() - start, store.stats()
    moved = after.bytes_read + after.bytes_written - before.bytes_read - before.bytes_written
    return {"cpu": cpu / count, "bytes": moved / count}


def fill_to_the_limit(directory, scale, width):
    limit, placed = (8 if scale is QUICK else 256) * MIB, 0
    with spillq.open(directory, disk_limit=limit) as store, suppress(spillq.DiskFullError):
        queues = declare(store, width)
        while True:
            placed += store.fanout(queues, BODY).accepted
    return {"disk": limit / placed}


def summarise(rounds):
    for name, cliff in CLIFFS.items():
        sides = [{"cliff": name, "case": case} for case in ("hard", "easy")]
        for figure, target in cliff.targets.items():
            if ratios := ratios_by_turn(rounds, figure, *sides):
                factor, unit = UNITS[figure]
                hard, easy = (factor * median(select(rounds, figure, **side)) for side in sides)
                yield Line(
                    cliff.title,
                    f"{hard:,.1f} against {easy:,.1f} {unit}",
                    with_spread(ratios, ",.1f", "x"),
                    f"≤ {target}x",
                    median(ratios) <= target,
                )
