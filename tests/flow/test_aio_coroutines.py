"""The coroutines of `enqueue`, `fetch` and `ack` are compiled, and one that has ended is reused."""

import array
import asyncio
import gc
import weakref

import pytest
from loop_tools import on_a_loop

from spillq import aio


@on_a_loop
async def test_a_call_that_the_program_keeps_never_becomes_another(path):
    async with aio.open(path) as store:
        queue = await store.declare_queue("q", durable=False)
        kept = queue.enqueue(b"first")
        await kept
        later = [queue.enqueue(b"second"), queue.enqueue(b"third")]
        with pytest.raises(RuntimeError, match="reuse"):
            await kept
        kept.close()
        await asyncio.gather(*later)
        assert [each.body for each in await queue.fetch_many(9)] == [b"first", b"second", b"third"]


@on_a_loop
async def test_a_call_inherits_nothing_from_the_one_before(path):
    async with aio.open(path) as store:
        queue = await store.declare_queue("q", durable=False)
        await queue.enqueue(b"first", headers={"a": 1})
        await queue.enqueue(b"second")
        assert [(await queue.fetch()).headers for _ in range(2)] == [{"a": 1}, None]
        with pytest.warns(RuntimeWarning, match="never awaited"):
            queue.fetch()


@on_a_loop
async def test_a_call_that_has_ended_keeps_no_body_alive(path):
    async with aio.open(path) as store:
        queue = await store.declare_queue("q", durable=False)
        body = array.array("B", b"body")
        reference = weakref.ref(body)
        await queue.enqueue(body)
        del body
        assert reference() is None


@on_a_loop
async def test_a_call_in_a_cycle_is_collected(path):
    class Body(bytearray):
        pass

    async with aio.open(path) as store:
        queue = await store.declare_queue("q", durable=False)
        body = Body()
        body.call, reference = queue.enqueue(body), weakref.ref(body)
        body.call.close()
        del body
        gc.collect()
        assert reference() is None
