"""Disk space comes back, unasked or through `compact`."""

import pytest
from store_tools import (
    KIB,
    bodies,
    body_for,
    copies_in_log,
    disk_use,
    drain,
    file_sizes,
    numbered,
    segments,
    wait_until,
)

SEGMENT = 64 * KIB
FEW_SEGMENTS = 5 * SEGMENT


@pytest.fixture
def store(open_store):
    return open_store(segment_size=SEGMENT)


@pytest.fixture
def falls_to(store, path):
    """Checks that `compact` leaves no more on disk than this beyond an empty store's size."""
    empty = disk_use(path)

    def falls_to(size, *, unasked=False):
        def has_fallen():
            return disk_use(path) <= empty + size + FEW_SEGMENTS

        if unasked:
            wait_until(has_fallen)
        else:
            store.compact()
            assert has_fallen(), file_sizes(path)
        assert store.stats().background_error is None

    return falls_to


@pytest.mark.parametrize("unasked", [False, True], ids=["compact", "unasked"])
@pytest.mark.parametrize("how", ["ack", "purge", "delete", "expire"])
def test_a_backlog_gives_back_its_log_and_its_index(
    falls_to, store, queue, clock, path, how, unasked
):
    for _ in range(200):
        queue.enqueue_many([bytes(50)] * 200, ttl=1)
    store.compact()
    assert store.stats().index_bytes > 5 * FEW_SEGMENTS
    {
        "ack": lambda: drain(queue),
        "purge": queue.purge,
        "delete": lambda: store.delete_queue("q"),
        "expire": lambda: (clock.advance(1), store.sweep()),
    }[how]()
    falls_to(0, unasked=unasked)


@pytest.mark.parametrize("unasked", [False, True], ids=["compact", "unasked"])
@pytest.mark.parametrize("pin", ["slow queue", "unacked"])
def test_a_little_of_every_segment_does_not_pin_them(falls_to, store, queue, reopen, pin, unasked):
    slow = store.declare_queue("slow") if pin == "slow queue" else queue
    sent = numbered(150, 1000)
    for body in sent:
        slow.enqueue(body)
        queue.enqueue_many([bytes(1000)] * 40)
    queue.ack_many([d for d in queue.fetch_many(10_000) if d.body == bytes(1000)])
    falls_to(2 * 150 * 1000, unasked=unasked)
    assert store.stats().repacked_bytes > 0
    assert drain(reopen(store).queues[slow.name]) == sent


def test_fanout_to_a_drained_a_deleted_and_a_forgetful_queue(falls_to, store):
    drained, _deleted, forgetful = queues = [store.declare_queue(name) for name in "abc"]
    sent = numbered(5000, 1000)
    for body in sent:
        store.fanout(queues, body)
    drain(drained)
    store.delete_queue("b")
    held = forgetful.fetch_many(5000)
    forgetful.ack_many([d for number, d in enumerate(held) if number % 100 != 0])
    falls_to(2 * 50 * 1000)
    forgetful.requeue_many(held[::100])
    assert drain(forgetful) == sent[::100]


def test_fanout_stays_shared_after_a_repack(store, queue, reopen, path):
    queues = [store.declare_queue(f"q{number}") for number in range(10)]
    sent = numbered(30, 5000)
    for body in sent:
        store.fanout(queues, body)
        queue.enqueue(bytes(40 * KIB))
    queue.purge()
    store.compact()
    assert store.stats().repacked_bytes > 20 * 5000
    store = reopen(store)
    assert store.stats().live_bytes == 30 * 5000
    assert sum(segment.stat().st_size for segment in segments(path)) < 2 * 30 * 5000 + FEW_SEGMENTS
    assert min(copies_in_log(path, body) for body in sent) == 1
    assert [drain(store.queues[queue.name]) for queue in queues] == [sent] * 10


def test_a_held_view_pins_no_disk(falls_to, queue):
    body = body_for(1, 8 * KIB)
    queue.enqueue(body)
    delivery = queue.fetch()
    view = delivery.view
    queue.ack(delivery)
    for _ in range(50 * 4):
        queue.enqueue(bytes(SEGMENT // 4))
    drain(queue)
    falls_to(0)
    assert view == body


def test_transient_messages_give_their_space_back_after_a_reopen(store, queue, path, reopen):
    empty = disk_use(path)
    for _ in range(100):
        queue.enqueue_many([bytes(1000)] * 20, persistent=False)
        store.declare_queue("scratch", durable=False).enqueue(bytes(20_000))
    reopen(store, segment_size=SEGMENT).compact()
    assert disk_use(path) <= empty + FEW_SEGMENTS


def test_ids_stay_used_when_all_is_reclaimed(store, queue, reopen):
    last = queue.enqueue_many([bytes(SEGMENT)] * 5)[-1]
    drain(queue)
    store.compact()
    assert reopen(store).queues["q"].enqueue(b"") > last


def test_a_steady_flow_keeps_the_number_of_files_bounded(queue, path):
    most = 0
    for number in range(100_000):
        queue.enqueue(bytes(100))
        queue.ack(queue.fetch())
        if number % 1000 == 0:
            most = max(most, len(file_sizes(path)))
    assert most < 100  # of some 300 segments written


def test_acking_one_at_a_time_rewrites_bytes_in_proportion(store, queue):
    body, backlog, rounds = bytes(500), 500, 10_000
    queue.enqueue_many([body] * backlog)
    for number in range(rounds):
        queue.enqueue(body)
        delivery = queue.fetch()
        if number % 10 != 0:
            queue.ack(delivery)
        if number % 500 == 0:
            store.compact()
    assert 0 < store.stats().repacked_bytes < (backlog + rounds) * len(body)


def test_compacting_twice_rewrites_nothing_more(store, queue):
    for body in numbered(3000, 500):
        queue.enqueue(body)
    held = queue.fetch_many(3000)
    queue.ack_many(held[1::3] + held[2::3])
    store.compact()
    repacked = store.stats().repacked_bytes
    store.compact()
    assert store.stats().repacked_bytes == repacked > 0
    queue.requeue_many(held[::3])
    assert drain(queue) == bodies(held[::3])


def test_ten_thousand_queues_leave_nothing_behind(falls_to, store, path):
    files = len(file_sizes(path))
    for number in range(10_000):
        queue = store.declare_queue(f"q{number}")
        queue.enqueue_many([b"acked", b"held", b"ready"])
        queue.ack(queue.fetch_many(2)[0])
    for name in store.queues:
        store.delete_queue(name)
    falls_to(0)
    assert len(file_sizes(path)) <= files + 2
    assert (store.stats().queues, store.stats().live_bytes) == (0, 0)
