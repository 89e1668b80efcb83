import random

import pytest
from store_tools import KIB, bodies, drain, ids

import spillq
from spillq.paging import Stage, Strategy


def fill(queue, count, **message):
    """Returns the ids in the order of delivery."""
    chance = random.Random(1)
    sent = [
        (-(p := chance.randrange(256)), queue.enqueue(b"x" * 50, priority=p, **message))
        for _ in range(count)
    ]
    return [id for _, id in sorted(sent)]


@pytest.mark.parametrize("persistent", [True, False])
def test_all_levels_leave_in_order_under_a_tight_budget(open_store, paging, persistent):
    store = open_store(memory_budget=512 * KIB)
    queue = store.declare_queue("q", max_priority=255, paging=paging)
    expected = fill(queue, 6000, persistent=persistent)
    assert ids(queue.browse()) == expected
    taken = [queue.fetch() for _ in range(1000)]
    queue.requeue_many(taken[::-1])
    assert ids(queue.fetch_many(10_000)) == expected
    assert queue.stats().paging_error is None


def test_the_levels_and_their_stages_survive_a_reopen(store, reopen, paging):
    expected = fill(store.declare_queue("q", max_priority=255, paging=paging), 2000)
    store.queues["q"].fetch_many(500)
    queue = reopen(store).queues["q"]
    if stages := queue.stats().stages:
        assert stages.q3 + stages.delta == 2000
    assert ids(queue.fetch_many(2000)) == expected


def test_a_priority_past_the_maximum_counts_as_that_and_is_kept(store):
    queue = store.declare_queue("q", max_priority=2)
    for priority in (1, 2, 9):
        queue.enqueue(b"", priority=priority)
    assert [delivery.priority for delivery in queue.fetch_many(3)] == [2, 9, 1]


def test_each_level_has_its_own_stages_and_target(store):
    queue = store.declare_queue("q", max_priority=9, paging=spillq.V1(embed_below=0))
    queue.enqueue_many([b"x"] * 100, priority=3)
    queue.set_ram_target(10)
    queue.enqueue_many([b"x"] * 100, priority=7)
    queue.page_out()
    stages = queue.stats().stages
    assert (stages.q4, stages.q3) == (20, 180)


def test_a_plugin_is_called_for_each_level_and_dismissed_from_all(store):
    seen = {}

    class Counting(Strategy):
        batch = 1

        def rebalance(self, pager, activity):
            seen[pager.priority] = pager.size(Stage.ARRIVED).messages
            assert pager.priority != 9

    queue = store.declare_queue("q", max_priority=9, paging=Counting())
    queue.enqueue_many([b"low"] * 2)
    queue.enqueue_many([b"mid"] * 3, priority=4)
    queue.enqueue(b"top", priority=9)
    queue.enqueue(b"mid", priority=4)
    assert seen == {0: 2, 4: 3, 9: 1}
    assert "AssertionError" in queue.stats().paging_error
    assert drain(queue) == [b"top"] + [b"mid"] * 4 + [b"low"] * 2


def test_sweep_cancel_purge_and_age_reach_every_level(store, clock, paging):
    queue = store.declare_queue("q", max_priority=200, paging=paging)
    oldest = queue.enqueue(b"oldest", priority=5)
    clock.advance(10)
    queue.enqueue(b"brief", priority=1, ttl=1)
    queue.enqueue(b"held", priority=200, ttl=600)
    queue.enqueue(b"purged", priority=100)
    clock.advance(2)
    assert (queue.stats().oldest_age, store.sweep()) == (12, 1)
    assert (queue.cancel(oldest), queue.stats().oldest_age) == (True, 2)
    held = queue.fetch()
    assert queue.purge() == 1
    queue.enqueue(b"later")
    queue.requeue(held)
    assert bodies(queue.browse()) == [b"held", b"later"]


def test_deleting_a_queue_takes_its_levels_out_of_the_index(store, reopen):
    fill(store.declare_queue("q", max_priority=255), 1000)
    store = reopen(store)
    store.delete_queue("q")
    assert not reopen(store).queues
