"""What it costs to deliver in another order than the log's, counted on the simulated disk."""

import errno
import random

import pytest
from store_tools import KIB, MIB, numbered

from crash.bare_store import BareStore, must
from crash.simulator import ffi, lib
from crash.watched_disk import WatchedDisk

COUNT = 8000
BODIES = numbered(COUNT, 200)
SMALL_RING = {"ring_size": 64 * KIB}
ORDERS = {
    "priorities": {"max_priority": 255},
    "signed": {"flags": lib.SQ_WIDE},
    "lifo": {"newest_first": True},
}


class CountingDisk(WatchedDisk):
    def __init__(self, store, largest=2**63):
        super().__init__(store)
        self.sizes, self.largest = [], largest

    def read(self, disk, file, data, size, offset):
        self.sizes.append(size)
        if size > self.largest:
            return -errno.EIO
        return super().read(disk, file, data, size, offset)


class WarmDisk(WatchedDisk):
    """Its page cache has everything, so no call pauses for a read."""

    def has(self, *_):
        return True


def fill(store, order="priorities", width=1):
    """Returns the queues, and the bodies in the order of their delivery."""
    queues, chance = [store.create(**ORDERS[order]) for _ in range(width)], random.Random(0)
    priorities = {body: chance.randrange(256) for body in BODIES}
    for body, priority in priorities.items():
        store.enqueue(queues, [body], priority=priority)
    return queues, BODIES[::-1] if order == "lifo" else sorted(BODIES, key=lambda b: -priorities[b])


def take(store, queue, count, batch=1):
    taken = []
    while len(taken) < count:
        receipts, bodies = store.fetch(queue, batch)
        store.settle(queue, receipts)
        taken += bodies
    return taken


def tick(store):
    store.clock[0] += 1_000_000
    must(lib.sq_store_sweep, store.store, 1, ffi.new("uint64_t *"))


@pytest.mark.parametrize("batch", [1, 500])
@pytest.mark.parametrize("order", ORDERS)
def test_scattered_bodies_take_few_reads_and_none_is_long_or_waits_under_the_lock(order, batch):
    with BareStore(**SMALL_RING) as store:
        [queue], expected = fill(store, order)
        with CountingDisk(store) as disk:
            assert take(store, queue, COUNT, batch) == expected
        assert len(disk.sizes) < COUNT / 20
        assert max(disk.sizes) <= 132 * KIB
        assert disk.under_lock["read from the disk"] == 0


def test_a_backlog_larger_than_the_sieve_is_read_in_passes():
    with BareStore(memory_budget=2 * MIB, **SMALL_RING) as store:
        [queue], expected = fill(store)
        must(lib.sq_store_checkpoint, store.store)
        with CountingDisk(store) as disk:
            assert take(store, queue, COUNT) == expected
        assert len(disk.sizes) < COUNT / 10
        assert disk.under_lock["read from the disk"] == 0


def test_queues_that_take_turns_read_the_log_in_order_between_them():
    with BareStore(**SMALL_RING) as store:
        turns = [store.create() for _ in range(100)] * (COUNT // 100)
        for queue, body in zip(turns, BODIES, strict=True):
            store.enqueue([queue], [body])
        with CountingDisk(store) as disk:
            assert [take(store, queue, 1)[0] for queue in turns] == BODIES
        assert len(disk.sizes) < COUNT / 20


def test_a_span_that_cannot_be_read_is_tried_once_and_costs_no_message():
    with BareStore(**SMALL_RING) as store:
        [queue], expected = fill(store)
        with CountingDisk(store, largest=64 * KIB) as disk:
            assert take(store, queue, COUNT) == expected
        assert 0 < sum(size > disk.largest for size in disk.sizes) < COUNT / 20


def test_the_sieve_may_be_lost_in_any_pause():
    with BareStore(memory_budget=2 * MIB, **SMALL_RING) as store:
        [queue], expected = fill(store)
        must(lib.sq_store_checkpoint, store.store)
        freed = []

        def fall_idle():
            before = store.stats().cache_bytes
            tick(store)
            tick(store)
            freed.append(before - store.stats().cache_bytes)

        with WatchedDisk(store, cached_pages=64), store.contended(fall_idle):
            assert take(store, queue, 1000, batch=100) == expected[:1000]
        assert max(freed) > 256 * KIB


def test_bodies_that_compaction_has_moved_are_listed_again():
    with BareStore(segment_size=256 * KIB, **SMALL_RING) as store:
        [queue], expected = fill(store)
        assert take(store, queue, COUNT // 2) == expected[: COUNT // 2]
        store.compact()
        assert store.stats().repacked_bytes > COUNT // 4 * len(BODIES[0])
        with CountingDisk(store) as disk:
            assert take(store, queue, COUNT // 2) == expected[COUNT // 2 :]
        assert len(disk.sizes) < COUNT / 2 / 3


def test_queues_with_nothing_to_list_do_not_keep_trying():
    with BareStore(**SMALL_RING) as store:
        queues, expected = fill(store, width=2)  # so each body is shared
        steps = []  # each step of listing ends a turn
        with WarmDisk(store), store.contended(lambda: steps.append(1)):
            for body in expected[:2000]:
                assert [take(store, queue, 1) for queue in queues] == [[body]] * 2
        assert 0 < len(steps) < 100


def work_as_if_busy(store):
    worked = ffi.new("bool *", True)
    while worked[0]:
        must(lib.sq_store_step, store.store, False, worked)
    return store.stats().repacked_bytes


@pytest.mark.parametrize("disk_limit", [0, 100 * MIB])
def test_compaction_waits_for_a_drain_to_stop_unless_the_disk_has_a_limit(disk_limit):
    with BareStore(segment_size=64 * KIB, disk_limit=disk_limit, **SMALL_RING) as store:
        [queue], _ = fill(store)
        for _ in range(8):
            work_as_if_busy(store)
            take(store, queue, COUNT // 10, batch=100)
            tick(store)
        assert (work_as_if_busy(store) > 0) == (disk_limit > 0)
        tick(store)
        assert work_as_if_busy(store) > 0
