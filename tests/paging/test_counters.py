"""The counters from which the lab works out misses, memory and the cost of a call."""

import pytest
from store_tools import KIB, MIB, drain

from spillq.paging import Stage, Strategy

BODY = bytes(1000)


class Reloading(Strategy):
    def settle(self, pager):
        pager.move(Stage.ARRIVED, Stage.DISK, 30)
        pager.move(Stage.DISK, Stage.Q4, 20)


def counters(queue):
    stats = queue.stats()
    return stats.misses, stats.kept_in_ram, stats.loaded_bytes, stats.from_ram_bytes


@pytest.mark.parametrize(
    ("paging", "expected"),
    [
        ("v2", (100, 0, 0, 0)),
        ("v1", (0, 100, 0, 100_000)),
        ("lazy", (100, 0, 100_000, 100_000)),
        (Reloading(), (30, 100, 20_000, 90_000)),
    ],
)
def test_a_body_from_the_ring_is_a_miss_even_if_it_was_loaded_ahead(store, paging, expected):
    queue = store.declare_queue("q", paging=paging)
    queue.enqueue_many([BODY] * 50)
    queue.enqueue_many([BODY] * 50)
    queue.page_out()
    drain(queue)
    assert counters(queue) == expected


def test_a_body_that_is_loaded_once_is_missed_once(store):
    queue = store.declare_queue("q", paging="lazy")
    queue.enqueue(BODY)
    for _ in range(3):
        queue.requeue(queue.fetch())
    assert (queue.stats().delivered, queue.stats().misses) == (3, 1)


def test_a_small_ring_stays_small_and_loses_nothing(open_store):
    store = open_store(ring_size=5 * KIB)
    queue, sent = store.declare_queue("q"), [bytes([n % 256]) * (n * 13) for n in range(1000)]
    for body in sent:
        queue.enqueue(body)
    assert store.stats().ring_bytes == 4 * KIB
    assert drain(queue) == sent


def test_a_ring_cannot_be_smaller_than_a_page(open_store):
    with pytest.raises(ValueError, match="ring_size"):
        open_store(ring_size=4095)


def test_reading_in_order_seeks_little_and_reading_backwards_seeks_each_time(open_store):
    store = open_store(ring_size=4 * KIB, segment_size=8 * MIB, memory_budget=MIB, background=False)
    seeks = {}
    for order in ("fifo", "lifo"):
        queue = store.declare_queue(order, order=order)
        for _ in range(60):
            queue.enqueue(bytes(100 * KIB))
        before = store.stats().seeks
        drain(queue)
        seeks[order] = store.stats().seeks - before
    assert seeks["fifo"] < 12
    assert seeks["lifo"] > 55
    stats = store.stats()
    names = ("page_ins", "page_outs", "fsyncs", "bytes_written", "bytes_read", "seeks")
    assert store.traffic() == tuple(getattr(stats, name) for name in names)
