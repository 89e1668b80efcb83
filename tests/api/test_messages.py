"""One message at a time: enqueue, fetch and settle."""

import array
import mmap

import pytest
from store_tools import KIB, MIB, START, bodies, body_for, drain, ids, numbered

import spillq

SETTLEMENTS = ["ack", "requeue", "reject"]


@pytest.mark.parametrize("ring", [True, False])
@pytest.mark.parametrize("sync", ["background", "always"])
def test_messages_leave_in_order_and_outlive_a_reopen(open_store, reopen, sync, ring):
    store = open_store(sync=sync, ring=ring)
    queue = store.declare_queue("q")
    sent = numbered(20)
    given = [queue.enqueue(body) for body in sent]
    assert given == sorted(set(given))
    assert given[0] > 0
    for id, body in zip(given[:5], sent, strict=False):
        delivery = queue.fetch()
        assert (delivery.id, delivery.body) == (id, body)
        queue.ack(delivery)
    queue = reopen(store, sync=sync, ring=not ring).queues["q"]
    assert ids(queue.browse()) == given[5:]
    assert drain(queue) == sent[5:]
    assert queue.fetch() is None


def test_a_plain_delivery(queue, clock):
    id = queue.enqueue(b"body")
    clock.advance(5)
    delivery = queue.fetch()
    expected = {
        "id": id,
        "body": b"body",
        "view": b"body",
        "headers": None,
        "properties": None,
        "priority": 0,
        "enqueued_at": START,
        "expires_at": None,
        "delivery_count": 1,
        "redelivered": False,
        "exchange": "",
        "routing_key": "q",
        "deaths": (),
    }
    assert {name: getattr(delivery, name) for name in expected} == expected
    for name in expected:
        with pytest.raises(AttributeError):
            setattr(delivery, name, None)


@pytest.mark.parametrize("size", [0, 1, 4095, 4096, 64 * KIB, MIB + 1, 9 * MIB])
def test_a_body_comes_back_as_bytes_and_as_a_read_only_view(open_store, reopen, size):
    store = open_store(segment_size=None)
    queue = store.declare_queue("q")
    body = body_for(size, size)
    queue.enqueue(body, headers={"after": "the body"})
    for delivery in (queue.fetch(), reopen(store).queues["q"].fetch()):
        assert type(delivery.body) is bytes
        assert delivery.body == body
        assert type(delivery.view) is memoryview
        assert delivery.view.readonly
        assert delivery.view.tobytes() == body


@pytest.mark.parametrize(
    "body",
    [
        bytearray(b"abc"),
        memoryview(b"abcdef")[2:5],
        memoryview(bytes(range(24))).cast("I", (2, 3)),
        array.array("d", [1.5, 2.5]),
    ],
    ids=["bytearray", "slice", "two dimensions", "array"],
)
def test_a_body_is_any_contiguous_buffer(queue, body):
    queue.enqueue(body)
    queue.enqueue_many([body])
    assert drain(queue) == [bytes(body)] * 2


def test_a_buffer_is_copied_and_let_go(queue):
    with mmap.mmap(-1, 8 * KIB) as body:
        queue.enqueue(body)
        body[:3] = b"new"
    assert queue.fetch().body == bytes(8 * KIB)


def test_ids_grow_across_queues_and_reopens(store, reopen):
    given = []
    for _ in range(3):
        given += [store.declare_queue(name).enqueue(b"") for name in "aba"]
        given.append(store.queues["a"].enqueue(b"", persistent=False))
        store = reopen(store)
    assert given == sorted(set(given))


def test_a_priority_is_kept_but_does_not_reorder_a_plain_queue(store, queue, reopen):
    for priority in (0, 255, 7):
        queue.enqueue(b"", priority=priority)
    assert [d.priority for d in reopen(store).queues["q"].fetch_many(3)] == [0, 255, 7]


@pytest.mark.parametrize("how", ["ack", "reject"])
def test_messages_are_removed_for_good_in_any_order(store, queue, reopen, how):
    sent = numbered(6)
    queue.enqueue_many(sent)
    held = queue.fetch_many(6)
    for index in (4, 0, 5, 2):
        getattr(queue, how)(held[index])
    assert drain(reopen(store).queues["q"]) == [sent[1], sent[3]]


def test_a_requeued_message_gets_its_position_back(queue):
    queue.enqueue_many([b"a", b"b", b"c", b"d", b"e"])
    a, b, c, d = queue.fetch_many(4)
    queue.requeue(d)
    queue.requeue(a)
    queue.ack(b)
    queue.requeue(c)
    again = queue.fetch_many(9)
    assert bodies(again) == [b"a", b"c", b"d", b"e"]
    assert [(d.delivery_count, d.redelivered) for d in again] == [(2, True)] * 3 + [(1, False)]


def test_unacked_messages_are_ready_again_after_a_reopen(store, queue, reopen):
    queue.enqueue_many([b"held", b"ready"])
    queue.fetch()
    queue = reopen(store).queues["q"]
    assert (len(queue), queue.stats().unacked) == (2, 0)
    assert [(d.body, d.delivery_count, d.redelivered) for d in queue.fetch_many(2)] == [
        (b"held", 2, True),
        (b"ready", 1, False),
    ]


@pytest.mark.parametrize("second", SETTLEMENTS)
@pytest.mark.parametrize("first", SETTLEMENTS)
def test_settling_twice_changes_nothing(queue, first, second):
    queue.enqueue_many([b"a", b"b"])
    delivery = queue.fetch()
    getattr(queue, first)(delivery)
    before = queue.stats()
    with pytest.raises(spillq.StaleDeliveryError, match=str(delivery.id)):
        getattr(queue, second)(delivery)
    assert queue.stats() == before


@pytest.mark.parametrize("how", SETTLEMENTS)
def test_an_earlier_delivery_cannot_settle_a_later_one(queue, how):
    queue.enqueue(b"a")
    earlier = queue.fetch()
    queue.requeue(earlier)
    later = queue.fetch()
    with pytest.raises(spillq.StaleDeliveryError):
        getattr(queue, how)(earlier)
    assert queue.stats().unacked == 1
    queue.ack(later)


@pytest.mark.parametrize("how", SETTLEMENTS)
def test_a_delivery_goes_stale_with_its_queue(store, queue, how):
    queue.enqueue(b"a")
    delivery = queue.fetch()
    store.delete_queue("q")
    for handle in (queue, store.declare_queue("q")):
        with pytest.raises(spillq.StaleDeliveryError):
            getattr(handle, how)(delivery)


def test_a_delivery_goes_stale_at_a_reopen(store, queue, reopen):
    queue.enqueue(b"a")
    earlier = queue.fetch()
    queue = reopen(store).queues["q"]
    queue.fetch()
    with pytest.raises(spillq.StaleDeliveryError):
        queue.ack(earlier)
    assert queue.stats().unacked == 1


def test_a_delivery_cannot_settle_its_twin_in_another_queue(store, queue):
    other = store.declare_queue("other")
    store.fanout([queue, other], b"a")
    delivery, _twin = queue.fetch(), other.fetch()
    with pytest.raises(ValueError, match="came from queue 'q'"):
        other.ack(delivery)
    assert store.stats().unacked == 2


def test_transient_messages_keep_their_place_until_a_reopen(store, queue, reopen):
    sent = numbered(300)
    for number, body in enumerate(sent):
        queue.enqueue(body, persistent=number % 3 == 0)
    assert bodies(queue.browse()) == sent
    queue.fetch_many(100)
    queue = reopen(store).queues["q"]
    assert (len(queue), queue.stats().ready_bytes) == (100, 100 * 100)
    assert drain(queue) == sent[::3]


def test_a_transient_queue_is_gone_after_a_reopen(store, queue, reopen):
    scratch = store.declare_queue("scratch", durable=False)
    store.fanout([queue, scratch], b"both")
    scratch.enqueue(b"one")
    assert bodies(scratch.browse()) == [b"both", b"one"]
    store = reopen(store)
    assert list(store.queues) == ["q"]
    assert len(store.declare_queue("scratch")) == 0
    assert drain(store.queues["q"]) == [b"both"]


@pytest.mark.parametrize("size", [10, 64 * KIB])
def test_a_delivery_without_its_payload_can_still_be_settled(queue, size):
    queue.enqueue(bytes(size), headers={"a": 1}, properties=b"mine")
    delivery = queue.fetch()
    view = delivery.view
    delivery.drop_payload()
    assert (delivery.body, bytes(delivery.view)) == (b"", b"")
    assert (delivery.headers, delivery.properties) == (None, None)
    assert view == bytes(size)
    queue.requeue(delivery)
    again = queue.fetch()
    assert (again.body, again.headers, again.properties) == (bytes(size), {"a": 1}, b"mine")
    again.drop_payload()
    queue.ack(again)
    assert queue.stats().acked == 1


def test_a_transaction_refuses_an_ack_on_the_wrong_queue(store, queue):
    queue.enqueue(b"")
    delivery = queue.fetch()
    with store.transaction() as transaction:
        with pytest.raises(ValueError, match="settle it there"):
            transaction.ack(delivery, store.declare_queue("other"))
        transaction.ack(delivery, queue)
    assert queue.stats().unacked == 0
