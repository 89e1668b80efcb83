"""LMDB with no locks, no implicit syncs, and appends of ascending keys."""

import struct
import threading
from itertools import islice

import lmdb

to_key = struct.Struct(">Q").pack


class LmdbQueue:
    def __init__(self, directory, pattern):
        self.env = lmdb.open(
            str(directory),
            map_size=1 << 32,
            sync=False,
            metasync=False,
            lock=False,
            meminit=False,
            # Spares each commit its writes, but makes a sync dearer.
            writemap=pattern == "calls",
        )
        self.writing = threading.Lock()
        self.head = self.tail = 0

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

    def cycle_batch(self, bodies):
        self.fill(bodies)
        self.env.sync(True)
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
