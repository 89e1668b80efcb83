"""The fast path logs what the general one does, and nothing about other queues turns it off."""

import struct

import pytest

from crash.bare_store import BareStore, must
from crash.simulator import ffi, lib
from crash.test_known_faults import File

V1 = ffi.addressof(lib, "sq_strategy_v1")


def frames_of(store):
    """The payloads and the contents of each, which is all but where and when it was synced."""
    must(lib.sq_store_sync, store.store)
    with File(store.disk, b"0000000000000000.seg") as segment:
        data, at, frames = segment.read(), 0, []
    while size := sum(struct.unpack_from("<II", data, at + 12)):
        frames.append(data[at + 20 : at + 20 + size])
        at += 24 + size
    return frames


def calls_in_a_life(store, queue):
    """Yields before each call."""
    for options in ({}, {"ttl": 500, "priority": 2}, {"persistent": False}):
        yield
        store.enqueue([queue], [b"body"], **options)
        yield
        receipts, _ = store.fetch(queue, 1)
        yield
        store.settle(queue, receipts)


def test_both_paths_log_the_same_bytes():
    logs, logged_generally = [], []
    for clean_pages in (False, True):
        with BareStore() as store:
            queue = store.create(max_priority=2)
            lib.sim_traced.store, lib.sim_traced.count = store.store, 0
            before = lib.sim_traced.general_changes
            for _ in calls_in_a_life(store, queue):
                if clean_pages:  # which the fast path cannot change
                    must(lib.sq_store_checkpoint, store.store)
            lib.sim_traced.store = ffi.NULL
            logged_generally.append(lib.sim_traced.general_changes - before)
            logs.append(frames_of(store))
    assert logs[0] == logs[1]
    assert len(logs[0]) == 2 + 7
    assert logged_generally[0] <= 2 < logged_generally[1] == 9


@pytest.mark.parametrize(
    "config",
    [{}, {"disk_limit": 1 << 30}, {"min_free_disk": 1}, {"sync_always": True}, {"map_ring": False}],
    ids=str,
)
def test_no_option_or_idle_queue_turns_it_off(config):
    with BareStore(**config) as store:
        queue, staged, lazy = store.create(), store.create(), store.create(dead_letters=True)
        must(lib.sq_queue_page_by, staged, V1, ffi.NULL)
        must(lib.sq_queue_page_by, lazy, V1, ffi.new("sq_v1_settings *", [2048, 4096, True]))
        store.enqueue([queue, staged, lazy], [b"idle"])
        store.settle(queue, store.fetch(queue, 1)[0])
        store.enqueue([queue], [b"first"])

        lib.sim_traced.store, before = store.store, lib.sim_traced.general_changes
        for _ in range(5):
            store.enqueue([queue], [b"body"])
            store.settle(queue, store.fetch(queue, 1)[0])
        lib.sim_traced.store = ffi.NULL
        assert lib.sim_traced.general_changes == before


def test_an_enqueue_to_a_compressed_leaf_takes_it():
    with BareStore(memory_budget=2 << 20, segment_size=1 << 22) as store:  # about 200 pages
        queues = [store.create() for _ in range(600)]
        for turn in range(45):
            if turn == 35:
                before = lib.sim_traced.general_changes
            for queue in queues:
                store.enqueue([queue], [b"%d" % turn])
        assert lib.sim_traced.general_changes - before < 10 * len(queues) / 4
        for queue in queues:
            assert store.fetch(queue, 99)[1] == [b"%d" % turn for turn in range(45)]
