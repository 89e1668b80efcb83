"""spillq with its default options."""

import spillq


class SpillqQueue:
    def __init__(self, directory, pattern):
        self.store = spillq.open(
            directory, sync="always" if pattern == "producers" else "background"
        )
        self.queue = self.store.declare_queue("bench")

    def cycle_calls(self, bodies):
        enqueue, fetch, ack = self.queue.enqueue, self.queue.fetch, self.queue.ack
        for body in bodies:
            enqueue(body)
            delivery = fetch()
            assert delivery.body == body
            ack(delivery)

    def store_batch(self, bodies):
        self.fill(bodies)
        self.store.sync()

    def drain_batch(self, bodies):
        deliveries = self.queue.fetch_many(len(bodies))
        assert [delivery.body for delivery in deliveries] == bodies
        self.queue.ack_many(deliveries)

    def drain_batch_by_view(self, bodies):
        deliveries = self.queue.fetch_many(len(bodies))
        for body, delivery in zip(bodies, deliveries, strict=True):
            # Unlike ==, startswith compares a view with memcmp.
            assert len(view := delivery.view) == len(body)
            assert body.startswith(view)
        self.queue.ack_many(deliveries)

    def produce(self, bodies):
        enqueue = self.queue.enqueue
        for body in bodies:
            enqueue(body)

    def fill(self, bodies):
        self.queue.enqueue_many(bodies)

    def contents(self):
        assert self.queue.stats().unacked == 0
        return (delivery.body for delivery in self.queue.browse())

    def close(self):
        self.store.close()
