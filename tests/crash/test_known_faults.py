"""Faults that other queues have shipped, or that the soak has found, each set up on purpose."""

import itertools
import threading

import pytest

from crash.operations import Driver
from crash.simulator import ffi, lib

EVERY_CALL = {"crash_odds": 1, "writeback_odds": 4}
SECTOR = 512

both_rings = pytest.mark.parametrize("map_ring", [True, False], ids=["mapped", "unmapped"])


def start(driver, queues=1):
    driver.open()
    for _ in range(queues):
        driver.create()
    driver.sync()
    return driver.queues


def drain(driver, queue, batch=7):
    bodies = []
    while taken := driver.fetch(queue, batch):
        assert driver.settle(queue, [message.id for message in taken])
        bodies += [message.payload for message in taken]
    return bodies


def compact(driver):
    while driver.step():
        pass


class File:
    """One file of a simulated disk, as the store would reach it."""

    def __init__(self, disk, name):
        self.table, self.name = ffi.addressof(disk.table), name

    def __enter__(self):
        self.handle = self.table.open(self.table, self.name, False)
        assert self.handle >= 0
        return self

    def __exit__(self, *_):
        self.table.close(self.table, self.handle)

    def read(self):
        data = ffi.new("char[]", self.table.size(self.table, self.handle))
        assert self.table.read(self.table, self.handle, data, len(data), 0) == len(data)
        return ffi.buffer(data)[:]

    def write(self, data, offset):
        assert self.table.write(self.table, self.handle, data, len(data), offset) == len(data)

    def truncate(self, size):
        assert self.table.truncate(self.table, self.handle, size) == 0


def first_segment(driver):
    return File(driver.disk, b"0000000000000000.seg")


def lose_unconfirmed(driver):
    """Stops the store, so that the test can act out one particular power cut on its files."""
    driver.crash(lib.SIM_KILL)
    driver.history = driver.history.after_crash(lost_cache=True)


@both_rings
def test_an_ack_that_outlives_its_message_does_not_take_the_next_one(map_ring):
    a, b, c, d = (letter * 2 * SECTOR for letter in (b"A", b"B", b"C", b"D"))
    with Driver(1, segment_size=8192, map_ring=map_ring) as driver:
        (queue,) = start(driver)
        for body in (a, b, c):
            driver.enqueue([queue], [body])
        third = driver.fetch(queue, 3)[2]
        driver.settle(queue, [third.id])
        driver.flush()
        lose_unconfirmed(driver)
        with first_segment(driver) as segment:
            segment.write(bytes(SECTOR), (segment.read().index(c) // SECTOR + 1) * SECTOR)

        driver.open()
        # D takes the place of C exactly, so the old delivery and ack lie right behind it.
        driver.enqueue(driver.queues, [d])
        driver.sync()
        driver.crash(lib.SIM_POWER_CUT)
        driver.open()

        delivered = driver.fetch(driver.queues[0], 9)
        assert [(message.payload, message.deliveries) for message in delivered] == [
            (a, 1),
            (b, 1),
            (d, 1),
        ]


@both_rings
@pytest.mark.parametrize("fanout", [1, 2])
def test_a_body_that_is_a_copy_of_a_segment_is_repacked_through_any_crash(map_ring, fanout):
    with Driver(2, segment_size=16384, map_ring=map_ring) as driver:
        queues = start(driver, fanout)
        driver.enqueue(queues, [b"phantom"] * 3)
        driver.sync()
        with first_segment(driver) as segment:
            copy = segment.read().rstrip(b"\0")
        assert b"phantom" in copy
        for _ in range(5):
            driver.enqueue(queues, [b"n" * 6000, copy, b"n" * 6000])
        for queue in queues:
            taken = driver.fetch(queue, 99)
            driver.settle(queue, [message.id for message in taken if message.payload != copy])

        driver.disk.plan = EVERY_CALL
        compact(driver)

        assert driver.stats().repacked_bytes >= 3 * len(copy)
        assert driver.tally["during repack"] >= 10
        assert driver.tally["during checkpoint"] >= 10
        driver.crash(lib.SIM_POWER_CUT)
        driver.open()
        assert [drain(driver, queue) for queue in driver.queues] == [[copy] * 5] * fanout


def fill_and_drain(driver, fill_after):
    """Returns False if the workload ended before the disk filled."""
    (queue,) = start(driver)
    driver.enqueue([queue], [b"old"])
    driver.sync()
    kept, in_doubt = [b"old"], set()
    driver.disk.plan.fill_at = driver.disk.calls + fill_after
    for number in range(24):
        body = bytes([number]) * (9000 if number % 10 == 9 else 700)
        opens = driver.tally["opens"]
        if driver.enqueue(driver.queues, [body]):
            kept.append(body)
        elif driver.tally["opens"] > opens:  # the store failed
            in_doubt.add(body)
        if number % 4 == 3:
            (driver.sync if number % 8 == 3 else driver.checkpoint)()
    if driver.disk.calls < driver.disk.plan.fill_at:
        return False

    driver.reopen()
    driver.disk.plan.fill_at = 0  # from here on, any refusal to drain is a violation
    assert [body for body in drain(driver, *driver.queues) if body not in in_doubt] == kept
    driver.disk.plan.capacity = 0
    assert driver.enqueue(driver.queues, [b"later"])
    driver.reopen()
    assert drain(driver, *driver.queues) == [b"later"]
    return True


@both_rings
@pytest.mark.parametrize("sync_always", [False, True], ids=["background", "always"])
def test_a_short_write_and_then_no_space_at_each_call(map_ring, sync_always):
    refusals = 0
    for fill_after in itertools.count(1):
        with Driver(fill_after, map_ring=map_ring, sync_always=sync_always) as driver:
            if not fill_and_drain(driver, fill_after):
                break
            refusals += driver.tally["failed calls"]
    assert fill_after > 60
    assert refusals > fill_after


@pytest.mark.parametrize("name", [b"spillq.ring", b"0000000000000000.seg"], ids=bytes.decode)
def test_a_full_disk_opens_after_a_power_cut_took_back_an_allocation(name):
    with Driver(3, segment_size=16384, ring_size=16384) as driver:
        (queue,) = start(driver)
        driver.enqueue([queue], [b"confirmed"])
        driver.sync()
        driver.enqueue([queue], [b"u" * 9000])
        lose_unconfirmed(driver)
        with File(driver.disk, name) as file:
            file.truncate(0 if name == b"spillq.ring" else 4096)
        driver.disk.plan.capacity = lib.sim_disk_used(driver.disk)

        driver.open()

        assert drain(driver, *driver.queues) == [b"confirmed"]


@pytest.mark.parametrize("fetches", [0, 150], ids=["reserve unused", "reserve in use"])
def test_a_full_disk_drains_when_reopened_with_larger_segments(fetches):
    with Driver(4) as driver:
        (queue,) = start(driver)
        driver.disk.plan.capacity = lib.sim_disk_used(driver.disk) + (1 << 18) + 40000
        stored = 0
        while driver.enqueue([queue], [b"m" * 100]):
            stored += 1
        driver.disk.plan.capacity = lib.sim_disk_used(driver.disk)
        for _ in range(fetches):
            driver.fetch(queue, 1)
        driver.crash(lib.SIM_KILL)
        driver.config.segment_size = 1 << 20

        driver.open()

        assert len(drain(driver, *driver.queues, batch=1)) == stored > 150


def test_an_ack_on_a_full_disk_waits_for_the_pages_that_a_running_checkpoint_frees():
    with Driver(6, segment_size=65536, memory_budget=1 << 24) as driver:
        (queue,) = start(driver)
        for _ in range(50):  # a checkpoint each time leaves few pages free
            driver.enqueue([queue], [b"m"] * 100)
            driver.checkpoint()
        driver.reopen()  # which leaves the maintenance thread to look for garbage
        (queue,) = driver.queues
        driver.disk.plan.capacity = lib.sim_disk_used(driver.disk)
        taken = driver.fetch(queue, 5000)
        assert 0 < len(taken) < 5000
        receipts = ffi.new("sq_receipt[]", [[message.id, 1] for message in taken[::51][:12]])
        under_way, statuses = threading.Event(), []

        @ffi.callback("void(sq_call *)")
        def announce(_):
            """It holds the store's lock by now, and keeps it until it returns or waits."""
            under_way.set()

        def ack():
            call = ffi.new("sq_call *", {"before_blocking": announce})
            handle = driver.handles[queue]
            statuses.append(lib.sq_settle(handle, lib.SQ_ACK, receipts, len(receipts), call))
            under_way.set()

        acker = threading.Thread(target=ack)

        @ffi.callback("void(sim_disk *)")
        def ack_meanwhile(disk):
            if lib.sim_can_interleave(driver.store):
                disk.before_call = ffi.NULL
                acker.start()
                under_way.wait()
                lib.sq_store_check(driver.store, ffi.new("sq_call *"))  # waits for the lock

        driver.disk.before_call = ack_meanwhile
        assert lib.sq_store_checkpoint(driver.store, driver.call) == lib.SQ_OK
        acker.join()
        assert statuses == [lib.SQ_OK]


def checkpoint_with_last_sync_failing(driver):
    first = driver.disk.calls
    driver.enqueue(driver.queues, [b"kept"])
    driver.checkpoint()
    last = 2 * driver.disk.calls - first  # the same work again makes as many calls

    @ffi.callback("void(sim_disk *)")
    def fail_last(disk):
        disk.plan.sync_failure_odds = disk.calls + 1 == last

    driver.enqueue(driver.queues, [b"kept"])
    driver.disk.before_call = fail_last
    assert lib.sq_store_checkpoint(driver.store, driver.call) == lib.SQ_FAILED
    assert ffi.string(driver.call.message).startswith(b"cannot sync spillq.root")
    driver.disk.plan.sync_failure_odds = 0
    driver.crash(lib.SIM_KILL)


@pytest.mark.parametrize("seed", range(12))
def test_a_root_copy_that_a_failed_sync_left_behind_is_written_again(seed):
    """It looks current in the cache, but on the medium it names pages that are free for reuse."""
    with Driver(seed) as driver:
        start(driver)
        checkpoint_with_last_sync_failing(driver)
        driver.disk.plan = EVERY_CALL
        driver.checker.recovery_crash_odds = (1, 0)

        driver.open()

        driver.disk.plan = {"crash_odds": 0}
        assert drain(driver, *driver.queues) == [b"kept"] * 2


def test_a_full_disk_drains_with_larger_segments_and_a_reserve_lost_in_a_power_cut():
    with Driver(5) as driver:
        (queue,) = start(driver)
        driver.enqueue([queue], [b"m" * 20000])  # fills a segment of its own to the last byte
        driver.sync()
        driver.disk.plan.capacity = lib.sim_disk_used(driver.disk)
        lose_unconfirmed(driver)
        with File(driver.disk, b"spillq.spare.0") as reserve:
            reserve.truncate(0)
        driver.config.segment_size = 1 << 20

        driver.open()

        assert drain(driver, *driver.queues) == [b"m" * 20000]


@pytest.mark.parametrize("emptied", [False, True], ids=["whole", "emptied"])
@pytest.mark.parametrize("name", [b"spillq.spare.0", b"00000000000f0000.seg"])
def test_a_full_disk_drains_from_a_small_reserve_in_any_state_that_a_power_cut_leaves(
    name, emptied
):
    with Driver(5, segment_size=8192) as driver:
        (queue,) = start(driver)
        driver.disk.plan.capacity = lib.sim_disk_used(driver.disk)
        stored = 0
        while driver.enqueue([queue], [b"m" * 400]):
            stored += 1
        driver.close()
        with File(driver.disk, b"spillq.spare.0") as reserve:
            reserve.truncate(4096)
            driver.disk.plan.capacity = lib.sim_disk_used(driver.disk)
            reserve.truncate(0 if emptied else 4096)
            if name != reserve.name:
                assert reserve.table.rename(reserve.table, reserve.name, name) == 0

        driver.open()

        assert len(drain(driver, *driver.queues, batch=1)) == stored > 10


@pytest.mark.parametrize("segments", [2, 9], ids=["sparser segments", "a checkpoint's worth"])
def test_a_compaction_ends_though_each_step_is_outrun_by_new_waste(segments):
    with Driver(7) as driver:
        kept, passing = start(driver, queues=2)

        def waste(count, pin):
            for _ in range(count):
                driver.enqueue([kept], [pin])
                driver.enqueue([passing], [b"w" * 3000])
            drain(driver, passing)
            driver.sync()

        waste(6, b"old" * 100)
        progress, done = ffi.new("sq_compaction *"), ffi.new("bool *")
        for _ in range(40):
            assert lib.sq_store_compact(driver.store, progress, done, driver.call) == lib.SQ_OK
            if done[0]:
                break
            waste(segments, b"x")
        assert done[0]
        assert driver.stats().repacked_bytes >= 4 * 300
