"""Races over the binding's own state. They run in children, since losing one is often a crash.

With a GIL they only show that it is enough. `make test-free-threaded` is where they can fail.
"""

import sys
import sysconfig
import threading

import child_process
import pytest
from store_tools import MIB, run_in_threads

import spillq

IS_FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
ROUNDS = 20_000 if IS_FREE_THREADED else 200


@pytest.mark.skipif(not IS_FREE_THREADED, reason="this Python always has a GIL")
def test_the_gil_stays_off(monkeypatch):
    def child():
        import spillq.aio
        import spillq.amqp._codec
        import spillq.contrib.queue
        import spillq.paging  # noqa: F401

        print(sys._is_gil_enabled())

    monkeypatch.delenv("PYTHON_GIL", raising=False)
    assert child_process.run(child) == "False"


def routing_while_bindings_change(path, rounds):
    store = spillq.open(path)
    store.declare_exchange("x", "topic", durable=False)
    for name in "abcd":
        store.declare_queue(name, durable=False, max_length=1)
        store.bind("x", name, f"{name}.#")

    def publish(name):
        for _ in range(rounds):
            assert store.publish("x", f"{name}.b.c", b"").accepted == 1
            assert len(store.matching_bindings("x", f"{name}.b")) == 1

    def change():
        for number in range(rounds // 20):
            store.declare_queue("brief", durable=False)
            store.bind("x", "brief", f"*.b.{number}")
            store.bindings()
            store.delete_queue("brief")

    run_in_threads(change, *[lambda name=name: publish(name) for name in "abc"])


def reading_while_payloads_are_dropped(path, rounds):
    queue = spillq.open(path).declare_queue("q", durable=False)
    bodies, latest, done = [bytes([7]) * 100, bytes([7]) * 5000], [None], threading.Event()

    def drop():
        for number in range(rounds * 5):
            queue.enqueue(bodies[number % 2], headers={"a": 1}, properties=b"p" * 50)
            latest[0] = delivery = queue.fetch()
            queue.ack(delivery)
            delivery.drop_payload()
        done.set()

    def read():
        while not done.is_set():
            if delivery := latest[0]:
                assert delivery.properties in (None, b"p" * 50)
                assert delivery.headers in (None, {"a": 1})
                assert bytes(delivery.view) in (b"", *bodies)
                assert delivery.body in (b"", *bodies)
                delivery.drop_payload()

    run_in_threads(drop, read, read)


def reading_while_a_queue_is_configured(path, rounds):
    queue, done = spillq.open(path).declare_queue("queue" * 20), threading.Event()

    def configure():
        for number in range(rounds // 10):
            queue.configure(max_length=number)
        done.set()

    def read():
        while not done.is_set():
            assert (queue.options.durable, queue.name) == (True, "queue" * 20)

    run_in_threads(configure, read, read)


def closing_one_demand(path, rounds):
    queue = spillq.open(path).declare_queue("q")
    latest = [queue.demand()]

    def use():
        for _ in range(rounds * 5):
            latest[0].room = 1
            latest[0].close()
            latest[0] = queue.demand()

    run_in_threads(use, use, use)


def counting(path, rounds):
    import contextlib

    clock = spillq.ManualClock()
    store = spillq.open(path, clock=clock)
    full = store.declare_queue("full", max_length=0, overflow="block")

    def count():
        for _ in range(rounds):
            store.publish("", "nowhere", b"")
            clock.advance(1)
            with contextlib.suppress(spillq.QueueFullError):
                full.enqueue(b"", timeout=0)

    run_in_threads(count, count, count)
    counts = store.stats().returned, clock.now(), full.stats().rejected
    assert counts == (3 * rounds,) * 3, counts


def listing_with_one_iterator(path, rounds):
    table = spillq.open(path).table("t")
    for number in range(rounds):
        table.put(f"{number:0100}", b"")
    keys, listed = table.keys(), set()

    def take():
        listed.update(list(keys))

    run_in_threads(take, take, take)
    assert len(listed) == rounds


def awaiting_from_several_threads(path, rounds):
    import asyncio
    import contextlib

    from spillq import aio

    async def wrap(store):
        return aio.Store(store).queues["q"]

    store = spillq.open(path)
    store.declare_queue("q")
    queue = asyncio.run(wrap(store))

    def fetch():
        for _ in range(rounds * 5):
            call = queue.fetch()
            with contextlib.suppress(StopIteration, RuntimeError):  # the second for want of a loop
                call.send(None)
            call.close()

    run_in_threads(fetch, fetch, fetch)


def shipping_while_a_replica_closes(path, rounds):
    import contextlib

    from spillq import _core, _open

    with spillq.open(path) as store:
        store.declare_queue("q").enqueue(b"first")
    latest, done = [_core.FollowerReplica(str(path), MIB, MIB, 1)], threading.Event()

    def change_roles():
        try:
            for term in range(10, 13 + rounds // 500):
                latest[0].close()
                engine = _core.Engine(str(path), **_open.engine_options(), term=term)
                latest[0] = _core.LeaderReplica(engine)
                latest[0].note(1 << 40)
                with spillq.Store(engine) as store:
                    store.queues["q"].enqueue(b"more")
                latest[0].depose("it is over")
                latest[0] = _core.FollowerReplica(str(path), MIB, MIB)
        finally:
            done.set()

    def ship():
        while not done.wait(0.0001):
            with contextlib.suppress(spillq.StoreClosedError, spillq.StoreFailedError):
                replica = latest[0]
                end = replica.state().end
                replica.keep(0)
                assert b"first" in replica.read(0, end)[2]
                assert replica.path == str(path)

    run_in_threads(change_roles, ship, ship)


@pytest.mark.parametrize(
    "race",
    [
        routing_while_bindings_change,
        reading_while_payloads_are_dropped,
        reading_while_a_queue_is_configured,
        closing_one_demand,
        counting,
        listing_with_one_iterator,
        awaiting_from_several_threads,
        shipping_while_a_replica_closes,
    ],
)
def test_a_race(race, path):
    child_process.run(race, path, ROUNDS)
