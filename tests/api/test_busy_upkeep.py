"""Background work and compaction stay bounded while other things go on or go wrong."""

import threading

from store_tools import KIB, ids, wait_until


def test_compact_returns_while_new_messages_keep_making_waste(open_store):
    store = open_store(segment_size=64 * KIB, clock=None)
    passing, kept = store.declare_queue("passing"), store.declare_queue("kept")
    stop = threading.Event()

    def produce():
        while not stop.is_set():
            passing.enqueue_many([bytes(1000)] * 20, ttl=0.001)
            kept.enqueue(b"x")

    producer = threading.Thread(target=produce)
    producer.start()
    try:
        wait_until(lambda: len(kept) > 100)
        store.compact()
        assert producer.is_alive()
    finally:
        stop.set()
        producer.join()


def test_the_timer_keeps_sweeping_while_reclamation_keeps_failing(open_store, path):
    store = open_store(segment_size=64 * KIB, clock=None)
    queues = [store.declare_queue(f"q{number}") for number in range(300)]
    first = min(path.glob("*.seg"))
    queues[0].enqueue(bytes(100 * KIB))  # seals the first segment, which holds no payload
    store.sync()
    first.unlink()
    first.mkdir()  # so that it can be neither reused nor removed
    wait_until(lambda: store.stats().background_error)
    for number, queue in enumerate(queues):
        queue.enqueue(b"soon due", ttl=number / 1000)
    wait_until(lambda: store.stats().ready == 1)
    first.rmdir()


def test_purging_a_few_ready_messages_does_not_visit_the_unacked_ones(open_store):
    store = open_store(memory_budget=64 * KIB)
    queue = store.declare_queue("q")
    queue.enqueue_many([b"x"] * 50_003)
    held = queue.fetch_many(50_000)
    store.compact()
    before = store.stats().pages_read
    assert queue.purge() == 3
    assert store.stats().pages_read - before < 20
    queue.requeue_many(held)
    assert ids(queue.browse()) == ids(held)
