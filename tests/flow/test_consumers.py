import os
import sys

import pytest
from store_tools import bodies, drain, numbered, wait_until

import spillq


def take_all(consumer):
    return list(iter(consumer.fetch, None))


def test_queues_take_turns_and_an_empty_one_rejoins(store):
    a, b, c = (store.declare_queue(name) for name in "abc")
    a.enqueue_many([b""] * 5)
    b.enqueue_many([b""] * 2)
    with store.consumer([a, b, c, a]) as consumer:
        order = [consumer.fetch().queue for _ in range(4)]
        c.enqueue_many([b""] * 2)
        order += [delivery.queue for delivery in take_all(consumer)]
    assert "".join(order) == "ababcacaa"


@pytest.mark.parametrize(
    "free",
    [
        lambda store, consumer, delivery: consumer.ack(delivery),
        lambda store, consumer, delivery: consumer.reject(delivery),
        lambda store, consumer, delivery: consumer.requeue(delivery, delay=60),
        lambda store, consumer, delivery: store.queues["q"].ack_many([delivery]),
        lambda store, consumer, delivery: (
            (step := store.transaction()).ack(delivery) or step.commit()
        ),
    ],
)
def test_settling_by_any_means_frees_a_place_for_a_waiting_fetch(store, queue, in_thread, free):
    queue.enqueue_many([b"a", b"b", b"c", b"d"])
    with store.consumer(queue, prefetch=2) as consumer:
        held = take_all(consumer)
        assert (bodies(held), consumer.unacked) == ([b"a", b"b"], 2)
        result = in_thread(consumer.fetch, None)
        free(store, consumer, held[0])
        assert (result().body, consumer.fetch()) == (b"c", None)


def test_a_lease_that_ends_frees_a_place_and_one_that_is_extended_does_not(store, queue, clock):
    queue.enqueue_many([b"a", b"b", b"c"])
    with store.consumer(queue, prefetch=2, lease=5) as consumer:
        kept, lost = take_all(consumer)
        consumer.extend_lease(kept, 60)
        clock.advance(5)
        assert [(d.body, d.delivery_count) for d in take_all(consumer)] == [(b"b", 2)]
        with pytest.raises(spillq.StaleDeliveryError):
            consumer.ack(lost)
        consumer.ack(kept)


def test_closing_requeues_what_it_holds_and_ends_its_iterations(store, queue, clock, in_thread):
    queue.enqueue_many([b"a", b"b", b"c"])
    consumer = store.consumer(queue, lease=5)
    acked, lapsed, held = take_all(consumer)
    consumer.ack(acked)
    consumer.extend_lease(held, None)
    waiting = [in_thread(list, consumer) for _ in range(3)]
    consumer.extend_lease(lapsed, None)
    consumer.close()
    assert [result() for result in waiting] == [[], [], []]
    assert (consumer.fetch(None), drain(queue)) == (None, [b"b", b"c"])
    consumer.close()


def test_closing_passes_over_a_lease_that_has_ended(store, queue, clock):
    queue.enqueue_many([b"a", b"b"])
    with store.consumer(queue, lease=5) as consumer:
        consumer.extend_lease(take_all(consumer)[1], None)
        clock.advance(5)
    assert drain(queue) == [b"a", b"b"]


def test_the_rate_follows_the_clock_of_the_store(store, queue, clock):
    queue.enqueue_many([b""] * 200)
    with (
        store.consumer(queue, rate=10, prefetch=None) as steady,
        store.consumer(queue, rate=10, burst=5) as bursty,
    ):
        taken = 0
        for _ in range(500):
            taken += len(take_all(steady))
            clock.advance(0.01)
        assert taken == 50
        assert (len(take_all(steady)), len(take_all(bursty))) == (1, 5)


def test_a_pool_of_threads_gets_each_message_once(open_store, in_thread):
    store, sent = open_store(clock=None), numbered(3000, 8)
    queues = [store.declare_queue(name) for name in "abc"]
    consumer = store.consumer(queues, prefetch=3)

    def work():
        return [consumer.ack(delivery) or delivery.body for delivery in consumer]

    workers = [in_thread(work) for _ in range(5)]
    for number, body in enumerate(sent):
        queues[number % 3].enqueue(body)
    wait_until(lambda: sum(queue.stats().acked for queue in queues) == len(sent))
    consumer.close()
    assert sorted(body for result in workers for body in result()) == sorted(sent)


def test_a_deleted_queue_is_left_out_until_none_is_left(store):
    a, b = store.declare_queue("a"), store.declare_queue("b")
    store.fanout([a, b], b"")
    with store.consumer([a, b], prefetch=1) as consumer:
        assert consumer.fetch().queue == "a"
        store.delete_queue("a")
        consumer.ack(consumer.fetch())
        assert consumer.fetch() is None
        store.delete_queue("b")
        with pytest.raises(spillq.NotFoundError):
            consumer.fetch(None)


def test_a_waiting_fetch_hears_of_a_close(store, queue, in_thread):
    with store.consumer(queue) as consumer:
        result = in_thread(consumer.fetch, None)
        store.close()
        with pytest.raises(spillq.StoreClosedError):
            result()


def test_a_consumer_leaves_no_descriptor_behind(store, queue):
    before = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    for _ in range(20):
        assert store.consumer(queue).fetch() is None
    assert len(os.listdir("/proc/self/fd")) <= before  # noqa: PTH208


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"queues": []}, "queue"),
        ({"queues": "q"}, "queues"),
        ({"prefetch": 0}, "prefetch"),
        ({"rate": 0}, "rate"),
        ({"burst": 2}, "burst"),
        ({"lease": 0}, "lease"),
    ],
)
def test_a_wrong_option_is_refused_by_name(store, queue, options, named):
    with pytest.raises((TypeError, ValueError), match=named):
        store.consumer(**{"queues": queue} | options)


def test_without_a_timer_its_fetch_ends_delays_and_leases_as_a_queues_does(store, queue, clock):
    queue.enqueue(b"a", delay=5)
    with store.consumer(queue, lease=5) as consumer:
        for count in (1, 2):
            assert consumer.fetch() is None
            clock.advance(5)
            assert consumer.fetch().delivery_count == count


def test_a_message_is_ready_again_once_its_consumer_and_its_delivery_are_dropped(store, queue):
    queue.enqueue_many([b"dropped first", b"dropped later", b"acked", b"refetched"])
    consumer = store.consumer(queue)
    consumer.fetch()
    later, acked, refetched = (consumer.fetch() for _ in range(3))
    assert len(queue) == 0
    del consumer
    assert [each.body for each in queue.browse()] == [b"dropped first"]
    queue.ack(acked)
    queue.requeue(refetched)
    unacked = queue.fetch_many(2)
    del later, acked, refetched
    assert [each.body for each in queue.browse()] == [b"dropped later"]
    queue.ack_many(unacked)


def test_a_consumer_settles_by_id(store, queue):
    ids = queue.enqueue_many([b"acked", b"rejected", b"requeued"])
    with store.consumer(queue) as consumer:
        take_all(consumer)
        consumer.extend_lease(ids[0], 60)
        consumer.ack(ids[0])
        consumer.reject(ids[1])
        consumer.requeue(ids[2])
        assert (consumer.unacked, drain(queue)) == (0, [b"requeued"])
        with pytest.raises(spillq.StaleDeliveryError, match="does not hold"):
            consumer.ack(ids[0])
        with pytest.raises(TypeError, match="Delivery or an id"):
            consumer.ack(True)


def test_an_id_that_a_consumer_holds_from_two_queues_is_refused(store):
    queues = [store.declare_queue(name) for name in "ab"]
    store.fanout(queues, b"")
    with store.consumer(queues) as consumer:
        with pytest.raises(ValueError, match="several queues"):
            consumer.ack(take_all(consumer)[0].id)
        assert consumer.unacked == 2


def test_an_ack_by_id_runs_the_code_of_no_other_consumer(store, queue):
    id = queue.enqueue(b"")
    holder, *others = (store.consumer(queue) for _ in range(50))
    holder.fetch()
    calls = []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame))
    try:
        queue.ack(id)
    finally:
        sys.setprofile(None)
    assert holder.unacked == 0
    assert len(calls) < len(others)
