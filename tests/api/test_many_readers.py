"""Queues that are drained in turn do not undo each other's reading."""

import contextlib
import resource
from pathlib import Path, PosixPath

import pytest
from child_process import run
from store_tools import KIB, MIB, body_for

import spillq

SIZE = 256


def fill_in_bursts(store, width, each):
    for number in range(width):
        store.declare_queue(str(number)).enqueue_many([body_for(number, SIZE)] * each)


def take_in_turn(store, turns):
    queues = list(store.queues.values())
    for _ in range(turns):
        for number, queue in enumerate(queues):
            assert queue.fetch().body == body_for(number, SIZE)


def open_segments(path):
    names = []
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            names.append(link.readlink())
    return sum(name.parent == path and name.suffix == ".seg" for name in names)


@pytest.mark.parametrize(("width", "budget"), [(100, 64 * MIB), (1500, 64 * MIB), (100, 2 * MIB)])
def test_most_of_what_is_read_ahead_is_used(open_store, reopen, width, budget):
    store, each = open_store(), 60_000 // width
    fill_in_bursts(store, width, each)
    store = reopen(store, memory_budget=budget, background=False)
    before = store.stats()
    take_in_turn(store, each)
    after = store.stats()
    pages = (after.pages_read - before.pages_read) * 4 * KIB
    assert after.bytes_read - before.bytes_read - pages < 2 * SIZE * width * each


@pytest.mark.parametrize(
    ("width", "in_turn", "least", "most"),
    [(40, True, 40, 42), (90, True, 64, 65), (90, False, 12, 13)],
)
def test_segments_stay_open_only_while_they_are_read_in_turn(
    open_store, reopen, path, width, in_turn, least, most
):
    store = open_store(segment_size=64 * KIB)
    fill_in_bursts(store, width, 200)
    store = reopen(store, segment_size=64 * KIB, background=False)
    if in_turn:
        take_in_turn(store, 3)
    else:
        for queue in store.queues.values():
            queue.fetch_many(200)
    assert least <= open_segments(path) <= most


@pytest.mark.parametrize(("limit", "most"), [(64, 12), (256, 32)])
def test_a_low_limit_on_open_files_keeps_fewer_segments_open(open_store, path, limit, most):
    def read_in_turn(path, limit):
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
        with spillq.open(path, background=False) as store:
            before = len([*PosixPath("/dev/fd").iterdir()])
            for queue in store.queues.values():
                queue.fetch()
            print(len([*PosixPath("/dev/fd").iterdir()]) - before)

    with open_store(segment_size=64 * KIB) as store:
        fill_in_bursts(store, 90, 200)
    assert most - 1 <= int(run(read_in_turn, path, limit)) <= most + 1
