"""The batch calls, which do all of their work or none."""

import pytest
from store_tools import KIB, START, bodies, drain, ids, numbered

import spillq


@pytest.mark.parametrize("wrap", [list, tuple, iter])
def test_a_batch_takes_a_range_of_ids(queue, wrap):
    sent = numbered(5)
    given = queue.enqueue_many(wrap(sent))
    assert type(given) is range
    held = queue.fetch_many(5)
    assert (ids(held), bodies(held)) == (list(given), sent)
    queue.requeue_many(wrap(held))
    queue.ack_many(wrap(queue.fetch_many(5)))
    assert (len(queue), queue.stats().acked) == (0, 5)


def test_options_apply_to_every_message(queue):
    queue.enqueue_many([b"a", b"", b"c"], headers={"k": 1}, properties=b"p", priority=3, ttl=9)
    assert [(d.headers, d.properties, d.priority, d.expires_at) for d in queue.fetch_many(9)] == [
        ({"k": 1}, b"p", 3, START + 9)
    ] * 3


def test_empty_batches_do_nothing(store, queue):
    queue.enqueue(b"a")
    before = store.stats().appended_bytes, queue.stats()
    assert len(queue.enqueue_many([])) == 0
    assert queue.fetch_many(0, timeout=None) == []
    queue.ack_many([])
    queue.requeue_many([])
    assert (store.stats().appended_bytes, queue.stats()) == before


def test_one_bad_body_refuses_the_batch(store, queue, reopen):
    with pytest.raises(TypeError, match="encode"):
        queue.enqueue_many([b"a", b"b", "c"])
    assert len(queue) == 0
    assert len(reopen(store).queues["q"]) == 0


def test_a_failing_iterator_stores_nothing(queue):
    with pytest.raises(ZeroDivisionError):
        queue.enqueue_many(bytes(1 // divisor) for divisor in (2, 1, 0))
    assert len(queue) == 0


def test_an_iterator_may_itself_use_the_queue(queue):
    queue.enqueue_many([b"a", b"b"])
    queue.enqueue_many(delivery.body.upper() for delivery in queue.browse())
    queue.ack_many(queue.fetch() for _ in range(2))
    assert drain(queue) == [b"A", b"B"]


@pytest.mark.parametrize("ring", [True, False])
def test_a_batch_may_be_larger_than_a_segment_and_the_budget(open_store, reopen, ring):
    options = {"segment_size": 4 * KIB, "memory_budget": 1, "ring": ring}
    store = open_store(**options)
    sent = numbered(20_000, 20)
    store.declare_queue("q").enqueue_many(sent)
    store = reopen(store, **options)
    queue = store.queues["q"]
    held = queue.fetch_many(10**30)
    assert bodies(held) == sent
    queue.requeue_many(held[::2])
    queue.ack_many(held[::-2])
    assert drain(reopen(store, **options).queues["q"]) == sent[::2]


def test_fetch_many_takes_at_most_what_is_asked_and_waits_only_for_the_first(queue):
    queue.enqueue_many(numbered(5))
    assert len(queue.fetch_many(3)) == 3
    assert len(queue.fetch_many(3, timeout=None)) == 2
    assert queue.fetch_many(3) == []


@pytest.mark.parametrize(
    ("max_bytes", "taken"), [(0, 1), (99, 1), (199, 1), (200, 2), (399, 3), (10**30, 5)]
)
def test_max_bytes_bounds_the_bodies_but_never_starves(queue, max_bytes, taken):
    queue.enqueue_many(numbered(5, 100), properties=bytes(500))
    assert len(queue.fetch_many(9, max_bytes=max_bytes)) == taken
    assert len(queue) == 5 - taken


@pytest.mark.parametrize("how", ["ack_many", "requeue_many"])
@pytest.mark.parametrize(
    "flaw", ["settled", "repeated", "repeated by id", "peeked", "not a delivery"]
)
def test_one_bad_delivery_refuses_the_batch(store, queue, how, flaw):
    queue.enqueue_many(numbered(201))
    *held, settled = queue.fetch_many(200)
    queue.ack(settled)
    bad, error = {
        "settled": (settled, spillq.StaleDeliveryError),
        "repeated": (held[7], spillq.StaleDeliveryError),
        "peeked": (queue.peek(), spillq.StaleDeliveryError),
        "repeated by id": (held[7].id, spillq.StaleDeliveryError),
        "not a delivery": (held[7].body, TypeError),
    }[flaw]
    before = queue.stats(), store.stats().appended_bytes
    with pytest.raises(error):
        getattr(queue, how)([*held, bad])
    assert (queue.stats(), store.stats().appended_bytes) == before
    getattr(queue, how)(held)
    assert queue.stats().unacked == 0


def test_requeue_many_restores_the_order_and_leaves_its_argument_alone(queue):
    sent = numbered(300)
    queue.enqueue_many(sent)
    held = queue.fetch_many(200)[::-1]
    queue.requeue_many(held)
    assert bodies(held) == sent[199::-1]
    assert drain(queue) == sent


@pytest.mark.parametrize("place", [1, 2, 3, 30, 51, 52, 99])
@pytest.mark.parametrize("oddity", ["expired", "delayed", "large", "keyed", "shared", "urgent"])
def test_a_batch_notices_an_odd_message_among_plain_ones(store, clock, oddity, place):
    queue, other = store.declare_queue("jobs", max_priority=1), store.declare_queue("other")
    plain = numbered(100)
    odd = b"odd" * (2000 if oddity == "large" else 1)
    options = {
        "expired": {"ttl": 1},
        "delayed": {"delay": 10},
        "keyed": {"key": "k"},
        "urgent": {"priority": 1},
    }
    queue.enqueue_many(plain[:place])
    if oddity == "shared":
        store.fanout([queue, other], odd)
    else:
        queue.enqueue(odd, **options.get(oddity, {}))
    queue.enqueue_many(plain[place:])
    clock.advance(2)
    expected = [*plain]
    if oddity not in ("expired", "delayed"):
        expected.insert(0 if oddity == "urgent" else place, odd)
    deliveries = queue.fetch_many(1000)
    assert bodies(deliveries) == expected
    queue.requeue(deliveries[place])
    with pytest.raises(spillq.StaleDeliveryError):
        queue.ack_many(deliveries)
    queue.ack_many(deliveries[:place] + deliveries[place + 1 :])
    assert bodies(queue.fetch_many(1000)) == [expected[place]]
    assert queue.stats().unacked == 1
