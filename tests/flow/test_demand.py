"""A consumer that waits with room gets a message before a limit or a deadline can take it."""

import asyncio
import contextlib

import pytest
from loop_tools import on_a_loop
from store_tools import PATIENCE, TO_DEAD, bodies, drain, flip_bit, locate, numbered, wait_until

import spillq
from spillq import aio

OVERFLOWS = ["drop-head", "drop-lowest", "reject-publish", "reject-publish-dlx", "block"]

each_paging = pytest.mark.parametrize("paging", ["v2", "v1", "lazy"])
each_overflow = pytest.mark.parametrize("overflow", OVERFLOWS)


def one_by_one(store, queue, sent, **message):
    for body in sent:
        queue.enqueue(body, timeout=0, **message)


def in_a_batch(store, queue, sent, **message):
    queue.enqueue_many(sent, timeout=0, **message)


def by_publish(store, queue, sent, **message):
    assert all(store.publish("", queue.name, body, **message).accepted for body in sent)


def in_a_transaction(store, queue, sent, **message):
    with store.transaction() as transaction:
        for body in sent:
            transaction.enqueue(queue, body, **message)


each_way = pytest.mark.parametrize("send", [one_by_one, in_a_batch, by_publish, in_a_transaction])


@each_way
@each_paging
@pytest.mark.parametrize("persistent", [True, False])
def test_a_ttl_of_0_is_delivered_as_far_as_there_is_room(store, clock, send, paging, persistent):
    queue, sent = store.declare_queue("q", paging=paging), numbered(20)
    with queue.demand(15):
        send(store, queue, sent, ttl=0, persistent=persistent)
        clock.advance(60)
        store.sweep()
        deliveries = queue.fetch_many(100)
        assert bodies(deliveries) == sent[:15]
        assert {(each.delivery_count, each.redelivered) for each in deliveries} == {(1, False)}
        queue.ack_many(deliveries)
    stats = queue.stats()
    assert (stats.delivered, stats.expired, stats.unacked) == (15, 5, 0)
    assert stats.page_ins <= 20


@each_way
@each_overflow
@pytest.mark.parametrize("limit", [{"max_length": 5}, {"max_bytes": 500}, {"max_length": 0}])
def test_a_burst_that_fits_the_room_and_the_limit_is_all_delivered(store, send, overflow, limit):
    queue = store.declare_queue("q", overflow=overflow, **limit)
    sent = numbered(45 if any(limit.values()) else 40)
    with queue.demand(40):
        send(store, queue, sent[:2])
        send(store, queue, sent[2:])
        assert len(queue) == len(sent) - 40
        assert [queue.fetch().body for _ in sent] == sent


@each_way
@pytest.mark.parametrize("limit", [{"max_length": 5}, {"max_bytes": 500}])
def test_past_both_the_limit_holds(store, send, limit):
    dropping = store.declare_queue("dropping", **limit)
    refusing = store.declare_queue("refusing", overflow="reject-publish", **limit)
    sent = numbered(16)
    with dropping.demand(10), refusing.demand(10):
        send(store, dropping, sent)
        assert drain(dropping) == sent[:10] + sent[11:]
        with pytest.raises((spillq.QueueFullError, AssertionError)):
            send(store, refusing, sent)
        assert drain(refusing) == (sent[:15] if send in (one_by_one, by_publish) else [])


def test_nothing_is_reserved_that_is_not_at_risk(store):
    queue = store.declare_queue("q", max_length=5, message_ttl=60)
    with queue.demand(100):
        queue.enqueue_many(numbered(5))
        assert (len(queue), queue.stats().unacked) == (5, 0)


def test_a_message_that_expired_before_there_was_room_stays_expired(store, queue, clock):
    queue.enqueue(b"too late", ttl=1)
    clock.advance(2)
    with queue.demand(10):
        queue.enqueue(b"in time", ttl=1)
        queue.enqueue(b"expires in its delay", ttl=1, delay=2)
        queue.enqueue(b"expires as its delay ends", ttl=2, delay=2)
        clock.advance(5)
        assert drain(queue) == [b"in time", b"expires as its delay ends"]


def test_an_expired_message_is_not_delivered_again(queue):
    with queue.demand(10):
        queue.enqueue(b"", ttl=0)
        queue.requeue(queue.fetch())
        assert queue.fetch() is None


def test_a_dead_letter_and_a_requeue_reach_a_waiting_consumer(store):
    dead = store.declare_queue("dead", message_ttl=0, max_length=0)
    work = store.declare_queue("work", **TO_DEAD)
    work.enqueue(b"letter")
    with dead.demand(1):
        work.reject(work.fetch())
        assert dead.fetch().body == b"letter"

    work.enqueue(b"again")
    first = work.fetch()
    work.configure(max_length=0)
    with work.demand(1):
        work.requeue(first)
        with pytest.raises(spillq.StaleDeliveryError):
            work.ack(first)
        assert work.fetch().delivery_count == 2


def test_what_is_reserved_goes_back_with_the_last_demand(store):
    queue, sent = store.declare_queue("q", max_length=2), numbered(5)
    with queue.demand(0):
        with queue.demand(10):
            queue.enqueue_many(sent)
        assert (len(queue), queue.stats().unacked) == (2, 3)
    assert (len(queue), queue.stats().unacked) == (2, 0)
    assert drain(queue) == sent[3:]


def test_a_reservation_is_no_delivery_after_a_reopen(store, reopen):
    queue = store.declare_queue("q", max_length=1, overflow="reject-publish", delivery_limit=0)
    with queue.demand(2):
        queue.enqueue_many(numbered(3))
        queue = reopen(store).queues["q"]
    assert [each.delivery_count for each in queue.fetch_many(5)] == [1, 1, 1]


def test_reserved_messages_outlast_a_purge_take_a_lease_and_go_with_their_queue(store, clock):
    queue = store.declare_queue("q", max_length=1)
    with queue.demand(2):
        queue.enqueue_many([b"a", b"b", b"c"])
        assert queue.purge() == 1
        leased = queue.fetch(lease=1)
        clock.advance(2)
        with pytest.raises(spillq.StaleDeliveryError):
            queue.ack(leased)
        assert queue.fetch().body == b"b"
        store.delete_queue("q")


def test_a_damaged_reserved_message_is_set_aside(store, path, reopen):
    sent = numbered(3)
    store.declare_queue("q").enqueue_many(sent)
    store.close()
    flip_bit(*locate(path, sent[0]))
    queue = reopen(store).queues["q"]
    with queue.demand(3):
        queue.configure(max_length=0)
        with pytest.raises(spillq.CorruptionError):
            queue.fetch()
        assert drain(queue) == sent[1:]


def test_room_is_checked(store, queue):
    with pytest.raises(ValueError, match="room"):
        queue.demand(-1)
    with queue.demand() as demand, pytest.raises(TypeError, match="room"):
        demand.room = "1"
    demand.room = 5
    queue.enqueue(b"", ttl=0)
    assert queue.fetch() is None
    store.delete_queue("q")
    with pytest.raises(spillq.NotFoundError):
        queue.demand()


# ---- Those who wait in a fetch. A queue of length 0 takes a message only while one does. ----


@pytest.fixture
def rendezvous(open_store):
    store = open_store(clock=None)
    return store, store.declare_queue("q", max_length=0, overflow="reject-publish")


def is_taken(queue, sent):
    with contextlib.suppress(spillq.QueueFullError):
        return queue.enqueue_many(sent, ttl=0)


def test_a_fetch_has_room_for_its_count_while_it_waits(rendezvous, in_thread):
    _, queue = rendezvous
    result = in_thread(queue.fetch_many, 3, PATIENCE)
    wait_until(lambda: not is_taken(queue, numbered(4)) and is_taken(queue, numbered(3)))
    assert bodies(result()) == numbered(3)
    assert not is_taken(queue, [b""])
    result = in_thread(queue.fetch, PATIENCE)
    wait_until(lambda: is_taken(queue, [b"one"]))
    assert not is_taken(queue, [b"two"])
    assert result().body == b"one"
    assert queue.fetch(0.01) is None
    assert not is_taken(queue, [b""])


def test_a_consumer_has_room_for_its_prefetch_while_it_waits(rendezvous, in_thread):
    store, queue = rendezvous
    with store.consumer([store.declare_queue("other"), queue], prefetch=5) as consumer:
        assert not is_taken(queue, [b""])
        result = in_thread(consumer.fetch, PATIENCE)
        wait_until(lambda: not is_taken(queue, numbered(6)) and is_taken(queue, numbered(5)))
        assert bodies([result(), *iter(consumer.fetch, None)]) == numbered(5)
        assert not is_taken(queue, [b""])


@pytest.mark.parametrize("kind", ["fetch", "fetch_many", "consumer"])
@on_a_loop
async def test_a_task_that_waits_has_room(path, kind):
    async with aio.open(path) as store:
        queue = await store.declare_queue("q", max_length=0, overflow="reject-publish")

        async def take():
            if kind == "fetch":
                return [await queue.fetch(None)]
            if kind == "fetch_many":
                return await queue.fetch_many(3, None)
            async with store.consumer(queue, prefetch=3) as consumer:
                return [await consumer.fetch(None) for _ in range(3)]

        task, sent = asyncio.create_task(take()), numbered(1 if kind == "fetch" else 3)
        while not is_taken(queue.blocking, sent):
            await asyncio.sleep(0.001)
        assert bodies(await task) == sent


@on_a_loop
async def test_a_broker_learns_of_a_reserved_message_by_wait_ready(path):
    async with aio.open(path) as store:
        queue = await store.declare_queue("q", message_ttl=0)
        with await queue.demand() as demand:
            demand.room = 1
            waiting = asyncio.create_task(queue.wait_ready())
            await asyncio.sleep(0.01)
            await queue.enqueue(b"now or never")
            assert (await waiting, await queue.length()) == (True, 0)
            assert (await queue.fetch()).body == b"now or never"
