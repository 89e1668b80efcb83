"""`spillq.contrib.queue.Queue` beside persist-queue and queuelib.

A step puts 1,000 pickled items of 256 B, and then gets each and says that it is done. The peers
never sync. All but queuelib survive a kill after each call: it writes its position only at close.
"""

import pickle
from contextlib import closing, contextmanager

import persistqueue
import queuelib

from bench.report import compare, select
from bench.scale import in_turns, make_bodies
from bench.timing import time_steps
from spillq.contrib.queue import Queue

TARGET = 10


@contextmanager
def on_spillq(path):
    with Queue(path, serializer=pickle) as queue:
        yield queue.put, queue.get, lambda item: queue.task_done()


@contextmanager
def on_files(path):
    """It syncs only at the end of a chunk."""
    queue = persistqueue.Queue(path, chunksize=1 << 30, tempdir=path)
    yield queue.put, queue.get, lambda item: queue.task_done()


@contextmanager
def on_sqlite(path):
    """Its fastest that is kill-safe, though a kill after `get` loses that item."""
    with closing(persistqueue.SQLiteQueue(path, auto_commit=True)) as queue:
        queue._putter.execute("pragma synchronous=off")
        yield queue.put, queue.get, lambda item: None


@contextmanager
def on_sqlite_with_acks(path):
    with closing(persistqueue.SQLiteAckQueue(path)) as queue:
        queue._putter.execute("pragma synchronous=off")

        def done(item):
            if not queue.ack(item) % 100:  # it keeps what is acked, and slows down, until told
                queue.clear_acked_data(keep_latest=0)

        yield queue.put, queue.get, done


@contextmanager
def on_queuelib(path):
    with closing(queuelib.FifoDiskQueue(path)) as queue:
        yield (
            lambda item: queue.push(pickle.dumps(item)),
            lambda: pickle.loads(queue.pop()),
            lambda item: None,
        )


ENGINES = {
    "spillq": on_spillq,
    "persist-queue's Queue": on_files,
    "persist-queue's SQLiteQueue": on_sqlite,
    "persist-queue's SQLiteAckQueue": on_sqlite_with_acks,
    "queuelib, not kill-safe": on_queuelib,
}


def plan(scale):
    for turn, engine in in_turns(ENGINES, scale.few_rounds):
        yield {"turn": turn, "engine": engine}


def bench_rate(benchmark, record, directory, scale, turn, engine):
    bodies = make_bodies(min(1000, scale.standing_backlog // 40))
    with ENGINES[engine](str(directory / "queue")) as (put, get, done):

        def step():
            for body in bodies:
                put(body)
            for body in bodies:
                item = get()
                assert item == body
                done(item)

        time_steps(benchmark, step, scale.round_seconds)
    record(rate=len(bodies) / benchmark.stats["mean"])


def summarise(rounds):
    ours = select(rounds, "rate", engine="spillq")
    for peer in list(ENGINES)[1:]:
        target = TARGET if peer.startswith("persist") else None
        yield from compare(
            f"Queue, beside {peer}", ours, select(rounds, "rate", engine=peer), target
        )
