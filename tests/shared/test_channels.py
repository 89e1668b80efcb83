"""Calls of every size through the rings between a client and the owner."""

import contextlib
import os
import random
import resource
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from store_tools import KIB, wait_until

import spillq

RING = 64 * KIB
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")


def mapped_channels(pid="self"):
    return Path(f"/proc/{pid}/maps").read_text().count("memfd:spillq")


def test_bodies_come_back_whole_wherever_the_ring_ends(join):
    join()
    store = join()

    def echo(seed):
        queue, chance = store.declare_queue(f"q{seed}"), random.Random(seed)
        for _ in range(150):
            size = chance.choice([0, 0, RING // 2, RING, 5 * RING]) + chance.randrange(-300, 300)
            queue.enqueue(body := chance.randbytes(abs(size)))
            delivery = queue.fetch()
            assert delivery.body == body
            queue.ack(delivery)

    with ThreadPoolExecutor() as pool:
        assert len([*pool.map(echo, range(3))]) == 3


@on_linux
def test_the_memory_goes_with_the_connection(join, other):
    owner, before = other(), mapped_channels()
    with join() as store:
        store.declare_queue("q")
        assert mapped_channels(owner.process.pid) > 0
    assert mapped_channels() <= before
    wait_until(lambda: mapped_channels(owner.process.pid) == 0)


def test_a_process_with_no_descriptor_for_the_memory_is_told_so(path, join, other, tmp_path):
    join()
    client = other(tmp_path / "another")
    client(f"import {__name__} as tools; None")
    outcomes = []
    while "joined" not in outcomes:
        client(f"tools.leave_descriptors({len(outcomes)})")
        outcomes.append(client(f"tools.try_to_join({str(path)!r})"))
        client("tools.leave_descriptors(None)")
    assert any("cannot share memory" in each and "Too many open" in each for each in outcomes)


_wasted = []


def leave_descriptors(count):
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
    with contextlib.suppress(OSError):
        while count is not None:
            _wasted.append(os.dup(0))
    for _ in range(len(_wasted) if count is None else count):
        os.close(_wasted.pop())


def try_to_join(path):
    try:
        spillq.open(path, shared=True).close()
    except (spillq.SpillqError, OSError) as error:
        return str(error)
    return "joined"
