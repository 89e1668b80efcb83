import pytest
from store_tools import bodies, drain, numbered, run_in_threads

import spillq


def test_drop_lowest_sheds_the_oldest_of_the_lowest_priority(store, dead, paging):
    queue = store.declare_queue(
        "q",
        max_length=3,
        max_priority=9,
        overflow="drop-lowest",
        dead_letter_exchange="dlx",
        paging=paging,
    )
    for body, priority in [
        (b"a", 5),
        (b"b", 1),
        (b"c", 1),
        (b"d", 9),
        (b"e", 0),
        (b"f", 5),
        (b"g", 5),
    ]:
        queue.enqueue(body, priority=priority)
    assert drain(dead) == [b"b", b"e", b"c", b"a"]
    assert drain(queue) == [b"d", b"f", b"g"]
    assert queue.stats().dropped == 4


def test_drop_lowest_goes_through_as_many_levels_as_it_needs(store):
    queue = store.declare_queue("q", max_bytes=10, max_priority=9, overflow="drop-lowest")
    for priority in range(5):
        queue.enqueue(b"%d." % priority, priority=priority)
    queue.enqueue(b"sevenup", priority=9)
    assert drain(queue) == [b"sevenup", b"4."]


@pytest.mark.parametrize(("limit", "value"), [("max_length", 2), ("max_bytes", 4)])
def test_a_refusal_names_the_limit_and_stores_nothing(store, limit, value):
    queue = store.declare_queue("q", overflow="reject-publish", **{limit: value})
    queue.enqueue(b"ab")
    written = store.stats().appended_bytes
    with pytest.raises(spillq.QueueFullError, match=f"'q'.*{limit}={value}"):
        queue.enqueue_many([b"cd", b"ef"])
    assert (store.stats().appended_bytes, queue.stats().rejected) == (written, 2)
    queue.enqueue(b"cd")
    assert drain(queue) == [b"ab", b"cd"]


def test_a_refused_batch_is_dead_lettered_whole(store, dead):
    queue = store.declare_queue(
        "q", max_length=1, overflow="reject-publish-dlx", dead_letter_exchange="dlx"
    )
    with pytest.raises(spillq.QueueFullError):
        queue.enqueue_many([b"a", b"b"])
    assert (drain(queue), drain(dead)) == ([], [b"a", b"b"])


@pytest.mark.parametrize("persistent", [True, False])
def test_the_other_queues_of_a_fanout_keep_what_one_refuses(store, dead, paging, persistent):
    full = store.declare_queue("full", max_length=0, overflow="block", paging=paging)
    passing = store.declare_queue(
        "passing",
        max_length=0,
        overflow="reject-publish-dlx",
        dead_letter_exchange="dlx",
        paging=paging,
    )
    roomy = store.declare_queue("roomy", paging=paging)
    outcome = store.fanout([full, roomy, passing], bytes(5000), persistent=persistent)
    assert (outcome.accepted, outcome.rejected) == (1, ("full", "passing"))
    assert 5000 <= store.stats().live_bytes < 5100
    assert [len(drain(queue)) for queue in (full, passing, roomy, dead)] == [0, 0, 1, 1]


def test_an_expired_message_does_not_cost_a_live_one_its_place(store, clock):
    for overflow in ("reject-publish", "drop-head"):
        queue = store.declare_queue(overflow, max_length=2, overflow=overflow)
        queue.enqueue(b"lasting")
        queue.enqueue(b"brief", ttl=1)
        clock.advance(1)
        queue.enqueue(b"new")
        assert drain(queue) == [b"lasting", b"new"]


def test_a_trim_of_many_steps_keeps_the_order(store, dead, paging):
    queue = store.declare_queue("q", max_length=10, dead_letter_exchange="dlx", paging=paging)
    sent = numbered(5000, 8)
    queue.enqueue_many(sent)
    assert (drain(dead), bodies(queue.browse())) == (sent[:-10], sent[-10:])


@pytest.mark.parametrize("overflow", ["drop-head", "reject-publish"])
def test_no_thread_ever_sees_the_limit_passed(store, dead, overflow):
    queue = store.declare_queue("q", max_length=5, overflow=overflow, dead_letter_exchange="dlx")
    depths, refused = set(), []

    def produce():
        for _ in range(1500):
            refused.extend(store.fanout([queue], b"x").rejected)
            depths.add(len(queue))

    run_in_threads(produce, produce, produce)
    assert max(depths) == 5
    assert len(dead) + len(refused) == 4500 - 5
