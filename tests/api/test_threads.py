"""Threads. Nothing here starts a process, so that the file can run under the sanitizers."""

import contextlib
import itertools
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from store_tools import KIB, PATIENCE, bodies, body_for, drain, ids, numbered, wait_until

import spillq

TIME_TO_BLOCK = 0.03  # too short only makes a test weaker, and never makes it fail


@pytest.fixture
def spawn():
    """Runs a function in a thread, and returns its future."""
    pool = ThreadPoolExecutor(max_workers=16)
    yield pool.submit
    pool.shutdown(wait=False)  # closing the store ends whatever a failed test left running


def results(futures):
    return [future.result(PATIENCE) for future in futures]


@contextlib.contextmanager
def repeating(spawn, *steps):
    """Repeats each step in a thread of its own, for as long as the block runs."""
    stop = threading.Event()

    def repeat(step):
        step()
        while not stop.is_set():
            step()

    futures = [spawn(repeat, step) for step in steps]
    try:
        yield
    finally:
        stop.set()
        results(futures)


@pytest.mark.parametrize("timeout", [0.001, 0.12])
def test_a_fetch_waits_out_its_timeout(queue, timeout):
    began = time.monotonic()
    assert queue.fetch(timeout) is None
    assert queue.fetch_many(5, timeout) == []
    assert time.monotonic() - began >= 2 * timeout - 0.001


@pytest.mark.parametrize("cause", ["enqueue", "enqueue_many", "fanout", "requeue"])
def test_a_blocked_fetch_takes_what_becomes_ready(store, queue, spawn, cause):
    queue.enqueue(b"a")
    held = queue.fetch()
    queue.enqueue(b"expired", ttl=0)
    waiter = spawn(queue.fetch_many, 5, timeout=None)
    queue.enqueue(b"delayed", delay=1)
    store.declare_queue("other").enqueue(b"elsewhere")
    time.sleep(TIME_TO_BLOCK)
    assert not waiter.done()
    {
        "enqueue": lambda: queue.enqueue(b"a"),
        "enqueue_many": lambda: queue.enqueue_many([b"a"]),
        "fanout": lambda: store.fanout([queue], b"a"),
        "requeue": lambda: queue.requeue(held),
    }[cause]()
    assert bodies(waiter.result(PATIENCE)) == [b"a"]


def test_one_batch_serves_every_waiter(queue, spawn):
    waiters = [spawn(queue.fetch, timeout=None) for _ in range(6)]
    time.sleep(TIME_TO_BLOCK)
    given = queue.enqueue_many(numbered(6))
    assert sorted(ids(results(waiters))) == list(given)


def test_a_wait_for_a_later_id_ends_with_its_commit(store, queue, spawn):
    waiter = spawn(store.wait_confirmed, queue.enqueue(b"a") + 1)
    time.sleep(TIME_TO_BLOCK)
    assert not waiter.done()
    queue.enqueue(b"b")
    assert waiter.result(PATIENCE) is True


@pytest.mark.parametrize("call", ["fetch", "fetch_many", "wait_confirmed", "sync", "compact"])
def test_a_blocked_call_lets_go_of_the_gil(store, queue, spawn, call):
    block = {
        "fetch": lambda: queue.fetch(timeout=0.01),
        "fetch_many": lambda: queue.fetch_many(2, timeout=0.01),
        "wait_confirmed": lambda: store.wait_confirmed(10**15, timeout=0.01),
        "sync": lambda: (queue.enqueue(b"a"), store.sync()),
        "compact": store.compact,
    }[call]
    turns = [0]

    def take_a_turn():
        turns[0] += 1
        time.sleep(0.0005)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(10 * PATIENCE)  # now only a call that gives the GIL up can lose it
    try:
        with repeating(spawn, take_a_turn):
            before, deadline = turns[0], time.monotonic() + PATIENCE
            while turns[0] == before and time.monotonic() < deadline:
                block()
            assert turns[0] > before
    finally:
        sys.setswitchinterval(interval)


def test_close_wakes_every_waiter(store, queue, spawn):
    waiters = [
        spawn(queue.fetch, timeout=None),
        spawn(queue.fetch_many, 2, timeout=3600),
        spawn(store.wait_confirmed, 10**15),
    ]
    time.sleep(TIME_TO_BLOCK)
    results([spawn(store.close) for _ in range(3)])
    assert {type(waiter.exception(PATIENCE)) for waiter in waiters} == {spillq.StoreClosedError}


def test_deleting_a_queue_wakes_its_waiters(store, queue, spawn):
    waiter = spawn(queue.fetch, timeout=None)
    time.sleep(TIME_TO_BLOCK)
    store.delete_queue("q")
    assert type(waiter.exception(PATIENCE)) is spillq.NotFoundError


@pytest.mark.parametrize("sync", ["background", "always"])
def test_calls_that_race_a_close_either_finish_or_are_refused(open_store, spawn, sync):
    sent, acked = [], []

    def produce(queue):
        while True:
            sent.append(queue.enqueue(bytes(5000)))

    def consume(queue):
        while True:
            delivery = queue.fetch(timeout=None)
            queue.ack(delivery)
            acked.append(delivery.id)

    def compact(store):
        while True:
            store.compact()
            time.sleep(0.001)

    for _ in range(8):
        store = open_store(sync=sync, segment_size=64 * KIB)
        queue = store.declare_queue("q")
        assert ids(queue.browse()) == sorted(set(sent) - set(acked))
        goal = len(acked) + 10
        workers = [spawn(work, queue) for work in (consume, consume, produce)]
        workers.append(spawn(compact, store))
        wait_until(lambda goal=goal: len(acked) >= goal)
        store.close()
        assert {type(worker.exception(PATIENCE)) for worker in workers} == {spillq.StoreClosedError}


@pytest.mark.parametrize("ring", [True, False])
def test_each_message_goes_to_one_consumer_in_its_producers_order(open_store, spawn, ring):
    store = open_store(segment_size=32 * KIB, memory_budget=1, ring=ring, clock=None)
    queue, expiring = store.declare_queue("q"), store.declare_queue("brief", message_ttl=0.002)
    producers, each, acked = 3, 1000, []

    def produce(producer):
        for number in range(each):
            body = body_for(number, 6000 if number % 50 == 0 else 60)
            store.fanout([queue, expiring], body, headers={"from": producer, "number": number})

    def consume():
        for delivery in queue.fetch_many(7, timeout=0.01):
            headers = delivery.headers
            assert delivery.body == body_for(headers["number"], len(delivery.view))
            if delivery.id % 11 == 0 and not delivery.redelivered:
                queue.requeue(delivery)
            else:
                queue.ack(delivery)
                acked.append((headers["from"], delivery.id, headers["number"]))

    def look_after():
        store.compact()
        store.stats()
        list(itertools.islice(queue.browse(), 20))
        time.sleep(0.005)

    with repeating(spawn, consume, consume, consume, look_after):
        results([spawn(produce, producer) for producer in range(producers)])
        wait_until(lambda: queue.stats().acked >= producers * each)
    assert [number for _, _, number in sorted(acked)] == list(range(each)) * producers
    wait_until(lambda: store.stats().live_bytes == 0)
    assert store.stats().background_error is None


def test_a_batch_and_a_fanout_appear_all_at_once(store, spawn):
    queues = [store.declare_queue(f"q{number}") for number in range(10)]

    def check():
        assert store.stats().ready % 10 == 0
        time.sleep(0)

    def fan_out():
        for _ in range(200):
            store.fanout(queues, bytes(3000))

    with repeating(spawn, check):
        fanning = spawn(fan_out)
        for _ in range(30):
            queues[0].enqueue_many([bytes(300)] * 500)
        fanning.result(PATIENCE)
    assert store.stats().ready == 200 * 10 + 30 * 500


def test_threads_share_commits(open_store, spawn):
    store = open_store(sync="always")
    queue = store.declare_queue("q")

    def produce():
        for _ in range(25):
            assert queue.enqueue(b"a") <= store.confirmed

    def some_commit_was_shared():
        before = store.stats().commits
        results([spawn(produce) for _ in range(8)])
        return store.stats().commits - before < 8 * 25

    wait_until(some_commit_was_shared)


def test_of_threads_that_settle_one_delivery_one_succeeds(queue, spawn):
    queue.enqueue_many(numbered(500))
    held = queue.fetch_many(500)

    def settle_all(settle):
        settled = []
        for delivery in held:
            with contextlib.suppress(spillq.StaleDeliveryError):
                settle(delivery)
                settled.append(delivery.id)
            time.sleep(0)
        return settled

    settlements = (queue.ack, queue.reject, queue.requeue)
    acked, rejected, requeued = results([spawn(settle_all, settle) for settle in settlements])
    assert sorted(acked + rejected + requeued) == ids(held)
    assert ids(queue.browse()) == requeued


def test_threads_that_declare_one_name_get_one_queue(open_store, spawn):
    store = open_store(sync="always")
    declared = results([spawn(store.declare_queue, "q") for _ in range(8)])
    assert (len(set(declared)), store.stats().queues) == (1, 1)


def test_queues_come_and_go_while_in_use(store, spawn, reopen):
    def use():
        with contextlib.suppress(spillq.NotFoundError, spillq.StaleDeliveryError):
            for queue in store.queues.values():
                queue.enqueue_many([b"a"] * 60)
                queue.ack_many(queue.fetch_many(30, timeout=0.001))
                queue.purge()
        time.sleep(0)

    with repeating(spawn, use, use):
        for number in range(60):
            store.declare_queue(f"q{number % 3}")
            time.sleep(0.001)
            store.delete_queue(f"q{(number + 1) % 3}")
    for name in store.queues:
        store.delete_queue(name)
    store = reopen(store)
    store.compact()
    assert (store.stats().queues, store.stats().live_bytes) == (0, 0)


def test_views_are_read_and_dropped_while_the_store_closes(store, spawn):
    queues = [store.declare_queue(f"q{number}") for number in range(4)]
    sent = numbered(50, 8 * KIB)
    for body in sent:
        store.fanout(queues, body)

    def read(held):
        return [held.pop().view.tobytes() for _ in sent]

    batches = [queue.fetch_many(50) for queue in queues]
    closing = spawn(store.close)
    assert results([spawn(read, held) for held in batches]) == [sent[::-1]] * 4
    closing.result(PATIENCE)


def test_a_backup_is_one_moment_of_a_busy_store(open_store, tmp_path, spawn):
    store = open_store(segment_size=16 * KIB, memory_budget=1)
    still, kept, work = (store.declare_queue(name) for name in ("still", "kept", "work"))
    sent = numbered(3000)
    still.enqueue_many(sent)
    numbers = itertools.count()

    def churn():
        store.fanout([kept, work], body_for(next(numbers)))
        work.enqueue(bytes(1500))
        if len(work) > 40:
            work.ack_many(work.fetch_many(20))
        time.sleep(0.0005)

    def compact():
        store.compact()
        time.sleep(0.005)

    least = {}
    with repeating(spawn, churn, compact):
        for number in range(4):
            wait_until(lambda number=number: len(kept) > 50 * (number + 1))
            least[tmp_path / f"copy{number}"] = len(kept)
            store.backup(tmp_path / f"copy{number}")
    for target, count in least.items():
        copy = {name: drain(queue) for name, queue in open_store(target).queues.items()}
        assert copy["still"] == sent
        assert copy["kept"] == numbered(max(count, len(copy["kept"])))
        shared = [body for body in copy["work"] if len(body) == 100]
        assert shared == copy["kept"][-len(shared) :]


def test_backups_may_be_asked_for_at_once(store, queue, open_store, tmp_path, spawn):
    queue.enqueue(b"a")
    targets = [tmp_path / f"copy{number}" for number in range(3)]
    results([spawn(store.backup, target) for target in targets])
    assert [drain(open_store(target).queues["q"]) for target in targets] == [[b"a"]] * 3
