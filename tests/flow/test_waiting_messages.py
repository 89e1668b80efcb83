"""Delays, leases, the delivery limit and coalescing."""

import statistics

import pytest
from store_tools import KIB, MIB, START, TO_DEAD, bodies, drain, numbered, wait_until

import spillq


@pytest.fixture(params=["v2", "v1", "lazy"])
def queue(store, request):
    store.declare_queue("dead")
    return store.declare_queue("q", paging=request.param, **TO_DEAD)


def test_a_delayed_message_is_counted_apart_and_then_takes_its_place(store, queue, clock):
    queue.enqueue(b"first", delay=5)
    queue.enqueue(b"second")
    assert (len(queue), queue.stats().delayed, bodies(queue.browse())) == (1, 1, [b"second"])
    clock.advance(5)
    assert (store.sweep(), queue.stats().delayed) == (0, 0)
    assert (queue.stats().oldest_age, drain(queue)) == (0, [b"first", b"second"])


@pytest.mark.parametrize("persistent", [True, False])
def test_delays_outlast_a_purge_and_a_reopen(store, queue, clock, reopen, persistent):
    queue.enqueue(b"retried", persistent=persistent)
    queue.requeue(queue.fetch(), delay=20)
    queue.enqueue_many([b"later"] * 2, delay=10, persistent=persistent)
    assert queue.cancel(queue.enqueue(b"cancelled", delay=1))
    queue.enqueue_many([b"purged"] * 5)
    assert (queue.purge(), queue.stats().delayed) == (5, 3)
    queue = reopen(store).queues["q"]
    assert (queue.fetch(), queue.stats().delayed) == (None, 3 * persistent)
    clock.advance(10)
    assert drain(queue) == [b"later"] * 2 * persistent
    clock.advance(10)
    assert [(d.body, d.delivery_count) for d in queue.fetch_many(9)] == [
        (b"retried", 2)
    ] * persistent


def test_one_that_expires_while_delayed_is_never_delivered(store, queue, clock):
    queue.enqueue(b"x", delay=5, ttl=2)
    clock.advance(5)
    assert (queue.fetch(), store.queues["dead"].fetch().deaths[0].reason) == (None, "expired")


def test_a_sweep_reads_only_the_pages_of_what_is_due(open_store, clock):
    store = open_store(memory_budget=256 * KIB, background=False)
    queue = store.declare_queue("q")
    for due in (900, 900, 5, 900):
        queue.enqueue_many([b""] * (10 if due == 5 else 30_000), delay=due)
    store.sweep()
    before = store.stats().pages_read
    clock.advance(5)
    store.sweep()
    assert (len(queue), queue.stats().delayed) == (10, 90_000)
    assert store.stats().pages_read - before < 12
    assert store.stats().cache_bytes <= 256 * KIB


def test_the_timer_ends_delays_and_leases_for_a_waiting_fetch(open_store):
    queue = open_store(clock=None).declare_queue("q")
    queue.enqueue(b"x", delay=0.02)
    assert queue.fetch(timeout=None, lease=0.02).delivery_count == 1
    wait_until(lambda: len(queue) == 1)


@pytest.mark.parametrize("persistent", [True, False])
def test_when_a_lease_runs_out_the_old_delivery_is_stale(queue, clock, persistent):
    queue.enqueue(b"x", persistent=persistent)
    first = queue.fetch(lease=1)
    clock.advance(1)
    with pytest.raises(spillq.StaleDeliveryError, match="lease"):
        queue.ack(first)
    second = queue.fetch()
    for settle in (queue.ack, queue.requeue, queue.reject, lambda d: queue.extend_lease(d, 5)):
        with pytest.raises(spillq.StaleDeliveryError):
            settle(first)
    clock.advance(1000)
    assert second.delivery_count == 2
    queue.ack(second)


def test_a_lease_can_be_extended_shortened_and_lifted(store, queue, clock):
    queue.enqueue_many([b"a", b"b", b"c", b"d"])
    longer, shorter, lifted, _ = queue.fetch_many(4, lease=10)
    queue.extend_lease(longer, 20)
    queue.extend_lease(shorter, 1)
    queue.extend_lease(lifted, None)
    for step, ready in [
        (1, [b"b"]),
        (9, [b"b", b"d"]),
        (10, [b"a", b"b", b"d"]),
        (999, [b"a", b"b", b"d"]),
    ]:
        clock.advance(step)
        assert (store.sweep(), bodies(queue.browse())) == (0, ready)


@pytest.mark.parametrize("way", ["requeue", "delay", "lease", "reopen"])
def test_a_limit_of_two_allows_three_deliveries(store, queue, clock, reopen, way):
    queue.configure(delivery_limit=2)
    queue.enqueue(b"x")
    for count in (1, 2, 3):
        delivery = queue.fetch(lease=1)
        assert delivery.delivery_count == count
        if way == "reopen":
            store = reopen(store)
            queue = store.queues["q"]
        elif way != "lease":
            queue.requeue(delivery, delay=1 if way == "delay" else None)
        clock.advance(1)
    assert (queue.fetch(), queue.stats().exhausted) == (None, 1)
    assert store.queues["dead"].fetch().deaths[0].reason == "delivery_limit"


def test_a_key_replaces_only_the_message_that_has_never_been_delivered(store, queue, reopen):
    queue.enqueue(b"delivered", coalesce_key="k")
    queue.requeue(queue.fetch())
    queue.enqueue(b"old", coalesce_key="k", delay=9)
    queue.enqueue(b"other", coalesce_key="j")
    store.publish("", "q", b"older", coalesce_key=b"k")
    assert (queue.stats().coalesced, queue.stats().delayed) == (1, 0)
    store = reopen(store)
    store.fanout(store.queues.values(), b"new", coalesce_key="k")
    assert drain(store.queues["q"]) == [b"delivered", b"other", b"new"]
    assert drain(store.queues["dead"]) == [b"new"]


def test_a_replacement_fits_a_full_queue(store):
    queue = store.declare_queue("q", max_bytes=3, overflow="reject-publish")
    queue.enqueue(b"old", coalesce_key="k")
    with pytest.raises(spillq.QueueFullError):
        queue.enqueue(b"four", coalesce_key="k")
    assert queue.peek().body == b"old"
    queue.enqueue(b"new", coalesce_key="k")
    assert drain(queue) == [b"new"]


def test_keys_go_with_their_messages(store, queue):
    for body in numbered(20_000, 8):
        queue.enqueue(b"", coalesce_key=body)
    store.compact()
    most = store.stats().index_bytes
    queue.ack_many(queue.fetch_many(10_000))
    queue.purge()
    store.compact()
    assert store.stats().index_bytes < most / 4


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda queue: queue.enqueue(b"", delay=-1), "delay"),
        (lambda queue: queue.enqueue(b"", delay=float("inf")), "delay"),
        (lambda queue: queue.enqueue(b"", timeout="1"), "timeout"),
        (lambda queue: queue.enqueue(b"", coalesce_key=1), "coalesce_key"),
        (lambda queue: queue.enqueue(b"", coalesce_key="k" * 256), "coalesce_key"),
        (lambda queue: queue.fetch(lease=0), "lease"),
        (lambda queue: queue.configure(max_wait=0), "max_wait"),
        (lambda queue: spillq.Backoff(0), "first"),
        (lambda queue: spillq.Backoff(jitter=float("nan")), "jitter"),
        (lambda queue: spillq.Backoff().delay(0), "attempt"),
    ],
)
def test_a_wrong_argument_is_refused_by_name(store, call, named):
    queue = store.declare_queue("q")
    with pytest.raises((TypeError, ValueError), match=named):
        call(queue)
    assert queue.stats().enqueued == 0


def test_backoff_doubles_up_to_its_limit_and_jitter_spreads_it():
    plain = spillq.Backoff(0.5, limit=3, jitter=0)
    assert [plain.delay(n) for n in (1, 2, 3, 4, 10**9)] == [0.5, 1, 2, 3, 3]
    backoff = spillq.Backoff(1, jitter=0.5, seed=START)
    delays = [backoff.delay(4) for _ in range(1000)]
    assert 4 < min(delays) < 4.1 < 7.9 < max(delays) <= 8
    assert statistics.mean(delays) == pytest.approx(6, abs=0.15)
    assert spillq.Backoff(1, jitter=0.5, seed=START).delay(4) == delays[0]


def test_a_large_fetch_takes_all_that_is_due_before_what_is_behind_it(queue, clock):
    due = queue.enqueue_many([b""] * 5000, delay=1)
    queue.enqueue(b"later")
    clock.advance(1)
    assert [delivery.id for delivery in queue.fetch_many(5000)] == list(due)


def test_a_delay_with_no_room_for_its_bodies_requeues_none_of_them(path, clock):
    sent = [bytes(32 * KIB)] * 600
    with spillq.open(path, clock=clock, segment_size=MIB, disk_limit=16 * MIB) as store:
        queue = store.declare_queue("q", paging="v1")
        queue.enqueue_many(sent, persistent=False)
        held = queue.fetch_many(len(sent))
        with pytest.raises(spillq.DiskFullError):
            queue.requeue_many(held, delay=5)
        assert (queue.stats().unacked, queue.stats().delayed) == (len(sent), 0)
        queue.requeue_many(held)
        assert [delivery.body for delivery in queue.fetch_many(len(sent))] == sent
