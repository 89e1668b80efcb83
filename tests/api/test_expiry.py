"""TTLs, sweeps and the clock."""

import math
import time
from datetime import timedelta

import pytest
from store_tools import START, bodies, drain, numbered, wait_until

import spillq


@pytest.mark.parametrize(
    ("queue_ttl", "message_ttl", "lifetime"),
    [(5, None, 5), (None, 5, 5), (5, 2.5, 2.5), (2, 5, 2), (None, timedelta(minutes=1), 60)],
)
def test_a_message_expires_at_the_earlier_deadline(store, clock, queue_ttl, message_ttl, lifetime):
    queue = store.declare_queue("q", message_ttl=queue_ttl)
    queue.enqueue(b"a", ttl=message_ttl)
    clock.advance(lifetime - 1e-6)
    assert store.sweep() == 0
    assert queue.peek().expires_at == START + lifetime
    clock.advance(1e-6)
    assert store.sweep() == 1
    assert len(queue) == 0


@pytest.mark.parametrize("ttl", [math.inf, 10**400, timedelta.max], ids=["inf", "int", "timedelta"])
def test_an_endless_ttl_is_no_ttl(queue, ttl):
    queue.enqueue(b"a", ttl=ttl)
    assert queue.fetch().expires_at is None


@pytest.mark.parametrize("expiry", ["anywhere", "head"])
def test_an_expired_message_is_never_shown_even_unswept(store, clock, expiry):
    queue = store.declare_queue("q", expiry=expiry)
    queue.enqueue(b"at once", ttl=0)
    for body in (b"a", b"b"):
        queue.enqueue_many([b"due"] * 3000, ttl=1)
        queue.enqueue(body)
    clock.advance(1)
    assert queue.peek().body == b"a"
    assert bodies(queue.browse()) == [b"a", b"b"]
    assert bodies(queue.fetch_many(2)) == [b"a", b"b"]
    assert (len(queue), queue.stats().expired) == (0, 6001)


def test_a_short_ttl_behind_a_long_one_is_swept(store, queue, clock):
    queue.enqueue(b"A", ttl=600)
    queue.enqueue(b"B", ttl=1)
    clock.advance(2)
    assert store.sweep() == 1
    assert (len(queue), drain(queue)) == (1, [b"A"])


@pytest.mark.parametrize("leave", ["fetch", "cancel", "expire"])
def test_head_expiry_waits_until_the_message_is_first(store, clock, leave):
    queue = store.declare_queue("q", expiry="head")
    head = queue.enqueue(b"head", ttl=600)
    queue.enqueue_many([b"due", b"due"], ttl=1)
    queue.enqueue(b"stays")
    queue.enqueue(b"shielded", ttl=1)
    clock.advance(2)
    assert (store.sweep(), queue.sweep(), len(queue)) == (0, 0, 5)
    {
        "fetch": queue.fetch,
        "cancel": lambda: queue.cancel(head),
        "expire": lambda: clock.advance(600),
    }[leave]()
    assert store.sweep() == (3 if leave == "expire" else 2)
    assert len(queue) == 2


def test_an_unacked_message_expires_only_once_requeued(store, queue, clock):
    queue.enqueue_many([b"acked", b"requeued"], ttl=10)
    clock.advance(5)
    queue.requeue(queue.fetch())
    acked, requeued = queue.fetch_many(2)
    assert acked.expires_at == START + 10
    clock.advance(5)
    assert store.sweep() == 0
    queue.ack(acked)
    queue.requeue(requeued)
    assert store.sweep() == 1


def test_a_sweep_keeps_to_its_limit_and_its_queue(store, clock):
    a, b = (store.declare_queue(name, message_ttl=1) for name in "ab")
    for queue in (a, b):
        queue.enqueue_many(numbered(10))
    clock.advance(1)
    assert (store.sweep(0), a.sweep(limit=3), len(a), len(b)) == (0, 3, 7, 10)
    assert (store.sweep(limit=12), len(a) + len(b)) == (12, 5)
    assert store.sweep() == 5


def test_deadlines_outlive_a_reopen_and_so_does_expiry(store, queue, clock, reopen):
    for body in (b"held", b"ready"):
        queue.enqueue(body, ttl=5)
    queue.enqueue(b"later", ttl=50)
    queue.fetch()
    clock.advance(5)
    store = reopen(store)
    assert store.sweep() == 2
    store = reopen(store, clock=spillq.ManualClock(start=START))
    assert drain(store.queues["q"]) == [b"later"]


def test_a_sweep_reads_little_of_a_backlog_that_is_only_on_disk(store, queue, clock, reopen):
    due = 20
    for _ in range(due):
        queue.enqueue_many([b"stays"] * 5000, ttl=600)
        queue.enqueue(b"due", ttl=1)
        queue.enqueue_many([b"stays"] * 5000)
    store = reopen(store)
    assert store.sweep() == 0
    assert store.stats().pages_read < 20
    clock.advance(1)
    assert store.sweep() == due
    swept = store.stats().pages_read
    assert swept < 20 + 4 * due
    assert drain(store.queues["q"]) == [b"stays"] * 10_000 * due
    assert store.stats().pages_read > 30 * swept


def test_the_real_clock_sweeps_unasked(open_store):
    queue = open_store(clock=None).declare_queue("q")
    before = time.time()
    queue.enqueue(b"stays", ttl=3600)
    assert before - 0.01 <= queue.peek().enqueued_at <= time.time() + 0.01
    for _ in range(2):
        queue.enqueue(b"due", ttl=0.02)
        wait_until(lambda: len(queue) == 1)
    assert queue.stats().expired == 2


def test_the_real_clock_sweeps_what_fell_due_while_closed(store, queue, reopen):
    queue.enqueue(b"stays")
    queue.enqueue(b"due", ttl=1)
    queue = reopen(store, clock=None).queues["q"]
    wait_until(lambda: len(queue) == 1)
    assert drain(queue) == [b"stays"]


def test_a_manual_clock_runs_no_timer(store, queue, clock):
    queue.enqueue(b"due", ttl=0.001)
    clock.advance(timedelta(days=1))
    time.sleep(0.1)
    store.compact()
    assert (clock.now(), len(queue)) == (START + 86_400, 1)
