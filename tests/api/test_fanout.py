"""Fanout: one payload, on disk and in memory, for any number of queues."""

import ctypes
import gc

import pytest
from store_tools import KIB, MIB, START, body_for, copies_in_log, disk_use, drain

import spillq


def declare(store, count):
    return [store.declare_queue(f"q{number}") for number in range(count)]


def address_of(view):
    """The first field of a Py_buffer. ctypes itself takes addresses of writable memory only."""
    buffer = (ctypes.c_void_p * 16)()
    ctypes.pythonapi.PyObject_GetBuffer(ctypes.py_object(view), buffer, 0)
    address = buffer[0]
    ctypes.pythonapi.PyBuffer_Release(buffer)
    return address


def test_every_queue_gets_the_same_message(store):
    queues = declare(store, 3)
    outcome = store.fanout(iter(queues), b"a", headers={"k": 1}, properties=b"p", priority=2)
    assert outcome == spillq.Outcome(id=outcome.id, accepted=3, rejected=())
    for queue in queues:
        [d] = queue.fetch_many(9)
        assert (d.id, d.body, d.headers, d.properties, d.priority) == (
            (outcome.id, b"a", {"k": 1}, b"p", 2)
        )


def test_a_queue_named_twice_gets_one_message(store, queue):
    assert store.fanout([queue, queue], b"a").accepted == 1
    assert len(queue) == 1


def test_no_queues_store_nothing(store, queue):
    outcome = store.fanout([], b"a")
    assert (outcome.accepted, store.stats().live_bytes) == (0, 0)
    assert queue.enqueue(b"b") > outcome.id > 0


def test_one_bad_queue_refuses_the_fanout(store, queue, open_store, tmp_path):
    deleted = store.declare_queue("deleted")
    store.delete_queue("deleted")
    foreign = open_store(tmp_path / "foreign").declare_queue("q")
    for bad, error in [(deleted, spillq.NotFoundError), (foreign, ValueError), ("q", TypeError)]:
        with pytest.raises(error):
            store.fanout([queue, bad], b"a")
    assert (len(queue), len(foreign), store.stats().live_bytes) == (0, 0, 0)


def test_each_queue_applies_its_own_ttl(store, queue, clock):
    brief = store.declare_queue("brief", message_ttl=1)
    store.fanout([queue, brief], b"a", ttl=5)
    clock.advance(1)
    assert store.sweep() == 1
    assert (brief.fetch(), queue.fetch().expires_at) == (None, START + 5)


def test_a_payload_lives_until_its_last_queue_lets_go(store, reopen):
    acked, purged, cancelled, _deleted, _last = queues = declare(store, 5)
    body = body_for(1, 5000)
    id = store.fanout(queues, body).id
    acked.ack(acked.fetch())
    purged.purge()
    cancelled.cancel(id)
    store.delete_queue("q3")
    store.compact()
    store = reopen(store)
    assert store.stats().live_bytes == len(body)
    assert drain(store.queues["q4"]) == [body]
    assert store.stats().live_bytes == 0


@pytest.mark.parametrize("size", [64, 64 * KIB])
def test_the_log_holds_one_copy(store, path, size):
    body = body_for(1, size)
    store.fanout(declare(store, 20), body)
    store.close()
    assert copies_in_log(path, body) == 1


def test_ten_mebibytes_to_a_hundred_queues_is_one_copy_on_disk_and_in_memory(store, path, reopen):
    body = body_for(1, 10 * MIB)
    queues = declare(store, 100)
    before = disk_use(path)
    store.fanout(queues, body)
    store = reopen(store)
    assert disk_use(path) - before < 2 * len(body)
    views = [queue.fetch().view for queue in store.queues.values()]
    assert len(views) == 100
    assert len({address_of(view) for view in views}) == 1
    assert views[-1].tobytes() == body


def test_views_share_memory_past_the_budget(open_store):
    store = open_store(memory_budget=1)
    queues = declare(store, 3)
    for number in range(5):
        store.fanout(queues, body_for(number, 256 * KIB))
    views = [delivery.view for queue in queues for delivery in queue.fetch_many(5)]
    assert (len(views), len({address_of(view) for view in views})) == (15, 5)


@pytest.mark.parametrize("size", [100, 100 * KIB])
def test_a_view_outlives_ack_compaction_and_close(path, size):
    store = spillq.open(path, segment_size=64 * KIB)
    body = body_for(1, size)
    store.fanout(declare(store, 2), body)
    views = []
    for queue in store.queues.values():
        delivery = queue.fetch()
        views.append(delivery.view[1:])
        queue.ack(delivery)
    queue.enqueue_many([bytes(size)] * 10)
    drain(queue)
    store.compact()
    store.close()
    del store, queue, delivery
    gc.collect()
    assert [view.tobytes() for view in views] == [body[1:]] * 2


def test_releasing_one_view_spares_the_others(queue):
    body = body_for(1, 8 * KIB)
    queue.enqueue(body)
    delivery = queue.fetch()
    with delivery.view as view, pytest.raises(TypeError, match="read-only"):
        view[0] = 0
    assert delivery.view == delivery.body == body
