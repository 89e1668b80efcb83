"""Last in, first out, and priorities over the signed 32-bit range."""

import random

import pytest
from store_tools import bodies, drain, flip_bit, locate, numbered

import spillq

LEAST, MOST = -(2**31), 2**31 - 1


@pytest.fixture
def stack(store):
    return store.declare_queue("stack", order="lifo")


@pytest.fixture
def signed(store):
    return store.declare_queue("signed", max_priority=None)


def test_a_deep_stack_leaves_newest_first_across_a_reopen(store, stack, reopen):
    pushed = numbered(5000, 20)
    stack.enqueue_many(pushed)
    assert stack.peek().body == pushed[-1]
    assert bodies(stack.fetch_many(1000)) == pushed[:-1001:-1]
    assert drain(reopen(store).queues["stack"]) == pushed[::-1]


def test_a_batch_from_a_stack_is_logged_as_one_run(store, stack):
    stack.enqueue_many(numbered(1001))
    stack.fetch()  # may begin a segment, whose header would be counted
    before = store.stats().appended_bytes
    stack.fetch_many(1000)
    assert store.stats().appended_bytes - before < 64


def test_a_requeued_message_goes_back_under_newer_ones(stack):
    stack.enqueue_many([b"a", b"b"])
    top = stack.fetch()
    stack.enqueue(b"c")
    stack.requeue(top)
    assert drain(stack) == [b"c", b"b", b"a"]


def test_a_stack_keeps_rabbitmqs_priorities(store):
    queue = store.declare_queue("q", order="lifo", max_priority=2)
    for body, priority in [(b"a", 9), (b"b", 0), (b"c", 2), (b"d", 0)]:
        queue.enqueue(body, priority=priority)
    assert bodies(queue.browse()) == drain(queue) == [b"c", b"a", b"d", b"b"]


def test_a_full_stack_drops_its_oldest(store):
    queue = store.declare_queue("q", order="lifo", max_length=2)
    queue.enqueue_many([b"a", b"b", b"c"])
    assert drain(queue) == [b"c", b"b"]


def test_a_fetch_passes_over_what_is_unfit_at_the_top(store, clock):
    queue = store.declare_queue("q", order="lifo")
    queue.enqueue(b"oldest")
    queue.enqueue(b"exhausted")
    queue.requeue(queue.fetch())
    queue.configure(delivery_limit=0)
    queue.enqueue_many(numbered(3000), ttl=1)
    clock.advance(1)
    assert queue.fetch().body == b"oldest"
    assert (queue.stats().expired, queue.stats().exhausted) == (3000, 1)


def test_a_damaged_top_is_set_aside(store, stack, path, reopen):
    stack.enqueue_many([b"sound message", b"damaged message"])
    store.close()
    flip_bit(*locate(path, b"damaged message"))
    stack = reopen(store).queues["stack"]
    with pytest.raises(spillq.CorruptionError):
        stack.fetch()
    assert drain(stack) == [b"sound message"]


def test_a_waiting_consumer_is_given_the_newest_of_a_burst(store):
    queue = store.declare_queue("q", order="lifo", max_length=1)
    with queue.demand(1):
        queue.enqueue_many([b"a", b"b", b"c"])
        assert drain(queue) == [b"c", b"b"]


def test_browsing_a_stack_leaves_out_what_comes_later(store):
    queue = store.declare_queue("q", order="lifo", max_priority=None)
    queue.enqueue_many([(b"a", {"priority": 1}), b"b", b"c"])
    browser = queue.browse()
    assert next(browser).body == b"a"
    queue.enqueue_many(numbered(200))
    assert bodies(browser) == [b"c", b"b"]


def test_every_message_may_have_a_priority_of_its_own(store, signed, reopen):
    priorities = [LEAST, MOST, *random.Random(1).sample(range(LEAST + 1, MOST), 20_000)]
    ids = signed.enqueue_many([(b"", {"priority": each}) for each in priorities])
    assert signed.peek(ids[0]).priority == LEAST
    signed = reopen(store).queues["signed"]
    assert signed.options.max_priority is None
    assert [each.priority for each in signed.fetch_many(len(ids))] == sorted(priorities)[::-1]


@pytest.mark.parametrize("step", [1, -1, 7])
def test_ids_of_many_priorities_are_settled_in_any_order(signed, step):
    signed.enqueue_many([(b"", {"priority": each}) for each in [LEAST, *range(-24, 24), MOST]])
    ids = [each.id for each in signed.fetch_many(50)]
    for position in range(50):
        signed.ack(ids[position * step % 50])
        assert signed.stats().unacked == 49 - position


def test_the_oldest_age_is_of_any_priority(signed, clock):
    signed.enqueue(b"", priority=-7)
    clock.advance(5)
    signed.enqueue(b"", priority=7)
    assert signed.stats().oldest_age == 5


def test_overflow_drops_the_lowest_of_signed_priorities(store):
    queue = store.declare_queue("q", max_priority=None, max_length=2, overflow="drop-lowest")
    for priority in (5, LEAST, 70_000, -1, 6):
        queue.enqueue(b"%d" % priority, priority=priority)
    assert drain(queue) == [b"70000", b"6"]


@pytest.mark.parametrize("priority", [-1, 256])
def test_other_queues_keep_their_range_unless_they_share_a_message(store, queue, signed, priority):
    for send in (
        lambda: queue.enqueue(b"", priority=priority),
        lambda: queue.enqueue_many([(b"", {"priority": priority})]),
        lambda: store.fanout([queue], b"", priority=priority),
    ):
        with pytest.raises(ValueError, match="from 0 to 255"):
            send()
    store.fanout([queue, signed], b"", priority=priority)
    assert (len(queue), queue.fetch().priority) == (1, min(max(priority, 0), 255))
    assert signed.fetch().priority == priority


@pytest.mark.parametrize("priority", [LEAST - 1, MOST + 1])
def test_a_priority_past_32_bits_is_refused(signed, priority):
    with pytest.raises(ValueError, match="32-bit"):
        signed.enqueue(b"", priority=priority)


def test_a_dead_letter_keeps_its_signed_priority(store, signed):
    source = store.declare_queue(
        "source", max_priority=None, dead_letter_exchange="", dead_letter_routing_key="signed"
    )
    source.enqueue_many([(b"", {"priority": each}) for each in (-1000, 1000)])
    for delivery in reversed(source.fetch_many(2)):
        source.reject(delivery)
    assert [each.priority for each in signed.browse()] == [1000, -1000]


@pytest.mark.parametrize(
    ("order", "other"),
    [
        ({"order": "lifo"}, {"paging": "v1"}),
        ({"order": "lifo"}, {"expiry": "head"}),
        ({"order": "lifo"}, {"max_wait": 1}),
        ({"max_priority": None}, {"paging": "lazy"}),
        ({"max_priority": None}, {"max_wait": 1}),
    ],
)
def test_options_that_assume_rabbitmqs_order_are_refused(store, order, other):
    with pytest.raises(ValueError, match=next(iter(other))):
        store.declare_queue("q", **order, **other)
    queue = store.declare_queue("q", **order)
    with pytest.raises(ValueError, match=next(iter(other))):
        queue.configure(**other)


@pytest.mark.parametrize("change", [{"order": "lifo"}, {"max_priority": None}])
def test_a_queue_keeps_its_order_for_life(store, queue, change):
    with pytest.raises(ValueError, match="cannot be changed"):
        queue.configure(**change)
    with pytest.raises(spillq.ConflictError):
        store.declare_queue("q", **change)
