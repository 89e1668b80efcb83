"""Faults in the queue rules that a model or a review has found, each set up on purpose."""

import pytest
from paging_tools import stages
from store_tools import KIB, TO_DEAD, bodies, body_for, drain, wait_until


@pytest.mark.parametrize(("budget", "in_q1"), [(64_000 * KIB, 3), (400 * KIB, 1)])
def test_v1_puts_a_woken_message_behind_older_ones_in_q1(open_store, clock, budget, in_q1):
    """With no room for its body, the one ahead of it has to leave q1."""
    queue = open_store(memory_budget=budget).declare_queue("q", paging="v1")
    sent = [b"in q3", b"older", body_for(0, 500 * KIB), b"newer"]
    queue.enqueue(sent[0])
    queue.set_ram_target(0)
    queue.page_out()
    queue.set_ram_target(None)
    for body in sent[1:]:
        queue.enqueue(body, delay=1 if len(body) > 100 else None)
    clock.advance(1)
    queue.sweep()
    assert stages(queue) == (0, 4 - in_q1, 0, 0, in_q1)
    assert drain(queue) == sent


def test_a_sweep_removes_what_a_reopen_has_left_past_its_delivery_limit(store, reopen):
    store.declare_queue("dead")
    queue = store.declare_queue("q", delivery_limit=1, max_priority=1, **TO_DEAD)
    queue.enqueue(b"once")
    queue.enqueue(b"twice")
    _, twice = queue.fetch_many(2)
    queue.requeue(twice)
    assert bodies(queue.fetch_many(2)) == [b"twice"]
    queue.enqueue(b"never", priority=1)
    store = reopen(store)
    store.sweep()
    assert len(store.queues["q"]) == 2
    assert drain(store.queues["dead"]) == [b"twice"]


def test_one_sweep_ends_every_lease_of_spent_messages_that_are_only_in_ram(store, clock):
    queue = store.declare_queue("q", paging="v1", delivery_limit=0)
    queue.enqueue_many([b""] * 5000, persistent=False)
    assert len(queue.fetch_many(5000, lease=1)) == 5000
    clock.advance(1)
    queue.sweep()
    assert (queue.stats().unacked, queue.stats().exhausted) == (0, 5000)


def test_the_timer_dooms_no_faster_than_letters_move_however_many_queues_are_due(open_store):
    store = open_store(clock=None)
    dead = store.declare_queue("dead")
    queues = [store.declare_queue(f"q{number}", **TO_DEAD) for number in range(20)]
    with store.transaction() as together:
        for queue in queues * 1000:
            together.enqueue(queue, b"", ttl=0.05)
    waiting = []

    def is_done():
        moved = len(dead)
        doomed = sum(queue.stats().expired for queue in queues)
        waiting.append(doomed - len(dead))
        return moved == 20_000

    wait_until(is_done)
    assert max(waiting) <= 2 * 2048
