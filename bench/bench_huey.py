"""SpillqHuey beside SqliteHuey, in WAL mode with its syncs off. Both are kill-safe.

"Storage" is an enqueue, a reserve and an ack of 256 B. "In one thread" is a whole task: it is
enqueued, taken, run and acked, and its result is read. In the other rows a consumer in another
process runs the tasks with two workers, and is timed until it has run the last.
"""

import multiprocessing
import time
from contextlib import closing, contextmanager

from huey import SqliteHuey

from bench.children import SPAWN
from bench.report import compare, select
from bench.scale import in_turns, make_bodies
from bench.timing import time_steps
from spillq.contrib.huey import SpillqHuey

TARGET = 3
WORKS = ("storage", "in one thread", "thread workers", "process workers")
ENGINES = {
    "spillq": lambda directory: SpillqHuey(path=directory / "store"),
    "sqlite": lambda directory: SqliteHuey(filename=directory / "db", fsync=False, timeout=60),
}


def plan(scale):
    for work in WORKS:
        for turn, engine in in_turns(ENGINES, scale.few_rounds):
            yield {"work": work, "turn": turn, "engine": engine}


def add(a, b):
    return a + b


def consume(engine, directory, worker_type, connection):
    huey = ENGINES[engine](directory)
    huey.task()(add)
    huey.pending_count()
    consumer = huey.create_consumer(
        workers=2, worker_type=worker_type, periodic=False, initial_delay=0.001, max_delay=0.001
    )
    consumer.start()
    connection.send("started")
    connection.recv()
    consumer.stop(graceful=True)


@contextmanager
def consumer_elsewhere(engine, directory, worker_type):
    ours, theirs = multiprocessing.Pipe()
    process = SPAWN.Process(target=consume, args=(engine, directory, worker_type, theirs))
    process.start()
    theirs.close()
    ours.recv()
    try:
        yield
    finally:
        ours.send("stop")
        process.join()


def through_storage(huey, task, count):
    storage, bodies = huey.storage, make_bodies(count)

    def step():
        for body in bodies:
            storage.enqueue(body)
        for body in bodies:
            data, receipt = storage.reserve()
            assert data == body
            storage.ack(receipt)

    return step


def in_one_thread(huey, task, count):
    def step():
        for number, result in enumerate([task(number, 1) for number in range(count)]):
            huey.execute(taken := huey.dequeue())
            huey.ack(taken)
            assert result.get() == number + 1

    return step


def through_consumer(huey, task, count):
    def step():
        before = huey.result_count()
        for number in range(count):
            task(number, 1)
        while huey.result_count() < before + count:
            time.sleep(0.002)
        huey.storage.flush_results()

    return step


def bench_rate(benchmark, record, directory, scale, work, turn, engine):
    count = scale.standing_backlog // 50
    huey = ENGINES[engine](directory)
    task = huey.task()(add)
    with closing(huey.storage):
        if work.endswith("workers"):
            with consumer_elsewhere(engine, directory, work.split()[0]):
                time_steps(benchmark, through_consumer(huey, task, count), scale.round_seconds)
        else:
            make = through_storage if work == "storage" else in_one_thread
            time_steps(benchmark, make(huey, task, count), scale.round_seconds)
    record(rate=count / benchmark.stats["mean"])


def summarise(rounds):
    for work in WORKS:
        ours, theirs = (select(rounds, "rate", work=work, engine=each) for each in ENGINES)
        yield from compare(f"huey, {work}, beside SQLite", ours, theirs, TARGET)
