"""Closes, cancellations, forks and garbage, in the middle of other calls."""

import asyncio
import contextlib
import gc
import itertools
import subprocess
import sys
import threading

import pytest
from loop_tools import on_a_loop, until
from store_tools import MIB, PATIENCE

import spillq
from spillq import aio
from spillq._flow import _alarms


@pytest.mark.parametrize(
    ("options", "size"), [({"sync": "always"}, 0), ({}, MIB)], ids=["in a commit", "in a thread"]
)
@on_a_loop
async def test_a_fetch_that_is_cancelled_just_before_a_close_is_not_counted(path, options, size):
    for _ in range(5):
        async with aio.open(path, **options) as store:
            queue = await store.declare_queue("q", delivery_limit=0)
            await queue.enqueue(bytes(size))
            task = asyncio.create_task(queue.fetch())
            await asyncio.sleep(0)
            while queue.blocking.peek():
                pass
            if not task.cancel():  # its thread was done before the task came to wait for it
                await queue.ack(task.result())
                continue
        with spillq.open(path) as reopened:
            queue = reopened.queues["q"]
            delivery = queue.fetch()
            assert (task.cancelled(), delivery.delivery_count) == (True, 1)
            queue.ack(delivery)


@on_a_loop
async def test_an_enqueue_that_a_close_overtakes_raises_only_if_it_stored_nothing(path):
    stored = []

    async def produce():
        while True:
            stored.append(await queue.enqueue(b""))

    async with aio.open(path, sync="always") as store:
        queue = await store.declare_queue("q")
        tasks = [asyncio.create_task(produce()) for _ in range(10)]
        await until(lambda: len(stored) > 20)
    errors = await asyncio.gather(*tasks, return_exceptions=True)
    assert {type(error) for error in errors} == {spillq.StoreClosedError}
    with spillq.open(path) as reopened:
        assert [delivery.id for delivery in reopened.queues["q"].browse()] == sorted(stored)


@on_a_loop
async def test_a_close_answers_those_who_wait_for_confirms(path):
    store = await aio.open(path)
    last = await (await store.declare_queue("q")).enqueue(b"")
    waits = store.wait_confirmed(last), store.sync(), store.wait_confirmed(last + 1)
    tasks = [asyncio.create_task(wait) for wait in waits]
    await asyncio.sleep(0)
    store.blocking.close()
    assert await asyncio.gather(*tasks[:2]) == [True, None]
    with pytest.raises(spillq.StoreClosedError):
        await tasks[2]
    with pytest.raises(spillq.StoreClosedError):
        await store.sync()
    for make in (store.producer, store.transaction, lambda: store.consumer([])):
        with pytest.raises(spillq.StoreClosedError):
            make()


@on_a_loop
async def test_an_alarm_whose_adding_is_cancelled_is_removed(path, monkeypatch):
    begun, cancelled = threading.Event(), threading.Event()
    monkeypatch.setattr(
        _alarms.Alarms, "_measure", lambda *_: begun.set() or 2 * cancelled.wait(PATIENCE)
    )
    async with aio.open(path) as store:
        changes = []
        task = asyncio.create_task(store.add_alarm("memory", 1, callback=changes.append))
        await until(begun.is_set)
        task.cancel()
        await asyncio.wait([task])
        cancelled.set()
        await until(lambda: changes)
        assert await store.producer().enqueue(await store.declare_queue("q"), b"")


@on_a_loop
async def test_a_consumer_can_be_collected_while_a_call_is_handed_to_a_thread(path):
    async with aio.open(path) as store:
        queue, thresholds = await store.declare_queue("q"), gc.get_threshold()
        for threshold in range(1, 60):
            gc.collect(0)
            consumer = store.consumer(queue)
            consumer.cycle = consumer
            del consumer
            gc.set_threshold(threshold)
            try:
                assert await queue.peek() is None
            finally:
                gc.set_threshold(*thresholds)


@on_a_loop
async def test_a_call_is_made_once_where_no_thread_can_start(path, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    with spillq.open(path) as blocking:
        blocking.declare_queue("q")
        queue = aio.Store(blocking).queues["q"]
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", refuse)
            await queue.enqueue(bytes(MIB))
        assert (await queue.stats()).enqueued == 1


def test_a_store_outlives_its_loop_and_says_how_to_use_it_on_another(path):
    async def open_queue():
        return await (await aio.open(path)).declare_queue("q")

    queue = asyncio.run(open_queue())
    with pytest.raises(RuntimeError, match="another event loop"):
        asyncio.run(queue.fetch(1))
    assert queue.blocking.enqueue(b"")


FORKING = """
import asyncio, os, sys
import spillq
from spillq import aio

async def use(store, queue, consumer):
    for call in (queue.fetch, queue.stats, store.sync, store.compact, consumer.fetch):
        try:
            await asyncio.wait_for(call(), 5)
        except spillq.StoreClosedError:
            print("refused", flush=True)
    await consumer.close()
    await store.close()

async def main():
    async with aio.open(sys.argv[1]) as store:
        queue = await store.declare_queue("q")
        consumer = store.consumer(queue)
        await asyncio.sleep(0.02)
        if os.fork() == 0:
            asyncio.run(use(store, queue, consumer))
            os._exit(0)
        os.wait()
        await queue.enqueue(b"parent")
        print((await consumer.fetch()).body.decode())

asyncio.run(main())
"""


def test_a_forked_child_is_refused_at_once(path):
    command = [sys.executable, "-c", FORKING, path]
    printed = subprocess.check_output(command, text=True, timeout=PATIENCE)
    assert printed.split() == ["refused"] * 5 + ["parent"]


@pytest.mark.parametrize("through", ["queue", "consumer"])
@on_a_loop
async def test_a_lone_consumer_whose_fetches_are_cancelled_gets_its_messages_in_order(
    path, through
):
    async with aio.open(path) as store:
        queue = await store.declare_queue("q")
        sent = [await queue.enqueue(bytes(600_000 if n % 5 == 0 else 10)) for n in range(200)]
        source = queue if through == "queue" else store.consumer(queue)
        received = []
        for patience in itertools.cycle([0.00005, 0.0002, 0.0005, PATIENCE]):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    delivery = await source.fetch(None)
                received.append((delivery.id, delivery.delivery_count))
                await source.ack(delivery)
            if len(received) == len(sent):
                break
        assert received == [(id, 1) for id in sent]
