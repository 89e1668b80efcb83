"""The lab's queue on LMDB, with no locks, no implicit syncs, and appends of ascending keys.

It is set up as the least that a queue can be: a key is a counter, and a value is the body. The
loops here do what its methods do, written out, since paying for those calls would flatter spillq.
"""

import threading
from itertools import islice

from bench.engines.keys import to_key

MAP_SIZE = 1 << 32


def open_queue(directory, writemap):
    # Imported only here, so that spillq's own rows also run on a commit whose lab lacks it.
    from spillq.lab import Setup
    from spillq.lab._run.on_lmdb import LmdbEngine

    return LmdbEngine(Setup(directory, sync="asked"), writemap, MAP_SIZE)


def open_environment(directory, **options):
    from spillq.lab._run.on_lmdb import open_lmdb

    return open_lmdb(directory, map_size=MAP_SIZE, **options)


class LmdbLoops:
    def __init__(self, directory, pattern):
        self.env = open_queue(directory, writemap=pattern == "calls").env
        self.writing = threading.Lock()
        self.head = self.tail = 1

    def cycle_calls(self, bodies):
        # Positional arguments, which py-lmdb parses faster: begin(db, parent, write), and
        # put(key, value, dupdata, overwrite, append).
        begin, head, tail = self.env.begin, self.head, self.tail
        for body in bodies:
            transaction = begin(None, None, True)
            transaction.put(to_key(tail), body, True, True, True)
            transaction.commit()
            tail += 1

            key = to_key(head)
            transaction = begin()
            assert transaction.get(key) == body
            transaction.abort()

            transaction = begin(None, None, True)
            transaction.delete(key)
            transaction.commit()
            head += 1
        self.head, self.tail = head, tail

    def store_batch(self, bodies):
        self.fill(bodies)
        self.env.sync(True)

    def drain_batch(self, bodies):
        with self.env.begin() as transaction:
            assert list(islice(transaction.cursor().iternext(keys=False), len(bodies))) == bodies
        with self.env.begin(write=True) as transaction:
            cursor = transaction.cursor()
            cursor.first()
            delete = cursor.delete
            for _ in bodies:
                delete()
        self.head += len(bodies)

    def produce(self, bodies):
        begin, sync = self.env.begin, self.env.sync
        for body in bodies:
            with self.writing, begin(write=True) as transaction:
                transaction.put(to_key(self.tail), body, append=True)
                self.tail += 1
            # Outside the lock, so that the kernel can merge the syncs of several threads.
            sync(True)

    def fill(self, bodies):
        keys = map(to_key, range(self.tail, self.tail + len(bodies)))
        with self.env.begin(write=True) as transaction:
            transaction.cursor().putmulti(zip(keys, bodies, strict=True), append=True)
        self.tail += len(bodies)

    def contents(self):
        with self.env.begin() as transaction:
            yield from transaction.cursor().iternext(keys=False)

    def close(self):
        self.env.close()
