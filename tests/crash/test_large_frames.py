"""A large frame is built and written without the lock, while other calls go on taking ids."""

import errno

import pytest
from format.plain_reader import PlainReader

from crash.bare_store import BareStore, must
from crash.simulator import ffi, lib
from crash.watched_disk import WatchedDisk

RENUMBER = 18
RING = 1 << 16
KEY = ffi.new("sq_digest *", [list(range(24))])


def every_other(receipts):
    return ffi.new("sq_receipt[]", list(receipts)[::2])


def a_batch(store, queue):
    return lambda: store.enqueue([queue], [b""] * 20_000)


def a_transaction(store, queue):
    return lambda: store.transact([(queue, b"")] * 9000)


def scattered_acks(store, queue):
    store.enqueue([queue], [b""] * 70_000)
    receipts = every_other(store.fetch(queue, 70_000)[0])
    return lambda: store.settle(queue, receipts)


def a_purge_that_keeps_scattered_messages(store, queue):
    store.enqueue([queue], [b""] * 70_001)
    store.settle(queue, every_other(store.fetch(queue, 70_001)[0]), lib.SQ_REQUEUE)
    return lambda: must(lib.sq_queue_purge, queue, ffi.new("uint64_t *"))


def a_keyed_fanout(store, queue):
    queues = [queue, *(store.create() for _ in range(4000))]
    store.enqueue(queues, [b"old"], key=KEY)
    return lambda: store.enqueue(queues, [b"new"], key=KEY)


@pytest.mark.parametrize(
    "prepare",
    [a_batch, a_transaction, scattered_acks, a_purge_that_keeps_scattered_messages, a_keyed_fanout],
)
def test_its_contents_pass_the_ring_and_the_lock(prepare):
    with BareStore(segment_size=RING, ring_size=RING, memory_budget=1 << 26) as store:
        work = prepare(store, store.create())
        must(lib.sq_store_checkpoint, store.store)
        before = store.disk.table.traffic.bytes_written

        def take_an_id_and_a_generation():
            if len(taken) < 40:
                taken.append(store.enqueue([store.create()], [b"meanwhile"]))

        taken = []
        with store.contended(take_an_id_and_a_generation), WatchedDisk(store) as disk:
            work()
        assert store.disk.table.traffic.bytes_written - before > 2 * RING
        assert disk.written_under_lock < RING / 8
        replayed = store.rows()
        must(lib.sq_store_checkpoint, store.store)
        assert store.rows() == replayed


@pytest.mark.parametrize("size", [1, 1000])
def test_ids_rise_along_the_log_and_no_confirm_waits_for_a_frame_being_built(size):
    with BareStore() as store:
        heavy, small = store.create(), store.create()
        confirmed, taken = ffi.new("uint64_t *"), []

        def enqueue_and_confirm():
            taken.append(store.enqueue([small], [b"small"]))
            must(lib.sq_store_sync, store.store)
            must(lib.sq_store_confirmed, store.store, confirmed)
            assert confirmed[0] == taken[-1]

        with store.contended(enqueue_and_confirm):
            ids = store.transact([(heavy, bytes(size))] * 3000)
        assert taken[0] < ids[0] < taken[-1]
        assert sorted(taken + ids) == list(range(1, len(taken + ids) + 1))
        assert [receipt.id for receipt in store.fetch(heavy, 4000)[0]] == ids


def test_the_format_page_says_how_to_read_a_renumbered_frame(tmp_path):
    with BareStore() as store:
        small, queues = store.create(), [store.create() for _ in range(600)]
        with store.contended(lambda: store.enqueue([small], [b"small"])):
            first = store.enqueue(queues, [b"to all"], key=KEY)
        for name, data in store.files().items():
            (tmp_path / name).write_bytes(data)
    reader = PlainReader(tmp_path)
    assert first > 1
    assert RENUMBER in reader.replayed
    assert [message for _, message in reader.keyed.values()] == [first] * len(queues)


def test_a_staged_file_goes_with_a_change_that_fails():
    with BareStore() as store:
        queue = store.create()
        store.enqueue([queue], [b"first"])
        files, table = lib.sim_disk_files(store.disk), store.disk.table
        refuse = ffi.callback(ffi.typeof(table.rename), lambda *_: -errno.EIO)
        real, table.rename = table.rename, refuse
        with WatchedDisk(store) as disk, pytest.raises(AssertionError, match="SQ_IO"):
            store.enqueue([queue], [bytes(3 << 20)])
        table.rename = real
        assert (lib.sim_disk_files(store.disk), disk.under_lock["unlink"]) == (files, 0)
        assert store.enqueue([queue], [b"x" * (3 << 20)]) == 2
        assert store.fetch(queue, 3)[1] == [b"first", b"x" * (3 << 20)]
