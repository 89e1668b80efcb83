"""A store that holds little takes little disk and few threads, and grows as it is used."""

import sys
from pathlib import PosixPath

import child_process
import pytest
from store_tools import (
    KIB,
    MIB,
    TO_DEAD,
    bodies,
    die,
    disk_use,
    drain,
    file_sizes,
    flip_bit,
    numbered,
    wait_until,
)

import spillq

SMALL = 10**6
FULL = 8 * MIB

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and glibc")


@pytest.fixture
def open_store(open_store):
    """With the default options."""
    return lambda **options: open_store(**{"segment_size": None, "clock": None} | options)


def space_taken(path):
    """For a store that is at rest."""
    return max(disk_use(path), sum(file.stat().st_blocks * 512 for file in path.iterdir()))


def grow(store, count=20_000):
    """Leaves two messages of a large backlog: the first and the last."""
    queue, sent = store.declare_queue("q"), numbered(count, 200)
    for body in sent:
        queue.enqueue(body)
    queue.ack_many(queue.fetch_many(count)[1:-1])
    assert store.stats().disk_bytes > 3 * FULL
    return [sent[0], sent[-1]]


@pytest.mark.parametrize("options", [{}, TO_DEAD], ids=["plain", "dead letters"])
@pytest.mark.parametrize("ring", [True, False])
def test_a_few_messages_take_under_a_megabyte(open_store, path, ring, options):
    with open_store(ring=ring) as store:
        store.declare_queue("q", **options).enqueue_many(numbered(5))
        store.sync()
        assert space_taken(path) <= SMALL
    assert space_taken(path) <= SMALL


def test_a_store_stays_small_over_many_opens(open_store, path):
    for body in numbered(40, 20 * KIB):
        with open_store(background=False) as store:
            queue = store.declare_queue("q")
            drain(queue)
            queue.enqueue(body)
            assert space_taken(path) <= SMALL
        assert space_taken(path) <= SMALL


def test_a_quiet_store_stays_small_while_it_is_open(store, queue, path):
    for _ in range(3):
        for body in numbered(3, 20 * KIB):
            queue.enqueue(body)
            queue.ack(queue.fetch())
        assert disk_use(path) <= SMALL
        wait_until(lambda: store.stats().segments == 1)


@pytest.mark.parametrize("batch", [1, 1000])
def test_a_busy_store_reaches_its_full_size_within_a_few_megabytes(open_store, path, batch):
    store = open_store(background=False)
    queue = store.declare_queue("q")
    while store.stats().appended_bytes < 6 * MIB:
        queue.enqueue_many([bytes(256)] * batch)
        drain(queue)
    sizes = file_sizes(path)
    assert sizes["spillq.ring"] == FULL + 4096
    assert {size for name, size in sizes.items() if "spare" in name} == {FULL}


def test_a_large_store_reopens_at_its_full_size(store, queue, reopen, path):
    for _ in range(4):
        queue.enqueue(bytes(MIB))
    store.backup(path.with_name("copy"))
    reopen(store)
    spillq.open(path.with_name("copy")).close()
    for directory in (path, path.with_name("copy")):
        assert file_sizes(directory)["spillq.ring"] == FULL + 4096


@pytest.mark.parametrize("how", ["compact", "close", "wait"])
def test_a_drained_store_becomes_small_again(open_store, path, how):
    store = open_store(background=how == "wait")
    left = grow(store)
    if how == "wait":
        wait_until(lambda: disk_use(path) <= SMALL)
    else:
        getattr(store, how)()
        assert space_taken(path) <= SMALL
    store.close()
    assert drain(open_store().queues["q"]) == left


def grow_and_die(path):
    queue = spillq.open(path).declare_queue("q")
    for body in numbered(20_000, 200):
        queue.enqueue(body)
    queue.ack_many(queue.fetch_many(19_999))
    die()


def test_a_drained_store_that_was_killed_reopens_small(open_store, path):
    child_process.run_until_killed(grow_and_die, path)
    assert disk_use(path) > 3 * FULL
    store = open_store(background=False)
    assert space_taken(path) <= SMALL
    assert drain(store.queues["q"]) == numbered(20_000, 200)[-1:]


def test_growth_keeps_within_disk_limit_across_a_reopen(open_store, path):
    options = {"segment_size": MIB, "disk_limit": 5 * MIB, "background": False}
    for _ in range(2):
        with open_store(**options) as store, pytest.raises(spillq.DiskFullError):  # noqa: PT012
            while True:
                assert disk_use(path) <= 5 * MIB
                store.declare_queue("q").enqueue(bytes(20 * KIB))
    assert len(drain(open_store(**options).queues["q"])) > 100


# Opening


def test_an_open_makes_few_syncs(open_store):
    with open_store() as store:
        assert store.stats().fsyncs == 2  # the root and the directory
        store.declare_queue("q").enqueue(b"a")
    assert open_store().stats().fsyncs == 1


def test_the_first_commit_syncs_what_the_open_has_left(open_store):
    with open_store() as store:
        store.declare_queue("q").enqueue(b"a")
    store, syncs = open_store(background=False), []
    for _ in range(2):
        before = store.stats().fsyncs
        store.wait_confirmed(store.queues["q"].enqueue(b"b"))
        syncs.append(store.stats().fsyncs - before)
    assert syncs == [4, 1]  # the segment, and at first the directory, the index and the root


def enqueue_and_die(path):
    store = spillq.open(path)
    store.queues["q"].enqueue(b"after")
    store.sync()
    die()


@pytest.mark.parametrize("copy", [0, 1])
def test_either_copy_of_the_root_knows_of_a_reopen(store, queue, open_store, path, copy):
    queue.enqueue(b"before")
    store.close()
    child_process.run_until_killed(enqueue_and_die, path)
    flip_bit(path / "spillq.root", copy * 4096 + 40)
    assert bodies(open_store().queues["q"].browse()) == [b"before", b"after"]


# Threads


def count_threads(path):
    def report():
        print(len(list(PosixPath("/proc/self/task").iterdir())) - 1, end=" ")

    with spillq.open(path) as store:
        report()
        queue = store.declare_queue("q")
        assert store.wait_confirmed(queue.enqueue(b"a"))
        report()
        queue.enqueue(b"b", delay=1000)
        report()
    with spillq.open(path.with_name("other")) as store:
        store.declare_queue("q").enqueue(b"a")
    with spillq.open(path.with_name("other")) as store:
        wait_until(lambda: len(list(PosixPath("/proc/self/task").iterdir())) == 1)
        assert len(store.queues["q"]) == 1


@on_linux
def test_threads_start_only_when_they_have_work(path):
    assert child_process.run(count_threads, path) == "0 1 2"


def run_short_of_threads(path, lacking):
    import ctypes

    libc, attributes = ctypes.CDLL(None), ctypes.create_string_buffer(256)
    store = spillq.open(path)
    if lacking != "committer":
        queue = store.declare_queue("q")
    if lacking == "writer":
        store.declare_queue("paged", paging="v1")  # which starts the maintenance thread
    libc.pthread_attr_init(attributes)
    libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(1 << 60))
    assert libc.pthread_setattr_default_np(attributes) == 0
    try:
        queue = store.declare_queue("q")
        queue.enqueue(b"a", ttl=1000 if lacking == "timer" else None)
        for body in numbered(10, 30 * KIB):
            queue.enqueue(body)
        store.sync()
        print("went on:", store.stats().background_error)
    except spillq.StoreFailedError as error:
        print("failed:", error)
    die()


@on_linux
@pytest.mark.parametrize("lacking", ["committer", "timer", "maintenance", "writer"])
def test_a_thread_that_cannot_start_is_reported_and_loses_nothing(open_store, path, lacking):
    report = child_process.run_until_killed(run_short_of_threads, path, lacking)
    outcome = "went on" if lacking == "writer" else "failed"
    assert report.startswith(outcome)
    assert "cannot start a background thread" in report
    found = drain(open_store().queues["q"])
    assert found == [b"a", *numbered(10, 30 * KIB)][: len(found)]
    assert len(found) >= {"committer": 0, "writer": 11}.get(lacking, 1)
