import signal
import threading

import pytest
from store_tools import drain, wait_until

import spillq


def waiting(queue):
    return len(spillq._core.origin_of(queue).line)


@pytest.fixture
def full(store):
    queue = store.declare_queue("q", max_length=2, overflow="block")
    queue.enqueue_many([b"a", b"b"])
    return queue


def test_blocked_enqueues_go_in_their_order_and_nobody_jumps_the_line(full, in_thread, store):
    batch = in_thread(full.enqueue_many, iter([b"c", b"d"]))
    wait_until(lambda: waiting(full) == 1)
    single = in_thread(full.enqueue, b"e", headers={"n": 1})
    wait_until(lambda: waiting(full) == 2)
    taken = [full.fetch()]
    with pytest.raises(spillq.QueueFullError):
        full.enqueue(b"there is room, but for the first in line", timeout=0.02)
    taken += [full.fetch(timeout=None) for _ in range(4)]
    assert [delivery.body for delivery in taken] == [b"a", b"b", b"c", b"d", b"e"]
    assert [*batch(), single()] == [delivery.id for delivery in taken[2:]]
    assert (taken[-1].headers, full.stats().rejected) == ({"n": 1}, 1)
    assert store.stats().blocked_seconds == pytest.approx(full.stats().blocked_seconds)
    assert full.stats().blocked_seconds >= 0.06


@pytest.mark.parametrize("timeout", [0, 0.02])
def test_a_wait_ends_at_its_timeout(full, timeout):
    with pytest.raises(spillq.QueueFullError, match="max_length=2") as raised:
        full.enqueue(b"c", timeout=timeout)
    assert (raised.value.retry_after, full.stats().rejected, drain(full)) == (1, 1, [b"a", b"b"])


def test_what_can_never_fit_is_refused_at_once(full):
    with pytest.raises(spillq.QueueFullError, match="never"):
        full.enqueue_many([b""] * 3)


@pytest.mark.parametrize(
    "free",
    [
        lambda queue: queue.purge(),
        lambda queue: queue.cancel(queue.peek().id),
        lambda queue: queue.configure(max_length=None),
        lambda queue: queue.configure(overflow="drop-head"),
    ],
)
def test_any_way_of_making_room_wakes_the_line(full, in_thread, free):
    result = in_thread(full.enqueue, b"c")
    wait_until(lambda: waiting(full))
    free(full)
    assert result() == list(full.browse())[-1].id


@pytest.mark.parametrize(
    ("end", "error"),
    [
        (lambda store: store.close(), spillq.StoreClosedError),
        (lambda store: store.delete_queue("q"), spillq.NotFoundError),
    ],
)
def test_all_who_wait_hear_of_the_end(store, full, in_thread, end, error):
    results = [in_thread(full.enqueue, b"") for _ in range(3)]
    wait_until(lambda: waiting(full) == 3)
    end(store)
    for result in results:
        with pytest.raises(error):
            result()


def test_ctrl_c_ends_the_wait_and_leaves_the_line(full, in_thread):
    main = threading.get_ident()
    in_thread(lambda: wait_until(lambda: waiting(full)) or signal.pthread_kill(main, signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        full.enqueue(b"c")
    full.fetch()
    full.enqueue(b"d", timeout=0)


def test_only_a_direct_enqueue_waits(store, full):
    assert store.fanout([full], b"").rejected == store.publish("", "q", b"").rejected == ("q",)
    with pytest.raises(spillq.QueueFullError), store.transaction() as transaction:
        transaction.enqueue(full, b"")


def serve(queue, clock, rate, seconds):
    for _ in range(int(rate * seconds)):
        queue.enqueue(b"")
        clock.advance(1 / rate)
        queue.ack(queue.fetch())


def fill(queue, **message):
    """Returns the refusal."""
    for _ in range(10_000):
        try:
            queue.enqueue(b"", **message)
        except spillq.QueueFullError as error:
            return error
    return None


def test_max_wait_admits_the_depth_that_the_measured_rate_clears_in_time(store, clock):
    queue = store.declare_queue("q", max_wait=2, max_priority=1)
    serve(queue, clock, rate=10, seconds=30)
    error = fill(queue)
    assert len(queue) in (20, 21)
    assert "max_wait=2.0" in str(error)
    assert 0 < error.retry_after <= 0.11
    assert store.publish("", "q", b"").rejected == ("q",)
    queue.enqueue(b"it has nothing ahead of it", priority=1)
    queue.enqueue(b"it does not wait yet", delay=60)


def test_a_quiet_spell_does_not_make_the_consumers_look_slow(store, clock):
    queue = store.declare_queue("q", max_wait=2)
    serve(queue, clock, rate=100, seconds=30)
    for _ in range(600):
        clock.advance(6)
        queue.stats()
    fill(queue)
    assert 160 < len(queue) <= 200


def test_a_stall_closes_the_queue_and_it_opens_again(store, clock):
    queue = store.declare_queue("q", max_wait=2)
    serve(queue, clock, rate=100, seconds=10)
    queue.enqueue(b"")
    clock.advance(120)
    assert (fill(queue).retry_after, len(queue)) == (60, 1)
    drain(queue)
    serve(queue, clock, rate=100, seconds=30)
    fill(queue)
    assert len(queue) > 190


def test_with_no_completion_yet_it_admits_until_the_budget_has_passed(store, clock):
    queue = store.declare_queue("q", max_wait=2)
    clock.advance(100)
    assert fill(queue) is None
    clock.advance(2.5)
    assert fill(queue).retry_after == pytest.approx(0.5)


@pytest.mark.parametrize(
    "options", [{"coalesce_key": "k"}, {"delay": 60}, {"key": "k", "dedup": 60}], ids=str
)
def test_a_batch_waits_only_for_the_room_that_it_needs(full, in_thread, options):
    batch = in_thread(full.enqueue_many, [(b"c", options)] * 3)
    wait_until(lambda: waiting(full) == 1)
    full.fetch()
    assert len(batch()) == 3


def test_a_batch_with_options_that_can_never_fit_is_refused(full, in_thread):
    with pytest.raises(spillq.QueueFullError, match="never take 3"):
        full.enqueue_many([(b"", {"coalesce_key": key}) for key in "abca"])
    batch = in_thread(full.enqueue_many, [(b"", {"key": key}) for key in "abc"], dedup=60)
    wait_until(lambda: waiting(full) == 1)
    full.purge()
    with pytest.raises(spillq.QueueFullError, match="never take 3"):
        batch()
    assert (len(full), full.stats().rejected) == (0, 7)


def test_a_duplicate_needs_no_turn_but_a_new_key_does(full, in_thread):
    full.fetch()
    full.enqueue(b"first", key="k", dedup=60)
    batch = in_thread(full.enqueue_many, [b"c", b"d"])
    wait_until(lambda: waiting(full) == 1)
    assert full.enqueue(b"", key="k", dedup=60, timeout=0) is None
    assert full.enqueue_many([(b"", {"key": "k"})] * 3, dedup=60, timeout=0) == [None] * 3
    full.fetch()
    with pytest.raises(spillq.QueueFullError, match="in time"):
        full.enqueue(b"", key="new", dedup=60, timeout=0)
    assert (len(full), full.stats().duplicates, full.stats().rejected) == (1, 4, 1)
    full.fetch()
    assert len(batch()) == 2
