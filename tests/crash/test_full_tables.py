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
    for key in stored:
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


each_removal = pytest.mark.parametrize(
    "remove", [delete_rows, delete_rows_in_transactions, expire_rows, clear]
)


@each_removal
@pytest.mark.parametrize(("size", "megabytes"), [(8, 1), (lib.SQ_MAX_TABLE_KEY, 4)])
def test_rows_go_from_a_full_disk(size, megabytes, remove):
    with small_store() as store:
        table = store.create(is_table=True)
        empty = store.count_items()
        rows = (row(table, text, ttl=LIFE) for text in random_keys(size))
        remove(store, table, fill(store, megabytes << 20, rows))
        finish_work(store)
        assert store.count_items() == empty
        assert store.try_steps([next(rows)]) == lib.SQ_OK


def put_scattered_row(store, table, other, letter):
    """Each edge on the way to it lies on a page of its own, among those of the other table."""
    texts = [letter * 7 * depth + b"-" * 8 for depth in range(145)]
    for depth, text in enumerate(texts):
        twins = [row(other, (letter + b"%6d" % depth) * 50 + end * 8) for end in (b"0", b"1")]
        assert store.try_steps([row(table, text, ttl=LIFE), *twins]) == lib.SQ_OK
    delete_rows(store, table, map(keys.key_of, texts[:-1]))
    return keys.key_of(texts[-1])


@each_removal
def test_rows_that_each_change_many_pages_go_from_a_full_disk(remove):
    with small_store() as store:
        table, other = store.create(is_table=True), store.create(is_table=True)
        stored = [put_scattered_row(store, table, other, letter) for letter in (b"a", b"b", b"c")]
        fill(store, 1 << 20, (row(other, text) for text in random_keys(8)))
        before = store.count_items()
        remove(store, table, stored)
        finish_work(store)
        assert store.count_items() < before - 145 * len(stored)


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
