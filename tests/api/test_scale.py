"""Edges of size, and costs that must not grow with the backlog."""

import resource

import pytest
from child_process import run
from store_tools import KIB, MIB, body_for, drain, numbered

import spillq


@pytest.mark.parametrize("ring", [True, False])
def test_bodies_that_just_fit_or_overflow_a_segment(open_store, reopen, ring):
    store = open_store(segment_size=4 * KIB, ring=ring)
    queue = store.declare_queue("q")
    # A segment's head and a frame take under 160 bytes, so these cover 0 to 64 spare ones.
    sent = [body_for(size, size) for size in [*range(4 * KIB - 224, 4 * KIB + 2), 0, 100 * KIB, 0]]
    for body in sent:
        queue.enqueue(body)
    assert [delivery.body for delivery in queue.browse()] == sent
    assert drain(reopen(store).queues["q"]) == sent


def test_two_thousand_queues_on_sixty_four_descriptors(path):
    def fill_and_drain(path):
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        sent = numbered(2000)
        with spillq.open(path, segment_size=4 * KIB) as store:
            for number, body in enumerate(sent):
                store.declare_queue(str(number)).enqueue(body)
            assert store.stats().segments > 64
        with spillq.open(path, segment_size=4 * KIB) as store:
            print(sum(drain(store.queues[str(n)]) == [body] for n, body in enumerate(sent)))

    assert run(fill_and_drain, path) == "2000"


@pytest.mark.parametrize("call", ["fetch elsewhere", "stats", "cancel", "purge", "delete"])
def test_a_long_backlog_adds_few_page_reads(store, queue, reopen, call):
    given = queue.enqueue_many([b"a"] * 100_000)
    store.declare_queue("other").enqueue(b"b")
    store = reopen(store)
    queue = store.queues["q"]
    written = store.stats().appended_bytes
    result, expected = {
        "fetch elsewhere": lambda: (drain(store.queues["other"]), [b"b"]),
        "stats": lambda: (queue.stats().ready_bytes, 100_000),
        "cancel": lambda: (queue.cancel(given[50_000]), True),
        "purge": lambda: (queue.purge(), 100_000),
        "delete": lambda: (store.delete_queue("q"), 100_000),
    }[call]()
    assert result == expected
    assert store.stats().appended_bytes - written < KIB
    if call not in ("purge", "delete"):  # background work goes on to read what those two dropped
        assert store.stats().pages_read < 20


def test_queues_that_take_turns_need_no_page_of_memory_each(open_store, reopen):
    options = {"memory_budget": 2 * MIB, "background": False}  # about 200 pages of the index
    store = open_store(**options)
    queues = [store.declare_queue(str(number)) for number in range(400)]
    sent = numbered(40)
    for body in sent:
        for queue in queues:
            queue.enqueue(body)
    assert store.stats().pages_read < len(queues)
    store = reopen(store, **options)
    for body in sent:
        for queue in store.queues.values():
            delivery = queue.fetch()
            assert delivery.body == body
            queue.ack(delivery)
    assert store.stats().pages_read < 5 * len(queues)


def test_the_cache_keeps_to_its_budget(open_store):
    store = open_store(memory_budget=2 * MIB)
    queues = [store.declare_queue(f"q{number}") for number in range(50)]
    most = 0
    for _ in range(4):
        for queue in queues:
            queue.enqueue_many([bytes(40)] * 500)
            most = max(most, store.stats().cache_bytes)
    for queue in queues * 4:
        assert len(queue.fetch_many(500)) == 500
        most = max(most, store.stats().cache_bytes)
    assert MIB / 2 < most <= 2 * MIB
