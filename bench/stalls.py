"""The heavy work of `bench_stalls`, and the small queue's cycles that are timed beside it.

Each piece of work opens a store, prepares it, and yields the store and the step to be measured.
Afterwards it checks what the step did. A step runs as little Python as it can: its arguments are
built before, and its results are kept until after.
"""

import time
from contextlib import contextmanager
from functools import partial

import spillq
from bench.children import fill
from bench.disk import bytes_read_from_devices, evict_from_page_cache
from bench.scale import BATCH, KIB, MIB, QUICK, make_bodies

RETRY_DELAY = 0.01
PATIENCE = 300  # seconds
(SMALL_BODY,) = make_bodies(1)


def plain_cycle(store):
    """Returns a function that takes one message through, and returns the seconds that it waited."""
    queue = store.declare_queue("small")

    def cycle():
        start = time.perf_counter()
        queue.enqueue(SMALL_BODY)
        delivery = queue.fetch()
        queue.ack(delivery)
        waited = time.perf_counter() - start
        assert delivery.body == SMALL_BODY
        return waited

    return cycle


def retry_cycle(store):
    """The same for a message that comes by way of a dead letter. Its delay is not a wait."""
    waiting, due = declare_with_dead_letters(store, "retry")

    def cycle():
        start = time.perf_counter()
        waiting.enqueue(SMALL_BODY, ttl=RETRY_DELAY)
        delivery = due.fetch(PATIENCE)
        due.ack(delivery)
        waited = time.perf_counter() - start - RETRY_DELAY
        assert delivery.body == SMALL_BODY
        return waited

    return cycle


def declare_with_dead_letters(store, name):
    target = store.declare_queue(f"{name}-dead")
    source = store.declare_queue(name, dead_letter_exchange="", dead_letter_routing_key=target.name)
    return source, target


@contextmanager
def fetch_from_disk(directory, bodies, cold):
    """The store is reopened, so that it has none of the bodies in its own memory."""
    with spillq.open(directory) as store:
        store.declare_queue("heavy").enqueue_many(bodies)
    with spillq.open(directory) as store:
        queue, fetched = store.queues["heavy"], []
        if cold:
            evict_from_page_cache(directory)
        yield store, lambda: fetched.extend(queue.fetch_many(len(bodies)))
        assert [delivery.body for delivery in fetched] == bodies


@contextmanager
def read_cold(directory, scale):
    bodies = make_bodies(scale.bytes_paged // (16 * KIB), 16 * KIB)
    with fetch_from_disk(directory, bodies, cold=True) as prepared:
        before = bytes_read_from_devices()
        yield prepared
        read = bytes_read_from_devices() - before
    assert scale is QUICK or read > scale.bytes_paged / 2, "the data was not cold: is this a disk?"


def fetch_large(directory, scale):
    return fetch_from_disk(directory, make_bodies(1, scale.largest_body), cold=False)


@contextmanager
def enqueue_large(directory, scale):
    (body,) = make_bodies(1, scale.largest_body)
    with spillq.open(directory) as store:
        queue = store.declare_queue("heavy")
        yield store, partial(queue.enqueue, body)
        assert queue.fetch().body == body


@contextmanager
def enqueue_many(directory, scale):
    bodies = make_bodies() * (scale.largest_batch // BATCH)
    with spillq.open(directory) as store:
        queue = store.declare_queue("heavy")
        yield store, partial(queue.enqueue_many, bodies)
        assert len(queue) == len(bodies)


@contextmanager
def fan_out(directory, scale):
    with spillq.open(directory) as store:
        queues = [store.declare_queue(f"queue-{number}") for number in range(scale.widest_fanout)]
        yield store, partial(store.fanout, queues, SMALL_BODY)
        assert set(map(len, queues)) == {1}


@contextmanager
def settle_many(directory, scale, requeue):
    with spillq.open(directory) as store:
        queue = store.declare_queue("heavy")
        fill(queue, make_bodies(size=16), scale.largest_batch)
        deliveries = queue.fetch_many(scale.largest_batch)
        yield store, partial(queue.requeue_many if requeue else queue.ack_many, deliveries)
        assert (len(queue), queue.stats().unacked) == (scale.largest_batch if requeue else 0, 0)


@contextmanager
def page_out(directory, scale):
    """The bodies are transient and too large to embed, so each is written as it leaves memory."""
    bodies = make_bodies(scale.bytes_paged // (4 * KIB), 4 * KIB)
    with spillq.open(directory, memory_budget=1024 * MIB) as store:
        queue = store.declare_queue("heavy", paging="v1")
        queue.set_ram_target(None)
        queue.enqueue_many(bodies, persistent=False)
        assert queue.stats().page_outs == 0

        def step():
            queue.set_ram_target(0)
            queue.page_out()

        yield store, step
        assert queue.stats().page_outs == len(bodies)


@contextmanager
def expire_many(directory, scale):
    """The messages share one deadline, which leaves time to enqueue and sync them first."""
    count = scale.largest_batch
    with spillq.open(directory) as store:
        source, target = declare_with_dead_letters(store, "heavy")
        source.enqueue_many(make_bodies(size=16) * (count // BATCH), ttl=scale.expiry_seconds)

        def step():
            assert source.stats().expired == 0, "they expired before the measurement began"
            deadline = time.monotonic() + PATIENCE
            while len(target) < count and time.monotonic() < deadline:
                time.sleep(0.05)

        yield store, step
        assert len(target) == count
