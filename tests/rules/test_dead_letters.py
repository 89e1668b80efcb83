import gc
import threading
import time

import pytest
from store_tools import (
    KIB,
    MIB,
    START,
    body_for,
    copies_in_log,
    drain,
    flip_bit,
    locate,
    numbered,
    wait_until,
)

import spillq


def test_a_death_records_where_why_and_when(store, dead, clock):
    store.declare_exchange("in", "direct")
    queue = store.declare_queue(
        "q", dead_letter_exchange="dlx", dead_letter_routing_key="late", message_ttl=5
    )
    store.bind("in", "q", "key")
    sent = store.publish("in", "key", b"x", ttl=9, priority=7, headers={"a": 1}, properties=b"p")
    queue.requeue(queue.fetch())
    clock.advance(6)
    assert store.sweep() == 1
    letter = dead.fetch()
    [death] = letter.deaths
    assert (death.queue, death.reason, death.count) == ("q", "expired", 1)
    assert (death.exchange, death.routing_key, death.time, death.original_ttl) == (
        "in",
        "key",
        START + 6,
        9,
    )
    assert (letter.exchange, letter.routing_key, letter.expires_at) == ("dlx", "late", None)
    assert (letter.priority, letter.headers, letter.properties) == (7, {"a": 1}, b"p")
    assert (letter.delivery_count, letter.enqueued_at) == (1, START + 6)
    assert letter.id > sent.id
    with pytest.raises(AttributeError):
        death.count = 2


def test_a_letter_that_expired_long_ago_stays_in_the_dead_letter_queue(store, dead, clock):
    store.declare_queue("q", dead_letter_exchange="dlx").enqueue(b"x", ttl=1)
    clock.advance(100)
    assert (store.sweep(), store.sweep(), drain(dead)) == (1, 0, [b"x"])


def test_only_the_first_death_has_the_original_ttl(store, dead):
    first = store.declare_queue("first", dead_letter_exchange="", dead_letter_routing_key="second")
    second = store.declare_queue("second", dead_letter_exchange="dlx")
    first.enqueue(b"x", ttl=60)
    first.reject(first.fetch())
    second.reject(second.fetch())
    assert [death.original_ttl for death in dead.fetch().deaths] == [None, 60]


def test_the_body_is_moved_by_reference_and_stays_shared(open_store, path, paging):
    store, body = open_store(), body_for(1, 100 * KIB)
    store.declare_exchange("dlx", "fanout")
    queue = store.declare_queue("q", dead_letter_exchange="dlx", paging=paging)
    for name in "abc":
        store.declare_queue(name, paging=paging)
        store.bind("dlx", name)
    queue.enqueue(body)
    written = store.stats().appended_bytes
    queue.reject(queue.fetch())
    assert store.stats().appended_bytes - written < 300
    for _ in range(3):  # so that its segment is repacked
        queue.enqueue_many([bytes(KIB)] * 300)
        queue.enqueue(b"pin")
        queue.ack_many(queue.fetch_many(1000)[:-1])
    store.compact()
    store.close()
    assert copies_in_log(path, body) == 1
    store = open_store()
    for name in "abc":
        assert store.queues[name].peek().deaths[0].reason == "rejected"
        assert drain(store.queues[name]) == [body]
    drain(store.queues["q"])
    assert store.stats().live_bytes == 0


@pytest.mark.parametrize("durable", [True, False])
@pytest.mark.parametrize("persistent", [True, False])
def test_a_letter_lasts_if_it_was_published_persistent(
    store, dead, reopen, paging, durable, persistent
):
    queue = store.declare_queue("q", dead_letter_exchange="dlx", durable=durable, paging=paging)
    queue.enqueue(b"x", persistent=persistent, headers={"a": 1})
    queue.reject(queue.fetch())
    assert (dead.peek().body, dead.peek().headers) == (b"x", {"a": 1})
    assert drain(reopen(store).queues["dead"]) == [b"x"] * persistent


def test_a_letter_with_nowhere_to_go_is_counted_and_logged(store, caplog):
    queue = store.declare_queue("q", dead_letter_exchange="dlx", max_length=0)
    queue.enqueue(b"")
    store.declare_exchange("dlx", "direct")
    queue.enqueue(b"")
    store.bind("dlx", "q", "q")
    queue.enqueue(b"")
    store.unbind("dlx", "q", "q")
    store.declare_queue("full", max_length=0, overflow="reject-publish")
    store.bind("dlx", "full", "q")
    queue.enqueue(b"")
    for cause, message in zip(
        ("no exchange 'dlx'", "no route for 'q'", "cycle", "'full' is full"),
        caplog.messages,
        strict=True,
    ):
        assert cause in message
    queue.enqueue_many([b""] * 500)
    assert (queue.stats().dead_letters_lost, len(caplog.messages)) == (504, 10)
    assert store.stats().live_bytes == 0


def test_a_fetch_routes_the_expired_messages_that_it_meets(store, dead, clock):
    queue = store.declare_queue("q", dead_letter_exchange="dlx", expiry="head")
    queue.enqueue(b"old", ttl=1)
    queue.enqueue(b"new")
    clock.advance(2)
    assert (queue.fetch().body, drain(dead), queue.stats().dead_lettered) == (b"new", [b"old"], 1)


def test_one_sweep_follows_a_chain_of_expiries(store, dead):
    store.declare_queue("b", message_ttl=0, dead_letter_exchange="dlx")
    store.declare_queue(
        "a", message_ttl=0, dead_letter_exchange="", dead_letter_routing_key="b"
    ).enqueue(b"x")
    assert (store.sweep(), len(dead)) == (2, 1)


def test_a_damaged_letter_goes_on_and_is_reported(open_store, path, clock, caplog):
    store, body = open_store(), body_for(7)
    store.declare_queue("dead")
    store.declare_queue("q", dead_letter_exchange="", dead_letter_routing_key="dead").enqueue(
        body, ttl=1
    )
    store.close()
    flip_bit(*locate(path, body))
    clock.advance(2)
    store = open_store()
    assert store.sweep() == 1
    assert "damaged" in caplog.text
    with pytest.raises(spillq.CorruptionError):
        store.queues["dead"].fetch()


def test_a_full_disk_keeps_letters_until_they_can_be_moved(open_store, caplog):
    store, sent = open_store(), numbered(200)
    store.declare_queue("dead")
    store.declare_queue("q", dead_letter_exchange="", dead_letter_routing_key="dead").enqueue_many(
        sent
    )
    store.close()
    store = open_store(min_free_disk=2**59)
    queue, dead = store.queues["q"], store.queues["dead"]
    for delivery in queue.fetch_many(200):
        queue.reject(delivery)
    assert queue.stats().dying == 200 - len(dead) > 0
    assert len(caplog.messages) == 1
    assert queue.purge() == 0
    first = drain(dead)
    store.sweep()
    second = drain(dead)
    store.close()
    assert second
    assert first + second + drain(open_store().queues["dead"]) == sent


def test_the_timer_routes_unasked_and_in_order(open_store):
    store, sent = open_store(clock=None, segment_size=MIB), numbered(6000, 8)
    dead = store.declare_queue("dead")
    store.declare_queue("q", dead_letter_exchange="", dead_letter_routing_key="dead").enqueue_many(
        sent, ttl=0.01
    )
    wait_until(lambda: len(dead) == len(sent))
    assert drain(dead) == sent


def test_a_queue_routes_its_letters_after_its_store_object_is_gone(path):
    """And with the last of them the store closes, and its thread ends, without the collector."""
    threads = threading.active_count()
    gc.disable()
    try:
        store = spillq.open(path)
        dead = store.declare_queue("dead")
        queue = store.declare_queue("q", dead_letter_exchange="", dead_letter_routing_key="dead")
        del store
        queue.enqueue(b"x")
        queue.reject(queue.fetch())
        letter = dead.fetch()
        del queue, dead
        spillq.open(path).close()
    finally:
        gc.enable()
    assert letter.deaths[0].queue == "q"
    wait_until(lambda: threading.active_count() <= threads)


def test_threads_that_reject_at_once_move_each_letter_once(store, dead):
    queue, sent = store.declare_queue("q", dead_letter_exchange="dlx"), numbered(3000, 8)
    queue.enqueue_many(sent)

    def reject_all():
        while delivery := queue.fetch():
            queue.reject(delivery)

    threads = [threading.Thread(target=reject_all) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(drain(dead)) == sorted(sent)


def test_letters_that_are_due_at_an_open_wait_for_its_exchanges(path, monkeypatch):
    with spillq.open(path, clock=spillq.ManualClock(start=1)) as store:
        store.declare_exchange("x", "fanout")
        store.declare_queue("q", dead_letter_exchange="x", message_ttl=1).enqueue(b"due")
        store.declare_queue("dead")
        store.bind("x", "dead")
    load = spillq._routing.Topology.load

    def load_slowly(*arguments):
        time.sleep(0.1)
        load(*arguments)

    monkeypatch.setattr(spillq._routing.Topology, "load", load_slowly)
    with spillq.open(path) as store:
        assert store.queues["dead"].fetch(timeout=5).body == b"due"
