"""Dead letters that wait: for room in a queue that blocks, or for a transient exchange."""

import asyncio
import threading

import pytest
from store_tools import TO_DEAD, bodies, drain, numbered, wait_until

import spillq
from spillq import aio

MOST_WAITING = 65_536


def reject_all(queue, sent):
    queue.enqueue_many(sent)
    for delivery in queue.fetch_many(len(sent)):
        queue.reject(delivery)


def counts(queue):
    stats = queue.stats()
    return stats.dying, stats.dead_lettered, stats.dead_letters_lost


@pytest.fixture
def narrow(store):
    return store.declare_queue("dead", max_length=1, overflow="block")


def test_letters_wait_in_order_for_a_full_queue_that_blocks(store, narrow, paging):
    source = store.declare_queue("q", paging=paging, **TO_DEAD)
    reject_all(source, [b"1", b"2", b"3"])
    assert counts(source) == (2, 1, 0)
    assert [narrow.fetch().body for _ in range(3)] == [b"1", b"2", b"3"]
    assert counts(source) == (0, 3, 0)


def test_they_wait_across_a_reopen(store, narrow, reopen):
    reject_all(store.declare_queue("q", **TO_DEAD), [b"1", b"2", b"3"])
    store = reopen(store)
    assert counts(store.queues["q"]) == (2, 0, 0)
    assert drain(store.queues["dead"]) == [b"1", b"2", b"3"]


@pytest.mark.parametrize(
    "make_room",
    [
        lambda queue: queue.purge(),
        lambda queue: queue.cancel(queue.peek().id),
        lambda queue: queue.configure(max_length=2),
        lambda queue: queue.configure(overflow="drop-head"),
    ],
    ids=["purge", "cancel", "a higher limit", "another overflow"],
)
def test_whatever_makes_room_moves_them(store, narrow, make_room):
    source = store.declare_queue("q", **TO_DEAD)
    reject_all(source, [b"1", b"2"])
    make_room(narrow)
    assert (counts(source), bodies(narrow.browse())[-1]) == ((0, 2, 0), b"2")


def test_a_fetch_on_an_event_loop_makes_room_too(store, narrow):
    reject_all(store.declare_queue("q", **TO_DEAD), [b"1", b"2", b"3"])

    async def take():
        queue = aio.Store(store).queues["dead"]
        return [(await queue.fetch()).body for _ in range(3)]

    assert asyncio.run(take()) == [b"1", b"2", b"3"]


def test_sources_take_turns_at_the_room(store, narrow):
    narrow.enqueue(b"first")
    for name in "abc":
        reject_all(store.declare_queue(name, **TO_DEAD), [name.encode()] * 2)
    assert b"".join(narrow.fetch().body for _ in range(7)) == b"firstabcabc"


def test_a_letter_reaches_all_of_its_queues_or_none(store, narrow):
    wide = store.declare_queue("wide")
    store.declare_exchange("both", "fanout")
    for name in ("dead", "wide"):
        store.bind("both", name)
    reject_all(store.declare_queue("q", dead_letter_exchange="both"), [b"1", b"2"])
    assert len(wide) == 1
    narrow.fetch()
    assert drain(wide) == [b"1", b"2"]


def test_no_queue_waits_for_the_letters_of_another(store, narrow):
    reject_all(store.declare_queue("q", **TO_DEAD), [b"1", b"2"])
    free = store.declare_queue("free")
    other = store.declare_queue("other", dead_letter_exchange="", dead_letter_routing_key="free")
    reject_all(other, [b"3"])
    assert drain(free) == [b"3"]


@pytest.mark.parametrize(
    "options",
    [{"max_length": 0, "overflow": "reject-publish"}, {"max_bytes": 1, "overflow": "block"}],
    ids=["full and rejecting", "too small ever to take it"],
)
def test_other_queues_that_refuse_drop_it(store, options):
    store.declare_queue("dead", **options)
    source = store.declare_queue("q", **TO_DEAD)
    reject_all(source, [b"letter"])
    assert counts(source) == (0, 0, 1)


def test_deleting_the_full_queue_ends_the_wait(store, narrow):
    source = store.declare_queue("q", **TO_DEAD)
    reject_all(source, [b"1", b"2"])
    with pytest.raises(spillq.ConflictError):
        store.delete_queue("q", if_empty=True)
    store.delete_queue("dead")
    assert counts(source) == (0, 1, 1)


def test_deleting_their_own_queue_is_logged(store, narrow, caplog):
    reject_all(store.declare_queue("q", **TO_DEAD), [b"1", b"2", b"3"])
    store.delete_queue("q")
    assert "Queue 'q' is deleted with 2 waiting dead letters" in caplog.text


def test_a_letter_that_waits_is_not_kept_in_memory_alone(store, path, narrow):
    source = store.declare_queue("q", paging="v1", max_length=1, **TO_DEAD)
    sent = [bytes([number]) * 100_000 for number in range(20)]
    for body in sent:
        source.enqueue(body, persistent=False)
    store.declare_queue("other").enqueue(b"a sync writes out the ring only as far as this")
    store.sync()
    log = b"".join(segment.read_bytes() for segment in path.glob("*.seg"))
    assert all(body in log for body in sent[:19])
    assert drain(narrow) == sent[:19]


def test_at_least_once_waits_for_an_exchange_a_route_and_room(store, reopen):
    options = {"dead_letter_exchange": "x", "dead_letter_strategy": "at-least-once"}
    reject_all(store.declare_queue("q", **options), [b"1", b"2"])
    store = reopen(store)
    source = store.queues["q"]
    dead = store.declare_queue("dead", max_length=1, overflow="reject-publish")
    for step, expected in [
        (lambda: store.delete_exchange("x"), (2, 0, 0)),
        (lambda: store.declare_exchange("x", "fanout"), (2, 0, 0)),
        (lambda: store.bind("x", "dead"), (1, 1, 0)),
        (lambda: dead.ack(dead.fetch()), (0, 2, 0)),
    ]:
        step()
        store.sweep()
        assert counts(source) == expected
    assert drain(dead) == [b"2"]


def fill_the_outbox(store, clock, **options):
    source = store.declare_queue("q", **TO_DEAD, **options)
    source.enqueue_many([b""] * MOST_WAITING, ttl=1)
    clock.advance(2)
    store.sweep()
    source.enqueue(b"", ttl=0)
    store.sweep()
    assert source.stats().dying == MOST_WAITING
    return source


def test_at_the_bound_the_source_refuses_messages(store, narrow, clock):
    source = fill_the_outbox(store, clock)
    with pytest.raises(spillq.QueueFullError, match="65,536 dead letters"):
        source.enqueue(b"refused")
    assert store.publish("", "q", b"refused").rejected == ("q",)
    narrow.fetch()
    source.enqueue(b"taken")


def test_at_the_bound_a_source_that_blocks_has_its_producer_wait(store, narrow, clock):
    source = fill_the_outbox(store, clock, max_length=10**6, overflow="block")
    producer = threading.Thread(target=source.enqueue, args=(b"waited",))
    producer.start()
    wait_until(lambda: spillq._core.origin_of(source).line)
    narrow.fetch()
    producer.join()
    assert drain(source) == [b"waited"]


def test_the_bound_passes_along_a_chain(store, narrow, clock):
    middle = fill_the_outbox(store, clock)
    first = store.declare_queue("first", dead_letter_exchange="", dead_letter_routing_key="q")
    reject_all(first, [b"letter"])
    assert (counts(first), len(middle)) == ((1, 0, 0), 0)
    narrow.fetch()
    assert (counts(first), drain(middle)) == ((0, 1, 0), [b"letter"])


def test_a_ring_of_queues_does_not_wait_for_itself(store, narrow, clock):
    narrow.configure(dead_letter_exchange="", dead_letter_routing_key="q")
    narrow.enqueue(b"letter")
    delivery = narrow.fetch()
    fill_the_outbox(store, clock)
    narrow.reject(delivery)
    assert counts(narrow) == (0, 1, 0)


# ---- An exchange that was transient ----


def declare_route(store, *keys):
    store.declare_exchange("dlx", "direct", durable=False)
    for key in keys:
        store.bind("dlx", "dead", key)


@pytest.fixture
def reopened(store, reopen, clock):
    """Three letters have come due while the store was closed."""
    store.declare_queue("dead")
    store.declare_queue("q", dead_letter_exchange="dlx").enqueue_many(numbered(3), ttl=1)
    declare_route(store, "q")
    store.close()
    clock.advance(2)
    store = reopen(store)
    store.sweep()
    assert counts(store.queues["q"]) == (3, 0, 0)
    return store


def test_letters_wait_until_it_is_declared_and_bound_again(reopened, reopen, clock):
    store = reopen(reopened)
    declare_route(store)
    clock.advance(3600)
    store.sweep()
    assert counts(store.queues["q"]) == (3, 0, 0)
    store.bind("dlx", "dead", "q")
    assert drain(store.queues["dead"]) == numbered(3)


def test_a_program_has_five_seconds_to_finish_binding(reopened, clock):
    declare_route(reopened, "another key")
    clock.advance(4.9)
    reopened.sweep()
    assert counts(reopened.queues["q"]) == (3, 0, 0)
    clock.advance(0.2)
    reopened.sweep()
    assert counts(reopened.queues["q"]) == (0, 0, 3)


@pytest.mark.parametrize("named_first", [True, False])
def test_they_wait_for_as_many_bindings_as_it_had(store, reopen, named_first):
    def declare(*names):
        store.declare_exchange("dlx", "fanout", durable=False)
        for name in names:
            store.declare_queue(name)
            store.bind("dlx", name)

    if named_first:
        store.declare_queue("q", dead_letter_exchange="dlx")
    declare("a", "b", "gone", "c")
    store.declare_queue("q", dead_letter_exchange="dlx")
    store.unbind("dlx", "gone")
    store = reopen(store)
    reject_all(store.queues["q"], numbered(3))
    declare("a")
    store = reopen(store)
    declare("a", "b")
    assert counts(store.queues["q"]) == (3, 0, 0)
    declare("c")
    assert [drain(store.queues[name]) for name in "abc"] == [numbered(3)] * 3


def test_a_binding_that_does_not_come_back_holds_them_up_for_five_seconds(reopened, reopen, clock):
    declare_route(reopened, "q", "another key")
    store = reopen(reopened)
    reject_all(store.queues["q"], [b"letter"])
    declare_route(store, "q")
    assert counts(store.queues["q"]) == (1, 0, 0)
    clock.advance(5.1)
    store.sweep()
    assert counts(store.queues["q"]) == (0, 1, 0)


def test_the_five_seconds_run_from_the_binding(reopened, clock):
    declare_route(reopened, "q")
    reopened.unbind("dlx", "dead", "q")
    clock.advance(5.1)
    queue = reopened.declare_queue("new", dead_letter_exchange="dlx")
    reject_all(queue, [b"letter"])
    assert counts(queue) == (0, 0, 1)


def test_the_wait_for_an_exchange_is_logged_once(reopened, reopen, caplog):
    caplog.clear()
    store = reopen(reopened)
    reject_all(store.queues["q"], [b"later"])
    store.sweep()
    assert caplog.text.count("'q': dead letters wait until exchange 'dlx' is declared") == 1


def test_deleting_it_ends_the_wait_for_good(reopened, reopen):
    reopened.delete_exchange("dlx")
    assert counts(reopened.queues["q"]) == (0, 0, 3)
    queue = reopen(reopened).queues["q"]
    reject_all(queue, [b"later"])
    assert counts(queue) == (0, 0, 1)


@pytest.mark.parametrize("durable", [None, True, False], ids=["never declared", "durable", "not"])
def test_an_exchange_that_was_missing_already_is_not_waited_for(store, reopen, durable):
    store.declare_queue("q", dead_letter_exchange="dlx")
    if durable is not None:
        store.declare_exchange("dlx", "fanout", durable=durable)
        store.delete_exchange("dlx")
    for _ in range(2):
        store = reopen(store)
        reject_all(store.queues["q"], [b"letter"])
        assert counts(store.queues["q"]) == (0, 0, 1)


def test_the_timer_gives_each_queue_its_turn(open_store):
    store = open_store(clock=None)
    dead = store.declare_queue("dead")
    heavy, light = (store.declare_queue(name, **TO_DEAD) for name in ("heavy", "light"))
    with store.transaction() as transaction:
        for _ in range(20_000):
            transaction.enqueue(heavy, b"heavy", ttl=0.2)
        transaction.enqueue(light, b"light", ttl=0.200_001)
    wait_until(lambda: len(dead) == 20_001)
    assert bodies(dead.browse()).index(b"light") < 2000
