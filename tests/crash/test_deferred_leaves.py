"""A store with many more keys than its cache holds, so that changed leaves leave it unwritten."""

import random

import pytest

from crash.bare_store import BareStore, must
from crash.producer import Posting
from crash.simulator import lib
from crash.watched_disk import WatchedDisk

KEYS = range(2, 24_000, 2)


@pytest.fixture
def store():
    with BareStore(memory_budget=1 << 20) as opened:
        queue = opened.create()
        assert opened.try_steps([Posting([queue], [b"old"], key=key) for key in KEYS]) == lib.SQ_OK
        must(lib.sq_store_checkpoint, opened.store)
        yield opened


def replace_some(store, count):
    """Returns the bodies that the queue should then have."""
    bodies = dict.fromkeys(KEYS, b"old")
    for key in random.Random(0).choices(KEYS, k=count):
        del bodies[key]
        bodies[key] = b"%d" % key
        assert store.try_steps([Posting(store.queues, [bodies[key]], key=key)]) == lib.SQ_OK
    return list(bodies.values())


def test_replacements_write_few_pages_and_survive_a_kill(store):
    before = store.stats().pages_written
    bodies = replace_some(store, 3000)
    replayed = store.rows()
    must(lib.sq_store_checkpoint, store.store)
    assert store.stats().pages_written - before < 3000 / 2
    assert store.rows() == replayed
    assert store.fetch(store.queues[0], len(KEYS) + 1)[1] == bodies


def test_a_checkpoint_waits_for_their_bases_in_pauses(store):
    replace_some(store, 1000)
    before = store.stats().pages_read
    with WatchedDisk(store, cached_pages=32) as disk:
        must(lib.sq_store_checkpoint, store.store)
    assert store.stats().pages_read - before > 200
    assert disk.under_lock["read from the disk"] == 0


def test_a_disk_that_has_filled_meanwhile_has_room_for_them(store):
    bodies = replace_some(store, 1000)
    store.disk.plan.capacity = lib.sim_disk_used(store.disk)
    drained = []
    while (batch := store.fetch(store.queues[0], 100))[1]:
        store.settle(store.queues[0], batch[0])
        drained += batch[1]
    assert drained == bodies
