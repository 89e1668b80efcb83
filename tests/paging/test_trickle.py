"""trickle does no I/O for a short backlog, and only a little at a time for a long one."""

from paging_tools import stages
from store_tools import KIB, MIB, drain, numbered


def test_a_transient_backlog_that_fits_is_never_written_or_read(open_store):
    store = open_store(background=False)
    queue, sent = store.declare_queue("q", paging="trickle"), numbered(5000, KIB)
    store.sync()
    before = store.traffic()
    queue.enqueue_many(sent, persistent=False)
    queue.set_ram_target(0)
    queue.page_out()
    assert drain(queue) == sent
    assert store.traffic() == before


def test_a_long_backlog_keeps_its_head_and_no_call_moves_more_than_a_step(open_store):
    store = open_store(background=False, memory_budget=4 * MIB)
    queue, sent = store.declare_queue("q", paging="trickle"), numbered(10_000, KIB)
    moved = [0]
    for body in sent:
        queue.enqueue(body, persistent=False)
        moved.append(sum(store.traffic()[:2]))
    assert store.stats().cache_bytes <= 4 * MIB
    assert stages(queue)[2] > 6000
    for number, body in enumerate(sent):
        queue.ack(delivery := queue.fetch())
        assert delivery.body == body
        moved.append(sum(store.traffic()[:2]))
        assert number != 2000 or queue.stats().misses == 0
    assert 0 < max(map(int.__sub__, moved[1:], moved)) <= 256


def test_it_is_stored_with_the_queue_and_serves_every_priority(store, reopen):
    store.declare_queue("q", paging="trickle", max_priority=3).enqueue(b"old")
    queue = reopen(store).queues["q"]
    queue.enqueue(b"urgent", priority=3)
    assert (queue.options.paging, stages(queue)) == ("trickle", (0, 0, 1, 0, 1))
    assert drain(queue) == [b"urgent", b"old"]
