"""A disk that rows or windows have filled is emptied of them within the reserve."""

import itertools
import random

import pytest

from crash import keys
from crash.bare_store import NEVER, BareStore, must
from crash.producer import Cancel, Posting, row
from crash.simulator import ffi, lib

LIFE = 100


def random_keys(size):
    chance = random.Random(0)
    return iter(lambda: chance.randbytes(size), None)


def branching_keys():
    """They part at every depth of the trie, and its nodes are made in no order."""
    chance = random.Random(0)
    while True:
        yield b"".join(b"%7d" % (chance.random() < 0.02) for _ in range(144)) + chance.randbytes(8)


def scattered_path():
    """Each edge on the way to one long key lies on a page of its own."""
    for depth in range(145):
        yield b"a" * 7 * depth + b"b" * 8
        yield from (b"%7d" % depth + b"c" * 7 * 40 + end for end in (b"d" * 8, b"e" * 8))
    yield from random_keys(8)


KEYS = {  # with the megabytes that they are to fill
    "short": (lambda: random_keys(8), 1),
    "long": (lambda: random_keys(lib.SQ_MAX_TABLE_KEY), 4),
    "branching": (branching_keys, 6),
    "scattered": (scattered_path, 3),
}


def fill(store, room, postings):
    """Returns the keys that there was room for."""
    store.disk.plan.capacity, stored = lib.sim_disk_used(store.disk) + room, []
    for size in (100, 1):
        while store.try_steps(steps := list(itertools.islice(postings, size))) == lib.SQ_OK:
            stored += [step.key for step in steps]
    store.disk.plan.capacity = lib.sim_disk_used(store.disk)
    assert len(stored) > 500
    return stored


def delete_rows(store, table, stored):
    for key in stored[432:] + stored[:432]:  # first the long key of the scattered path
        must(lib.sq_cancel, table, [0, keys.digest_of(key)], ffi.new("bool *"))


def delete_rows_in_transactions(store, table, stored):
    for key in stored:
        assert store.try_steps([Cancel([table], key=key)]) == lib.SQ_OK


def expire_rows(store, table, _):
    store.clock[0] += LIFE
    must(lib.sq_queue_sweep, table, NEVER, ffi.new("uint64_t *"))


def clear(_, table, __):
    must(lib.sq_queue_purge, table, ffi.new("uint64_t *"))


def finish_work(store):
    worked = ffi.new("bool *", True)
    while worked[0]:
        must(lib.sq_store_step, store.store, True, worked)
    must(lib.sq_store_checkpoint, store.store)


def small_store():
    return BareStore(segment_size=1 << 14, ring_size=1 << 14)


@pytest.mark.parametrize("remove", [delete_rows, delete_rows_in_transactions, expire_rows, clear])
@pytest.mark.parametrize("name", KEYS)
def test_rows_go_from_a_full_disk(name, remove):
    with small_store() as store:
        table, (texts, room) = store.create(is_table=True), KEYS[name]
        empty = store.count_items()
        rows = (row(table, text, ttl=LIFE) for text in texts())
        remove(store, table, fill(store, room << 20, rows))
        finish_work(store)
        assert store.count_items() == empty
        assert store.try_steps([next(rows)]) == lib.SQ_OK


@pytest.mark.parametrize("with_steps", [True, False])
def test_windows_that_have_ended_give_a_full_disk_its_room_back(with_steps):
    with small_store() as store:
        queue = store.create(overflow=lib.SQ_DROP_HEAD, max_length=0)
        empty = store.count_items()
        postings = (Posting([queue], [b""], key=key, window=LIFE) for key in itertools.count(1))
        fill(store, 1 << 20, postings)
        store.clock[0] += LIFE
        if with_steps:
            finish_work(store)
            assert store.count_items() == empty
        assert store.try_steps(list(itertools.islice(postings, 1000))) == lib.SQ_OK
