"""Which reads of the log are made on the loop."""

import os
import subprocess
from pathlib import Path

import child_process
import pytest
from store_tools import KIB, numbered

import spillq

COUNT = 10
SIZE = 600 * KIB  # so that no read brings in the next body


def count_hops(path, count, size):
    import asyncio

    from store_tools import numbered

    from spillq import aio
    from spillq.aio._runner import Runner

    async def fetch_all():
        hops, submit = [], Runner._submit
        first, *rest = numbered(1 + count, size)
        async with aio.open(path) as store:
            assert (await store.queues["q"].fetch()).body == first  # which opens the file
            Runner._submit = lambda self, call: hops.append(call) or submit(self, call)
            for body in rest:
                assert (await store.queues["q"].fetch()).body == body
            return len(hops)

    print(asyncio.run(fetch_all()))


@pytest.mark.parametrize(("cold", "hops"), [(False, 0), (True, COUNT)])
def test_only_a_read_that_the_page_cache_cannot_answer_goes_to_a_thread(
    path, tmp_path, monkeypatch, cold, hops
):
    with spillq.open(path) as store:
        store.declare_queue("q").enqueue_many(numbered(1 + COUNT, SIZE))
    source, library = Path(__file__).with_name("page_cache.c"), tmp_path / "page_cache.so"
    compiler = os.environ.get("CC", "cc")
    subprocess.check_call([compiler, "-shared", "-fPIC", f"-DCOLD={cold:d}", source, "-o", library])
    monkeypatch.setenv("LD_PRELOAD", str(library))
    assert child_process.run(count_hops, path, COUNT, SIZE) == str(hops)
