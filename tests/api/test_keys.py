"""Finding messages by id and by key, deduplication, due times, and batches with options."""

import threading
from datetime import UTC, datetime

import child_process
import pytest
from store_tools import bodies, die, drain, numbered, wait_until

import spillq

# ---- By id and by key ----


@pytest.mark.parametrize("option", ["key", "coalesce_key"])
@pytest.mark.parametrize("key", ["", "é\udc80", b"\xff", "k" * 255])
def test_a_delivery_tells_its_key_as_it_was_given(queue, option, key):
    queue.enqueue(b"keyed", headers={"a": 1}, **{option: key})
    queue.enqueue(b"plain")
    assert queue.peek(key=key).body == b"keyed"
    assert [each.key for each in queue.fetch_many(2)] == [key, None]


@pytest.mark.parametrize("paging", ["v2", "v1"])
def test_only_a_waiting_message_is_found(store, clock, paging):
    queue = store.declare_queue("q", max_priority=9, paging=paging)
    unacked = queue.enqueue(b"", priority=9)
    ready = queue.enqueue(b"ready", priority=3, persistent=False)
    delayed, expired = queue.enqueue(b"delayed", delay=9), queue.enqueue(b"", ttl=1)
    queue.fetch()
    clock.advance(1)
    assert bodies(map(queue.peek, (ready, delayed))) == [b"ready", b"delayed"]
    assert list(map(queue.peek, (unacked, expired, 0, 2**70))) == [None] * 4


def test_the_log_says_which_keys_coalesce(store, queue, path):
    queue.enqueue(b"first", key="k")
    queue.enqueue(b"second", coalesce_key="c")
    store.sync()
    log = b"".join(file.read_bytes() for file in path.glob("*.seg"))
    text_key, coalesces = b"\6\1\0\0\0", b"\7\0\0\0\0"
    assert b"first" + text_key + b"k" in log
    assert b"first" + text_key + b"k" + coalesces not in log
    assert b"second" + text_key + b"c" + coalesces in log


def test_a_message_is_named_in_one_way(queue):
    for call in (lambda: queue.peek(1, key="k"), lambda: queue.cancel(1, key="k"), queue.cancel):
        with pytest.raises(TypeError, match="by its id or by its key"):
            call()
    with pytest.raises(ValueError, match="not both"):
        queue.enqueue(b"", key="a", coalesce_key="a")


def test_each_way_of_settling_takes_an_id(queue, clock):
    ids = queue.enqueue_many(numbered(6))
    deliveries = queue.fetch_many(6, lease=5)
    queue.ack(ids[0])
    queue.ack_many([ids[1], deliveries[2]])
    queue.reject(ids[3])
    queue.requeue(ids[4])
    queue.extend_lease(ids[5], 60)
    clock.advance(10)
    stats = queue.stats()
    assert (stats.acked, stats.nacked, stats.ready, stats.unacked) == (3, 1, 1, 1)
    for stale in (ids[0], deliveries[0], ids[4]):
        with pytest.raises(spillq.StaleDeliveryError):
            queue.ack(stale)


@pytest.mark.parametrize("in_transaction", [False, True])
def test_an_ack_by_id_frees_a_consumers_window(store, queue, in_transaction):
    queue.enqueue_many([b"a", b"b"])
    with store.consumer(queue, prefetch=1) as consumer:
        first = consumer.fetch()
        assert consumer.fetch(timeout=0) is None
        if in_transaction:
            with store.transaction() as transaction:
                transaction.ack(first.id, queue)
        else:
            queue.ack(first.id)
        assert consumer.fetch(timeout=0).body == b"b"


# ---- Deduplication ----


def test_a_duplicate_is_dropped_until_the_window_ends_even_after_an_ack(queue, clock):
    assert queue.enqueue(b"first", key="k", dedup=10)
    assert drain(queue) == [b"first"]
    clock.advance(9.999)
    assert queue.enqueue(b"second", key=b"k", dedup=10) is None
    clock.advance(0.001)
    assert queue.enqueue(b"third", key="k", dedup=10)
    assert (drain(queue), queue.stats().duplicates, queue.stats().rejected) == ([b"third"], 1, 0)


def test_each_queue_has_its_own_windows_and_a_refusal_opens_none(store, queue):
    full = store.declare_queue("full", max_length=1, overflow="reject-publish")
    full.enqueue(b"in the way")
    store.declare_exchange("x", "fanout")
    store.bind("x", "q")
    store.bind("x", "full")

    def publish():
        outcome = store.publish("x", "", b"m", key="k", dedup=10, mandatory=True)
        return outcome.accepted, outcome.rejected, sorted(outcome.duplicates)

    assert publish() == (1, ("full",), [])
    drain(full)
    assert publish() == (1, (), ["q"])
    assert publish() == (0, (), ["full", "q"])
    assert (len(queue), len(full), store.stats().returned) == (1, 1, 0)


def enqueue_and_die(path):
    queue = spillq.open(path).declare_queue("q")
    queue.enqueue(b"", key="persistent", dedup=600)
    queue.enqueue(b"", key="transient", dedup=600, persistent=False)
    queue.ack(queue.fetch())
    die()


def test_a_window_outlives_a_kill_if_its_message_would(path):
    child_process.run_until_killed(enqueue_and_die, path)
    with spillq.open(path) as store:
        assert store.queues["q"].enqueue(b"", key="persistent", dedup=600) is None
        assert store.queues["q"].enqueue(b"", key="transient", dedup=600)


def test_the_window_of_a_transient_message_ends_at_a_close(store, queue, reopen):
    queue.enqueue(b"", key="k", dedup=600, persistent=False)
    assert queue.enqueue(b"", key="k", dedup=600, persistent=False) is None
    assert reopen(store).queues["q"].enqueue(b"", key="k", dedup=600)


def test_ended_windows_give_their_space_back(store, queue, clock):
    queue.enqueue_many([(b"", {"key": str(i)}) for i in range(30_000)], dedup=10)
    queue.purge()
    store.compact()
    before = store.stats().index_bytes
    clock.advance(10)
    store.compact()
    assert store.stats().index_bytes < before / 3


def test_a_producer_waits_for_the_confirm_of_what_it_duplicated(open_store):
    store = open_store(background=False)
    queue = store.declare_queue("q")
    first = queue.enqueue(b"", key="k", dedup=10)
    with store.producer() as producer:
        assert producer.enqueue(queue, b"", key="k", dedup=10) is None
        assert store.confirmed < first
    assert store.confirmed >= first


def test_a_duplicate_needs_no_room_and_may_be_found_after_a_wait(store):
    queue = store.declare_queue("q", max_length=1, overflow="block")
    queue.enqueue(b"", key="a", dedup=10)
    assert queue.enqueue(b"", key="a", dedup=10, timeout=0) is None
    results = []
    threads = [
        threading.Thread(target=lambda: results.append(queue.enqueue(b"", key="b", dedup=10)))
        for _ in range(2)
    ]
    for thread in threads:
        thread.start()
    wait_until(lambda: len(spillq._core.origin_of(queue).line) == 2)
    queue.ack(queue.fetch())
    for thread in threads:
        thread.join()
    assert results.count(None) == 1


@pytest.mark.parametrize("options", [{"dedup": 1}, {"key": "k", "dedup": 0}])
def test_a_window_needs_a_key_and_a_length(queue, options):
    with pytest.raises(ValueError, match="dedup"):
        queue.enqueue(b"", **options)


# ---- Due times ----


def test_a_message_is_delayed_until_its_due_time(store, queue, clock):
    due = clock.now() + 60
    queue.enqueue(b"later", due_at=datetime.fromtimestamp(due, UTC))
    queue.enqueue(b"overdue", due_at=-5)
    with store.transaction() as transaction:
        transaction.enqueue(queue, b"staged", due_at=due)
        clock.advance(30)
    assert [each.due_at for each in queue.browse(delayed=True)] == [due, due]
    assert (queue.peek().due_at, drain(queue)) == (None, [b"overdue"])
    clock.advance(30)
    assert drain(queue) == [b"later", b"staged"]


@pytest.mark.parametrize(
    "options",
    [
        {"due_at": datetime.fromisoformat("2030-01-01")},
        {"due_at": "tomorrow"},
        {"due_at": float("nan")},
        {"due_at": float("inf")},
        {"due_at": 1, "delay": 1},
    ],
)
def test_a_bad_due_time_is_refused(queue, options):
    with pytest.raises((TypeError, ValueError), match="due_at"):
        queue.enqueue(b"", **options)


@pytest.mark.parametrize("paging", ["v2", "v1"])
def test_purging_delayed_messages_leaves_the_others(store, reopen, paging):
    queue = store.declare_queue("q", paging=paging)
    queue.enqueue_many([b"unacked", b"retried", b"ready"])
    queue.enqueue_many(numbered(3000), delay=60)
    queue.requeue(queue.fetch_many(2)[1], delay=60)
    assert (queue.purge(delayed=True), queue.stats().purged) == (3001, 3001)
    queue = reopen(store).queues["q"]
    assert (queue.stats().delayed, drain(queue)) == (0, [b"unacked", b"ready"])


# ---- Batches and transactions ----


def test_a_batchs_options_are_the_defaults_of_its_messages(queue):
    ids = queue.enqueue_many([b"a", (b"b", {"headers": {"n": 2}, "key": "k"})], headers={"n": 1})
    found = [(each.id, each.headers, each.key) for each in queue.browse()]
    assert found == [(ids[0], {"n": 1}, None), (ids[1], {"n": 2}, "k")]


@pytest.mark.parametrize("bad", [(b"b",), (b"b", None), (b"b", {"colour": 1}), ("b", {})])
def test_one_bad_pair_refuses_the_batch(queue, bad):
    with pytest.raises(TypeError):
        queue.enqueue_many([(b"a", {}), bad])
    assert len(queue) == 0


@pytest.mark.parametrize("overflow", ["reject-publish", "block"])
def test_a_batch_with_options_is_refused_whole_and_opens_no_window(store, overflow):
    queue = store.declare_queue("q", max_length=3, overflow=overflow)
    queue.enqueue(b"")
    batch = [(b"", {"key": key}) for key in "abc"]
    with pytest.raises(spillq.QueueFullError):
        queue.enqueue_many(batch, dedup=10, timeout=0)
    assert (len(queue), queue.stats().rejected) == (1, 3)
    drain(queue)
    assert all(queue.enqueue_many(batch, dedup=10))


def test_a_batch_with_options_waits_for_room(store):
    queue = store.declare_queue("q", max_length=2, overflow="block")
    queue.enqueue(b"in the way")
    thread = threading.Thread(target=queue.enqueue_many, args=([(b"a", {}), b"b"],))
    thread.start()
    wait_until(lambda: spillq._core.origin_of(queue).line)
    queue.ack(queue.fetch())
    thread.join()
    assert drain(queue) == [b"a", b"b"]


def test_a_cancel_or_a_replacement_makes_room_for_a_later_step(store):
    queue = store.declare_queue("q", max_length=1, overflow="reject-publish")
    old = queue.enqueue(b"old")
    with store.transaction() as transaction:
        transaction.cancel(queue, old)
        transaction.enqueue(queue, b"new", coalesce_key="k")
        transaction.enqueue(queue, b"newer", coalesce_key="k")
    stats = queue.stats()
    assert (stats.enqueued, stats.cancelled, stats.coalesced) == (3, 1, 1)
    assert ([each.accepted for each in transaction.outcomes], drain(queue)) == ([1, 1], [b"newer"])


def test_a_transaction_does_nothing_if_its_cancel_finds_nothing(store, queue):
    id = queue.enqueue(b"once")
    transaction = store.transaction()
    transaction.enqueue(queue, b"moved")
    transaction.cancel(queue, id)
    transaction.cancel(queue, id)
    with pytest.raises(spillq.ConflictError, match="'q' has no waiting message"):
        transaction.commit()
    assert drain(queue) == [b"once"]


def test_a_window_that_is_too_long_is_told_the_limit(queue):
    with pytest.raises(ValueError, match="dedup must be less than 2,305,843,009,213 seconds"):
        queue.enqueue(b"", key="k", dedup=1e13)
