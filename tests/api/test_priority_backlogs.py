"""A backlog of many priorities is read ahead, within the budget and with every body checked."""

import os
import random

import pytest
from store_tools import KIB, MIB, bodies, body_for, flip_bit, locate, numbered, segments

import spillq

COUNT = 6000
OPTIONS = {"memory_budget": 2 * MIB, "background": False}


@pytest.fixture
def expected():
    return []


@pytest.fixture
def store(open_store, reopen, expected):
    store, chance = open_store(), random.Random(0)
    queue = store.declare_queue("q", max_priority=255)
    priorities = {body: chance.randrange(256) for body in numbered(COUNT, 200)}
    for body, priority in priorities.items():
        queue.enqueue(body, priority=priority)
    expected += sorted(priorities, key=lambda body: -priorities[body])
    return reopen(store, **OPTIONS)


def take_all(queue):
    """The bodies that can be fetched, and how many are damaged."""
    found, damaged = [], 0
    while len(queue) > 0:
        try:
            found.append(queue.fetch().body)
        except spillq.CorruptionError:
            damaged += 1
    return found, damaged


def test_it_keeps_to_the_budget_beside_large_bodies_and_gives_its_memory_back(store, clock):
    queue, large = store.queues["q"], store.declare_queue("large")
    large.enqueue_many([bytes(50 * KIB)] * 50)
    most = 0
    for _ in range(50):
        queue.fetch_many(100)
        large.fetch()
        most = max(most, store.stats().cache_bytes)
    assert 1.5 * MIB < most <= 2 * MIB
    for _ in range(2):
        clock.advance(1)
        store.sweep()
    assert store.stats().cache_bytes < most - 512 * KIB


def test_it_makes_way_for_a_strategy(store, expected):
    queue, kept = store.queues["q"], store.declare_queue("kept", paging="v1")
    assert bodies(queue.fetch_many(500)) == expected[:500]
    kept.enqueue_many([bytes(10 * KIB)] * 100, persistent=False)
    assert store.stats().page_outs == 0
    assert store.stats().cache_bytes <= 2 * MIB
    assert bodies(queue.fetch_many(COUNT)) == expected[500:]


def test_a_damaged_body_costs_only_itself(store, path, expected):
    flip_bit(*locate(path, expected.pop(COUNT // 2)))
    assert take_all(store.queues["q"]) == (expected, 1)


def test_a_segment_that_is_cut_costs_only_what_was_in_the_lost_part(store, path, expected):
    victim = max(segments(path), key=lambda segment: segment.stat().st_size)
    data = victim.read_bytes()
    os.truncate(victim, len(data) // 2)
    left = [body for body in expected if data.find(body) + len(body) <= len(data) // 2]
    assert len(left) < COUNT
    assert take_all(store.queues["q"]) == (left, COUNT - len(left))


def test_the_order_holds_as_messages_come_go_and_return(store, expected):
    queue, chance = store.queues["q"], random.Random(1)
    ready = [(-each.priority, each.id, each.body) for each in queue.browse()]
    assert [body for *_, body in ready] == expected
    for number in range(COUNT, COUNT + 1000):
        batch = queue.fetch_many(chance.randrange(1, 8))
        assert bodies(batch) == [body for *_, body in ready[: len(batch)]]
        if chance.random() < 0.1:
            queue.requeue_many(batch)
        else:
            queue.ack_many(batch)
            del ready[: len(batch)]
        assert queue.cancel(ready.pop(chance.randrange(len(ready)))[1])
        body, priority = body_for(number, chance.choice([0, 1, 4095, 4096])), chance.randrange(256)
        ready.append((-priority, queue.enqueue(body, priority=priority), body))
        ready.sort()
