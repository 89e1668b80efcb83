"""A queue that is used a call at a time, and where some messages are never acked."""

import os
import time
from multiprocessing import parent_process

from bench.children import SPAWN
from bench.engines.keys import to_key
from bench.engines.on_lmdb import LmdbLoops
from bench.engines.on_spillq import SpillqQueue

COMMIT_DELAY = 0.005  # as spillq's


class SteadySpillq(SpillqQueue):
    def __init__(self, directory):
        super().__init__(directory, "calls")
        self.enqueue = self.queue.enqueue

    def consume(self, ack):
        delivery = self.queue.fetch()
        if ack:
            self.queue.ack(delivery)
        return delivery.body

    def counters(self):
        stats = self.store.stats()
        assert stats.background_error is None
        return {name: getattr(stats, name) for name in ("commits", "checkpoints", "repacked_bytes")}


class SteadyLmdb(LmdbLoops):
    """If it `syncs`, another process does that for it, so that the GIL has no part in it."""

    def __init__(self, directory, syncs, writemap):
        super().__init__(directory, "calls" if writemap else "batches")
        self.syncer = None
        if syncs:
            started = SPAWN.Event()
            self.syncer = SPAWN.Process(target=keep_syncing, args=(directory / "data.mdb", started))
            self.syncer.start()
            assert started.wait(60)

    def enqueue(self, body):
        transaction = self.env.begin(None, None, True)
        transaction.put(to_key(self.tail), body, True, True, True)
        transaction.commit()
        self.tail += 1

    def consume(self, ack):
        key = to_key(self.head)
        self.head += 1
        transaction = self.env.begin()
        body = transaction.get(key)
        transaction.abort()
        if ack:
            transaction = self.env.begin(None, None, True)
            transaction.delete(key)
            transaction.commit()
        return body

    def counters(self):
        assert self.syncer is None or self.syncer.is_alive()
        return {}

    def close(self):
        if self.syncer:
            self.syncer.terminate()
            self.syncer.join()
        super().close()


def keep_syncing(path, started):
    file = os.open(path, os.O_RDWR)
    started.set()
    while parent_process().is_alive():
        due = time.monotonic() + COMMIT_DELAY
        os.fdatasync(file)
        time.sleep(max(0, due - time.monotonic()))
