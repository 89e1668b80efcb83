import asyncio
import functools
import gc
import itertools
import threading

import pytest
from loop_tools import on_a_loop, until
from store_tools import KIB, MIB, TO_DEAD, bodies, numbered

import spillq
from spillq import aio
from spillq.aio._runner import Runner


@pytest.fixture
def hops(monkeypatch):
    """The calls that went to a thread."""
    hops, submit = [], Runner._submit
    monkeypatch.setattr(
        Runner, "_submit", lambda self, call: hops.append(call) or submit(self, call)
    )
    return hops


@pytest.mark.parametrize("options", [{}, {"sync": "always"}, {"ring": False}])
@on_a_loop
async def test_the_abilities_of_a_store_are_awaitable(path, clock, options):
    async with aio.open(path, clock=clock, segment_size=64 * KIB, **options) as store:
        dead = await store.declare_queue("dead")
        queue = await store.declare_queue("q", dead_letter_exchange="x", max_priority=1)
        await store.declare_exchange("x", "fanout")
        await store.bind("x", "dead")
        assert (store.queues["q"], len(await store.bindings()), list(store.exchanges)) == (
            queue,
            1,
            ["x"],
        )
        first = await queue.enqueue(b"a")
        await queue.enqueue_many(iter([b"b", b"c"]), headers={"n": 1})
        await store.fanout([queue], b"top", priority=1)
        last = await store.publish("", "q", bytes(MIB), mandatory=True)
        if options.get("sync"):
            assert await store.confirmed() == last.id
        assert await store.wait_confirmed(last.id)
        assert not await store.wait_confirmed(last.id + 1, timeout=0.01)
        assert (await queue.cancel(last.id), await queue.length(), (await queue.peek()).body) == (
            True,
            4,
            b"top",
        )
        top, a, b, c = await queue.fetch_many(9, lease=5)
        await queue.extend_lease(a, 9)
        await queue.reject(top)
        await queue.requeue(b, delay=1)
        async with store.transaction() as transaction:
            transaction.ack(a)
            transaction.enqueue(dead, b"made")
        await queue.ack(c)
        with pytest.raises(spillq.StaleDeliveryError):
            await queue.ack(c)
        clock.advance(1)
        await store.sweep()
        await store.sync()
        assert (a.id, (await queue.fetch()).body, (await store.stats()).unconfirmed) == (
            first,
            b"b",
            0,
        )
        assert [letter.body async for letter in dead.browse()] == [b"top", b"made"]
    with pytest.raises(spillq.StoreClosedError):
        await queue.fetch()
    with pytest.raises(spillq.StoreClosedError):
        await queue.stats()


@pytest.mark.parametrize("paging", ["v2", "v1"])
@on_a_loop
async def test_a_backlog_goes_through_with_few_hops_and_no_write_on_the_loop(path, hops, paging):
    def writes_by_this_thread():
        with open("/proc/thread-self/io") as counters:  # noqa: PTH123
            return dict(line.split(": ") for line in counters)["syscw"]

    async with aio.open(path, segment_size=MIB, memory_budget=MIB) as store:
        queue, sent = await store.declare_queue("q", paging=paging), numbered(40_000)
        writes = writes_by_this_thread()
        for body in sent:
            await queue.enqueue(body)
        for body in sent:
            delivery = await queue.fetch()
            assert delivery.body == body
            await queue.ack(delivery)
        assert writes_by_this_thread() == writes
        assert 1 < len(hops) < len(sent) / 10


@on_a_loop
async def test_waiting_fetches_are_woken_in_turn_without_polling(path, monkeypatch):
    async with aio.open(path) as store:
        queue, starts, start = await store.declare_queue("q"), [], Runner.start
        monkeypatch.setattr(
            Runner, "start", lambda self, watch: starts.append(watch) or start(self, watch)
        )
        fetches = [asyncio.create_task(queue.fetch(None)) for _ in range(3)]
        assert await queue.fetch(0.1) is None
        assert len(starts) == 1
        threading.Thread(target=queue.blocking.enqueue_many, args=([b"a", b"b"],)).start()
        assert bodies(await asyncio.gather(*fetches[:2])) == [b"a", b"b"]
    with pytest.raises(spillq.StoreClosedError):
        await fetches[2]


@pytest.mark.parametrize("options", [{}, {"sync": "always"}, {"ring": False}])
@on_a_loop
async def test_cancelling_at_any_moment_loses_no_message(path, options):
    async with aio.open(path, **options) as store:
        queue, sent, got = await store.declare_queue("q", delivery_limit=0), numbered(200), []
        for number, body in enumerate(sent):
            task = asyncio.create_task(
                queue.fetch(None) if number % 2 else queue.fetch_many(2, None)
            )
            for _ in range(number % 3):
                await asyncio.sleep(0)
            queue.blocking.enqueue(body)
            for _ in range(number % 7):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
            if not task.cancelled():
                got += [task.result()] if number % 2 else task.result()
        while len(got) < len(sent):
            got.append(await queue.fetch(None))
        assert sorted(bodies(got)) == sorted(sent)
        assert {delivery.delivery_count for delivery in got} == {1}


@on_a_loop
async def test_tasks_and_threads_wait_in_one_line_for_room(path):
    async with aio.open(path) as store:
        queue = await store.declare_queue("q", max_length=1, overflow="block")
        line, puts = spillq._core.origin_of(queue.blocking).line, []
        await queue.enqueue(b"a")
        for put in (
            queue.enqueue(b"cancelled"),
            queue.enqueue_many([b"b"]),
            asyncio.to_thread(queue.blocking.enqueue, b"c"),
            queue.enqueue(b"d", ttl=99),
        ):
            puts.append(asyncio.create_task(put))
            await until(lambda: len(line) == len(puts))
        with pytest.raises(spillq.QueueFullError):
            await queue.enqueue(b"late", timeout=0.01)
        puts.pop(0).cancel()
        assert [(await queue.fetch(None)).body for _ in range(4)] == [b"a", b"b", b"c", b"d"]
        await asyncio.gather(*puts)


@on_a_loop
async def test_limits_and_dead_letters_hold_whenever_a_call_returns(path):
    async with aio.open(path, segment_size=4 * KIB) as store:
        dead = await store.declare_queue("dead")
        queue = await store.declare_queue("q", max_length=3, **TO_DEAD)
        for number, body in enumerate(numbered(400), 1):
            await queue.enqueue(body)
            assert (len(queue.blocking), len(dead.blocking)) == (min(number, 3), max(0, number - 3))


@on_a_loop
async def test_a_pool_of_tasks_shares_a_consumer_and_a_producer(path):
    async with aio.open(path) as store:
        queues, sent, got = (
            [await store.declare_queue(name) for name in "ab"],
            numbered(2000, 8),
            [],
        )

        async def work():
            async for delivery in consumer:
                assert consumer.unacked <= 3
                await asyncio.sleep(0)
                await consumer.ack(delivery)
                got.append(delivery.body)

        async with asyncio.TaskGroup() as group, store.consumer(queues, prefetch=3) as consumer:
            for _ in range(5):
                group.create_task(work())
            async with store.producer(credit=100) as producer:
                for number, body in enumerate(sent):
                    await (
                        producer.enqueue(queues[0], body)
                        if number % 2
                        else producer.publish("", "b", body)
                    )
                    assert store.blocking.stats().unconfirmed <= 100
            await until(lambda: len(got) == len(sent))
        assert sorted(got) == sorted(sent)
        await queues[0].enqueue(b"held")
        async with store.consumer(queues[0], rate=1000) as consumer:
            assert (await consumer.fetch()).body == b"held"
        assert await queues[0].length() == 1


@on_a_loop
async def test_an_alarm_calls_back_on_the_loop_and_holds_a_producer_back(path):
    async with aio.open(path) as store:
        queue, producer, threads = await store.declare_queue("q"), store.producer(), []
        alarm = await store.add_alarm(
            "memory", 1, callback=lambda _: threads.append(threading.get_ident())
        )
        with pytest.raises(spillq.QueueFullError, match="memory"):
            await producer.enqueue(queue, b"", timeout=0.01)
        held = asyncio.create_task(producer.fanout([queue], b""))
        await asyncio.sleep(0.01)
        assert (held.done(), threads) == (False, [threading.get_ident()])
        await store.remove_alarm(alarm)
        assert (await held).accepted == 1


@on_a_loop
async def test_a_task_that_never_has_to_wait_lets_others_run(path):
    async with aio.open(path) as store:
        queues = [await store.declare_queue(name, durable=False) for name in "abc"]
        turns, consumer = itertools.cycle(queues), store.consumer(queues)
        for call in (
            lambda: next(turns).fetch(),
            lambda: queues[0].fetch_many(1),
            lambda: queues[0].enqueue_many([]),
            lambda: store.publish("", "nowhere", b""),
            consumer.fetch,
        ):
            await call()
            other = asyncio.create_task(asyncio.sleep(0))
            for _ in range(2100):
                await call()
            assert other.done()


@on_a_loop
async def test_a_compiled_call_behaves_as_any_coroutine(path):
    async with aio.open(path) as store:
        queue = await store.declare_queue("q")
        with pytest.warns(RuntimeWarning, match="never awaited"):
            queue.enqueue(b"forgotten")
        queue.enqueue(b"closed").close()
        with pytest.raises(KeyError):
            queue.enqueue(b"thrown at").throw(KeyError())
        call = queue.enqueue(b"once")
        assert asyncio.iscoroutine(call)
        first = await call
        with pytest.raises(RuntimeError, match="reuse"):
            await call
        for step in (next, lambda call: call.send(None)):
            with pytest.raises(StopIteration) as stop:
                step(queue.enqueue(b"by hand"))
            assert stop.value.value > first
        assert bodies(await queue.fetch_many(9)) == [b"once", b"by hand", b"by hand"]
        waiting = queue.fetch(None)
        assert asyncio.isfuture(waiting.send(None))
        waiting.close()
        assert not store._runner._waiting


@on_a_loop
async def test_the_dead_letters_of_a_refusal_have_moved_when_it_is_raised(path):
    async with aio.open(path, segment_size=4 * KIB) as store:
        dead = await store.declare_queue("dead")
        queue = await store.declare_queue(
            "q", max_length=0, overflow="reject-publish-dlx", **TO_DEAD
        )
        for number, body in enumerate(numbered(300), 1):
            with pytest.raises(spillq.QueueFullError):
                await (queue.enqueue(body) if number % 2 else queue.enqueue_many([body]))
            assert len(dead.blocking) == number


@on_a_loop
async def test_a_batch_that_lowered_limits_can_never_take_leaves_the_line(path):
    async with aio.open(path) as store:
        queue = await store.declare_queue("q", max_length=5, overflow="block")
        for put in (
            queue.enqueue_many,
            functools.partial(asyncio.to_thread, queue.blocking.enqueue_many),
        ):
            await queue.configure(max_length=5)
            await queue.enqueue_many([b""] * 2)
            batch = asyncio.create_task(put([b""] * 4))
            await until(lambda: spillq._core.origin_of(queue.blocking).line)
            await queue.configure(max_length=3)
            with pytest.raises(spillq.QueueFullError, match="never"):
                await batch
            await queue.purge()


@on_a_loop
async def test_a_shared_producer_refuses_only_what_is_held_back(path):
    async with aio.open(path, sync="always") as store:
        queue = await store.declare_queue("q", max_length=5, overflow="block")
        producer = store.producer()
        await asyncio.gather(*(producer.enqueue(queue, b"", timeout=0) for _ in range(5)))
        held = asyncio.create_task(producer.enqueue(queue, b""))
        await until(lambda: spillq._core.origin_of(queue.blocking).line)
        with pytest.raises(spillq.QueueFullError, match="room in queue 'q'"):
            await producer.publish("", "other", b"", timeout=0)
        await queue.purge()
        await held


@on_a_loop
async def test_the_alarm_that_a_callback_is_given_can_be_removed(path):
    async with aio.open(path) as store:
        given = asyncio.Queue()
        with pytest.raises(TypeError, match="async def"):
            await store.add_alarm("memory", 1, callback=given.put)
        await store.add_alarm("memory", 1, callback=given.put_nowait)
        await store.remove_alarm(await given.get())
        assert (await store.stats()).alarms == ()


@on_a_loop
async def test_a_store_that_is_dropped_or_whose_open_is_cancelled_closes(path):
    def reopens():
        gc.collect()
        try:
            spillq.open(path).close()
        except spillq.StoreLockedError:
            return False
        return True

    await (await (await aio.open(path)).declare_queue("q")).fetch(0.01)
    await until(reopens)
    opening = asyncio.ensure_future(aio.open(path))
    await asyncio.sleep(0)
    opening.cancel()
    await asyncio.wait([opening])
    del opening  # which holds the store if the open was quicker than the cancel
    await until(reopens)


@on_a_loop
async def test_waiting_for_a_ready_message_takes_none(path):
    async with aio.open(path) as store:
        queue = await store.declare_queue("q")
        assert await queue.wait_ready(0.01) is False
        waiting = asyncio.create_task(queue.wait_ready())
        await asyncio.sleep(0.01)
        await queue.enqueue(b"1")
        assert await waiting is True
        assert (await queue.fetch()).delivery_count == 1
        waiting = asyncio.create_task(queue.wait_ready())
        await asyncio.sleep(0.01)
        await store.delete_queue("q")
        with pytest.raises(spillq.NotFoundError):
            await waiting


@on_a_loop
async def test_a_table_is_listed_as_it_is_at_each_step(path):
    async with aio.open(path) as store:
        table, seen = await store.table("t"), []
        for key in "abc":
            await table.put(key, b"old")
        async for item in table.items():
            seen.append(item)
            await table.delete("b")
            await table.put("c", b"new")
            await table.put("d", b"")
        assert seen == [("a", b"old"), ("c", b"new"), ("d", b"")]
        assert {table, store.tables["t"], await store.table("t")} == {table}
        assert table != await store.table("other")


@on_a_loop
async def test_a_browse_reads_no_large_message_ahead(path):
    async with aio.open(path) as store:
        queue = await store.declare_queue("q")
        ids = await queue.enqueue_many([bytes(MIB)] * 3)
        browsing = queue.browse()
        assert (await anext(browsing)).id == ids[0]
        await queue.cancel(ids[1])
        assert [each.id async for each in browsing] == [ids[2]]


@on_a_loop
async def test_a_consumer_settles_by_id(path):
    async with aio.open(path) as store:
        queue = await store.declare_queue("q")
        await queue.enqueue(b"")
        async with store.consumer(queue) as consumer:
            await consumer.ack((await consumer.fetch()).id)
        assert await queue.fetch() is None
