"""Fetches that wait on one queue of a shared store are served in turn."""

import os
import signal
import time

import pytest
from store_tools import PATIENCE, wait_until

from spillq import _core, aio
from spillq._flow._wake_up import WakeUpPipe


def test_waiters_are_served_in_turn(other, join):
    queue = join().declare_queue("q", max_length=0)  # so it takes a message only for a waiter
    waiters = [other() for _ in range(3)]
    for waiter in waiters:
        waiter("q = store.queues['q']; q.fetch()")
    for waiter in waiters:
        waiter.start_waiting("q.fetch(None).body")
    for number, waiter in enumerate(waiters):
        queue.enqueue(b"%d" % number)
        assert waiter.result() == b"%d" % number


def fetch_while_a_handler_enqueues(queue, pause):
    """A signal handler runs between two of a fetch's calls into the engine."""

    def enqueue(*_):
        queue.enqueue(b"first")
        time.sleep(pause)

    signal.signal(signal.SIGUSR1, enqueue)
    return queue.fetch(None).body


@pytest.mark.parametrize("in_the_owner", [True, False])
def test_a_waiter_keeps_its_turn_while_it_handles_a_signal(other, in_the_owner):
    """The pause outlasts a check for signals by the second. A stalled round outlasts the turn."""
    owner, second = other(), other()
    first = owner if in_the_owner else other()
    third = other()
    for each in (first, second, third):
        each("q = store.declare_queue('q'); q.fetch()")
    first(f"from {__name__} import fetch_while_a_handler_enqueues; None")
    for _ in range(3):
        first.start_waiting("fetch_while_a_handler_enqueues(q, 0.06)")
        second.start_waiting("q.fetch(None).body")
        os.kill(first.process.pid, signal.SIGUSR1)
        time.sleep(0.3)
        third("q.enqueue(b'second')")
        if (first.result(), second.result()) == (b"first", b"second"):
            return
    pytest.fail("the second waiter took the first's message every time")


def test_a_waiter_that_stays_in_its_signal_handler_holds_up_nobody(other):
    first, second = other(), other()
    first(f"from {__name__} import fetch_while_a_handler_enqueues; None")
    first.start_waiting("q = store.declare_queue('q'); fetch_while_a_handler_enqueues(q, 600)")
    second.start_waiting("q = store.queues['q']; q.fetch(None).body")
    os.kill(first.process.pid, signal.SIGUSR1)
    assert second.result() == b"first"


def test_a_fetch_that_times_out_takes_what_is_kept_for_a_busy_waiter(other):
    busy, late = other(), other()
    for each in (busy, late):
        each("import signal, time; q, told = map(store.declare_queue, ['q', 'told']); None")
    busy("signal.signal(signal.SIGUSR1, lambda *_: (told.enqueue(b''), time.sleep(600))); None")
    late("signal.signal(signal.SIGALRM, lambda *_: q.enqueue(b'job')); None")
    late("alarm = lambda: signal.setitimer(signal.ITIMER_REAL, 0.01); None")
    busy.start_waiting("q.fetch(None)")
    os.kill(busy.process.pid, signal.SIGUSR1)
    assert late("told.fetch(None); alarm(); q.fetch(0.12).body") == b"job"


def test_a_queue_that_is_deleted_between_checks_for_signals_is_not_found(other, join):
    store, client = join(), other()
    store.declare_queue("q")
    client("import pytest, signal; q = store.queues['q']; None")
    client("signal.signal(signal.SIGUSR1, lambda *_: store.delete_queue('q')); None")
    client.start_waiting("str(pytest.raises(spillq.NotFoundError, q.fetch, None).value)")
    os.kill(client.process.pid, signal.SIGUSR1)
    assert "deleted" in client.result()


def line_of_watches(store, queue, count):
    """Consumers and tasks wait by such watches."""
    pipe = WakeUpPipe()
    line = [_core.Watch(pipe, "turn", _core.origin_of(queue)) for _ in range(count)]
    for watch in line:
        watch.start(store._engine)
    return pipe, line


def test_idle_consumers_do_not_take_a_turn_each(join):
    store, _ = join(), join()
    queue = store.declare_queue("q")
    pipe, line = line_of_watches(store, queue, 2 * 200 * int(PATIENCE))  # 200 turns a second
    queue.enqueue(b"")
    wait_until(lambda: pipe.notified_among(line[-1:]))


def test_the_end_of_one_turn_does_not_cut_the_next_short(join):
    store, _ = join(), join()
    queue = store.declare_queue("q")
    turns = []
    for _ in range(20):
        pipe, line = line_of_watches(store, queue, 3)
        queue.enqueue(b"")
        queue.purge()
        if pipe.notified_among(line[1:]):  # the first turn ended before the purge
            continue
        time.sleep(0.003)
        began = time.monotonic()
        queue.enqueue(b"")
        while not pipe.notified_among(line[2:]):
            pipe.wait(PATIENCE)
        turns.append(time.monotonic() - began)
        queue.purge()
    assert min(turns) >= 0.0049


@pytest.mark.parametrize("processes", [1, 2])
def test_only_the_first_in_line_is_woken_until_its_turn_is_over(join, processes):
    """A round tells nothing if it outlasts a turn."""
    store, *_ = [join() for _ in range(processes)]
    queue, woken_at_once = store.declare_queue("q"), []
    for _ in range(20):
        pipe, line = line_of_watches(store, queue, 3)
        queue.enqueue(b"")
        woken = pipe.notified_among(line)
        woken_at_once.append([line.index(watch) for watch in woken])
        while len(woken) < len(line):
            pipe.wait(PATIENCE)
            woken = pipe.notified_among(line) or woken
        queue.purge()
    assert [0] in woken_at_once
    assert all(0 in woken for woken in woken_at_once)


async def fetch_in_a_task(path):
    async with aio.open(path, shared=True) as store:
        return await store.queues["q"].fetch(None)


@pytest.mark.parametrize(
    "wait",
    [
        "store.consumer(store.queues['q']).fetch(None).body",
        "asyncio.run(fetch_in_a_task(path)).body",
    ],
    ids=["consumer", "aio"],
)
def test_a_stopped_waiter_at_the_head_of_the_line_holds_up_nobody(other, join, wait):
    queue = join().declare_queue("q")
    first, second = other(), other()
    for waiter in (first, second):
        waiter.start(f"import asyncio; from {__name__} import fetch_in_a_task; {wait}")
        time.sleep(0.2)
    os.kill(first.process.pid, signal.SIGSTOP)
    queue.enqueue(b"job")
    assert second.result() == b"job"


def test_a_consumer_that_does_not_wait_needs_no_turn(join):
    store, _ = join(), join()
    queue = store.declare_queue("q")
    with store.consumer(queue) as first, store.consumer(queue) as second:
        assert (first.fetch(), second.fetch()) == (None, None)
        id = queue.enqueue(b"x")
        assert second.fetch().id == id
