"""RocksDB with raw bytes and no compression. Reads start at the head, past the tombstones."""

import itertools

from rocksdict import DBCompressionType, Options, Rdict, WriteBatch, WriteOptions

from bench.engines.keys import to_key


class RocksdictQueue:
    def __init__(self, directory, pattern):
        options = Options(raw_mode=True)
        options.set_compression_type(DBCompressionType.none())
        self.db = Rdict(str(directory), options)
        self.synced = WriteOptions()
        self.synced.sync = True
        if pattern == "producers":
            self.db.set_write_options(self.synced)
        self.head = 0
        self.tails = map(to_key, itertools.count())

    def cycle_calls(self, bodies):
        db, heads = self.db, map(to_key, itertools.count(self.head))
        for body, tail, head in zip(bodies, self.tails, heads, strict=False):
            db[tail] = body
            assert db[head] == body
            del db[head]
        self.head += len(bodies)

    def store_batch(self, bodies):
        self.db.write(self._batch_of(bodies), self.synced)

    def drain_batch(self, bodies):
        first = to_key(self.head)
        assert list(itertools.islice(self.db.values(from_key=first), len(bodies))) == bodies
        self.head += len(bodies)
        self.db.delete_range(first, to_key(self.head))

    def produce(self, bodies):
        db = self.db
        for body, key in zip(bodies, self.tails, strict=False):
            db[key] = body

    def fill(self, bodies):
        self.db.write(self._batch_of(bodies))

    def _batch_of(self, bodies):
        batch = WriteBatch(raw_mode=True)
        put = batch.put
        for body, key in zip(bodies, self.tails, strict=False):
            put(key, body)
        return batch

    def contents(self):
        return self.db.values()

    def close(self):
        self.db.close()
