"""Many queues that share their bodies, on spillq and on LMDB.

A consumer gets a view of each body, so neither engine copies one for each queue. It checks the
view's length and its first bytes, which differ from body to body.
"""

import spillq
from bench.engines.keys import to_key, to_place
from bench.engines.on_lmdb import open_environment

STAMP = 16


def stamps_of(views):
    return [(len(view), view[:STAMP]) for view in views]


class SpillqFanout:
    def __init__(self, directory, queues):
        self.store = spillq.open(directory)
        self.queues = [self.store.declare_queue(f"queue-{number}") for number in range(queues)]
        self.sync = self.store.sync
        self.close = self.store.close

    def publish(self, bodies):
        for body in bodies:
            self.store.fanout(self.queues, body)

    def drain_by_batch(self, stamps):
        for queue in self.queues:
            deliveries = queue.fetch_many(len(stamps))
            assert stamps_of(delivery.view for delivery in deliveries) == stamps
            queue.ack_many(deliveries)

    def drain_by_call(self, stamps):
        for queue in self.queues:
            fetch, ack = queue.fetch, queue.ack
            for stamp in stamps:
                delivery = fetch()
                view = delivery.view
                assert (len(view), view[:STAMP]) == stamp
                ack(delivery)

    def is_empty(self):
        stats = self.store.stats()
        return stats.ready == stats.unacked == stats.live_bytes == 0


class LmdbFanout:
    """`bodies` and `counts` are keyed by a body's number, and `index` gives that number for a place
    in a queue. The last ack deletes the body. A fetch writes nothing, and reads in place."""

    def __init__(self, directory, queues):
        self.env = open_environment(directory, writemap=True, trees=3)
        self.bodies, self.counts, self.index = map(self.env.open_db, (b"b", b"c", b"i"))
        self.queues = range(queues)
        self.numbers = range(0)
        self.close = self.env.close

    def sync(self):
        self.env.sync(True)

    def publish(self, bodies):
        """In one transaction, since nothing is promised before the sync."""
        self.numbers = range(self.numbers.stop, self.numbers.stop + len(bodies))
        keys, count = list(map(to_key, self.numbers)), to_key(len(self.queues))
        with self.env.begin(write=True) as transaction:
            transaction.cursor(self.bodies).putmulti(zip(keys, bodies, strict=True), append=True)
            transaction.cursor(self.counts).putmulti(((key, count) for key in keys), append=True)
            index = transaction.cursor(self.index)
            for queue in self.queues:
                places = [to_place(queue, number) for number in self.numbers]
                index.putmulti(zip(places, keys, strict=True))

    def drain_by_batch(self, stamps):
        for queue in self.queues:
            first = to_place(queue, self.numbers.start)
            with self.env.begin(buffers=True) as transaction:
                index = transaction.cursor(self.index)
                index.set_key(first)
                entries = zip(stamps, index.iternext(keys=False), strict=False)
                keys = [bytes(key) for _, key in entries]
                assert stamps_of(map(transaction.cursor(self.bodies).get, keys)) == stamps
            with self.env.begin(write=True) as transaction:
                index, counts = transaction.cursor(self.index), transaction.cursor(self.counts)
                index.set_key(first)
                for key in keys:
                    index.delete()
                    if left := int.from_bytes(counts.get(key)) - 1:
                        counts.put(key, to_key(left))
                    else:
                        counts.delete()
                        transaction.delete(key, b"", self.bodies)

    def drain_by_call(self, stamps):
        # Positional arguments, which py-lmdb parses faster: begin(db, parent, write, buffers).
        begin, bodies, counts, index = self.env.begin, self.bodies, self.counts, self.index
        for queue in self.queues:
            for number, stamp in zip(self.numbers, stamps, strict=True):
                place = to_place(queue, number)
                transaction = begin(index, None, False, True)
                key = bytes(transaction.get(place))
                view = transaction.get(key, None, bodies)
                assert (len(view), view[:STAMP]) == stamp
                transaction.abort()

                transaction = begin(counts, None, True)
                transaction.delete(place, b"", index)
                if left := int.from_bytes(transaction.get(key)) - 1:
                    transaction.put(key, to_key(left))
                else:
                    transaction.delete(key)
                    transaction.delete(key, b"", bodies)
                transaction.commit()

    def is_empty(self):
        with self.env.begin() as transaction:
            tables = (self.bodies, self.counts, self.index)
            return not any(transaction.stat(table)["entries"] for table in tables)
