"""Any engine that runs in the lab, through the lab's interface."""

import threading

BUDGET = 64 << 20  # as spillq's by default


class ContenderLoops:
    def __init__(self, spec, directory, pattern):
        from spillq.lab import Setup
        from spillq.lab._run.strategies import load

        sync = "always" if pattern == "producers" else "asked"
        self.queue = load(spec).open(Setup(directory, sync=sync, budget=BUDGET)).engine
        self.close = self.queue.close
        self.calling = threading.Lock()  # The interface promises an engine one call at a time.

    def cycle_calls(self, bodies):
        enqueue, fetch, ack = self.queue.enqueue, self.queue.fetch, self.queue.ack
        for body in bodies:
            enqueue(0, memoryview(body), None, 0)
            deliveries = fetch(0, 1)
            assert deliveries[0].body == body
            ack(0, deliveries)

    def cycle_batch(self, bodies):
        self.fill(bodies)
        self.queue.sync()
        deliveries = self.queue.fetch(0, len(bodies))
        assert [delivery.body for delivery in deliveries] == bodies
        self.queue.ack(0, deliveries)

    def produce(self, bodies):
        for body in bodies:
            with self.calling:
                self.queue.enqueue(0, memoryview(body), None, 0)

    def fill(self, bodies):
        for body in bodies:
            self.queue.enqueue(0, memoryview(body), None, 0)

    def contents(self):
        while deliveries := self.queue.fetch(0, 1000):
            yield from (delivery.body for delivery in deliveries)
