"""What would wait for the disk is done with the lock free."""

import itertools
import random
import threading
from functools import partial

import pytest
from store_tools import run_in_threads, wait_until

from crash.bare_store import BareStore, must
from crash.producer import Cancel, Posting, row
from crash.simulator import ffi, lib
from crash.watched_disk import WatchedDisk

KEY = ffi.new("sq_digest *", [list(range(24))])
MANY = 10_000
KEYED = 2500
TURN = 1024  # entries


def settling(how, shared=False):
    def prepare(store):
        queues = [store.create() for _ in range(1 + shared)]
        store.enqueue(queues, [b"x"] * MANY)
        receipts, _ = store.fetch(queues[0], MANY)
        return lambda: store.settle(queues[0], receipts, how)

    return prepare


def fanning_out(**options):
    def prepare(store):
        queues = [store.create() for _ in range(2000)]
        store.enqueue(queues, [b"x"] * 5)
        return lambda: store.enqueue(queues, [b"y"], **options)

    return prepare


CHANGES = {
    "ack": settling(lib.SQ_ACK),
    "ack_shared": settling(lib.SQ_ACK, shared=True),
    "requeue": settling(lib.SQ_REQUEUE),
    "fanout": fanning_out(),
    "keyed_fanout": fanning_out(key=KEY),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_larger_than_both_caches_reads_its_pages_again_in_pauses(name):
    with BareStore(memory_budget=1 << 18) as store:
        work = CHANGES[name](store)
        must(lib.sq_store_checkpoint, store.store)
        before = store.stats().pages_read
        with WatchedDisk(store, cached_pages=32) as disk:
            work()
        assert store.stats().pages_read - before > 1.5 * MANY / 51  # a leaf has 51 entries
        assert disk.under_lock["read from the disk"] == 0


def rows_for(table, size=20, count=KEYED, **options):
    chance = random.Random(0)
    return [row(table, chance.randbytes(size), **options) for _ in range(count)]


def committing(store, steps):
    def commit():
        assert store.try_steps(steps) == lib.SQ_OK

    return commit


def replace_rows(store):
    rows = rows_for(store.create(is_table=True))
    committing(store, rows)()
    return committing(store, rows)


def replace_long_rows(store):
    rows = rows_for(store.create(is_table=True), lib.SQ_MAX_TABLE_KEY, 500)
    committing(store, rows)()
    return committing(store, rows)


def delete_rows(store):
    rows = rows_for(store.create(is_table=True))
    committing(store, rows)()
    return committing(store, [Cancel(each.queues, key=each.key) for each in rows])


def open_windows(store):
    queue = store.create()
    steps = [Posting([queue], [b""], key=1 + n, window=9) for n in range(2 * KEYED)]
    committing(store, steps[:KEYED])()
    return committing(store, steps[KEYED:])


def purge_delayed(store):
    queue = store.create()
    store.enqueue([queue], [b""] * MANY, delay=9)
    return lambda: must(lib.sq_queue_purge_delayed, queue, ffi.new("uint64_t *"))


def list_past_expired_rows(store):
    table = store.create(is_table=True)
    committing(store, [*rows_for(table, ttl=1), row(table, b"\xff" * 21)])()
    store.clock[0] += 1

    def seek():
        key = ffi.new("sq_key_text *")
        must(lib.sq_table_seek, table, key, 0, ffi.new("bool *"))
        assert key.size == 21

    return seek


def look_up_an_id_among_many_priorities(store):
    queue = store.create(lib.SQ_WIDE)
    committing(store, [Posting([queue], [b""], priority=n) for n in range(KEYED)])()
    last_to_be_tried = [2, ffi.NULL]  # a search starts at priority 0, and wraps round to 1
    return lambda: must(lib.sq_cancel, queue, last_to_be_tried, ffi.new("bool *"))


KEYED_WORK = [replace_rows, replace_long_rows, delete_rows, open_windows, purge_delayed]
KEYED_WORK += [list_past_expired_rows, look_up_an_id_among_many_priorities]


@pytest.mark.parametrize("prepare", KEYED_WORK)
def test_keyed_work_is_done_in_turns(prepare):
    with BareStore() as store:
        work = prepare(store)
        counts = [lib.sim_traced.look_ups]
        with store.contended(lambda: counts.append(lib.sim_traced.look_ups)):
            work()
        turns = [b - a for a, b in itertools.pairwise([*counts, lib.sim_traced.look_ups])]
        assert len(turns) > KEYED // TURN
        assert max(turns) <= 3 * TURN


@pytest.mark.parametrize("prepare", [replace_long_rows, purge_delayed, list_past_expired_rows])
def test_keyed_work_waits_for_the_disk_in_pauses(prepare):
    with BareStore(memory_budget=1 << 18) as store:
        work = prepare(store)
        must(lib.sq_store_checkpoint, store.store)
        before = store.stats().pages_read
        with WatchedDisk(store, cached_pages=128) as disk:
            work()
        # A step that misses many times over waits in the end, as one for a long key may.
        assert disk.under_lock["read from the disk"] < (store.stats().pages_read - before) / 100


def test_a_large_body_is_read_with_the_lock_free():
    with BareStore() as store:
        queue, body = store.create(), bytes(range(256)) * 12_000
        store.enqueue([queue], [body])
        with WatchedDisk(store) as disk:
            assert store.fetch(queue, 1)[1] == [body]
        assert disk.read_under_lock == 0


def test_a_segment_is_found_with_the_lock_free():
    with BareStore() as store:
        queue, bodies = store.create(), [bytes([n]) * 200_000 for n in range(20)]
        for body in bodies:
            store.enqueue([queue], [body])
        with WatchedDisk(store) as disk:
            assert store.fetch(queue, len(bodies))[1] == bodies
        assert len(disk.found) >= 3
        assert disk.under_lock["search for a segment"] == 0


def a_batch(store):
    return partial(store.enqueue, [store.create()], [b""] * MANY)


@pytest.mark.parametrize("prepare", [a_batch, CHANGES["ack"], CHANGES["requeue"]])
def test_the_index_grows_with_the_lock_free(prepare):
    with BareStore() as store:
        work = prepare(store)
        must(lib.sq_store_checkpoint, store.store)
        store.compact()  # which leaves few free pages
        before = store.stats().index_bytes
        with WatchedDisk(store) as disk:
            work()
        assert store.stats().index_bytes > before
        assert disk.under_lock["allocate"] == 0


@pytest.mark.parametrize("dead_letters", [False, True])
def test_segments_and_spares_are_made_with_the_lock_free(dead_letters):
    with BareStore() as store:
        queue = store.create(dead_letters=dead_letters)
        with WatchedDisk(store) as disk:
            for _ in range(12):
                store.enqueue([queue], [bytes(200)] * 2000)
        assert store.stats().segments > 4
        assert disk.under_lock["allocate"] == 0


def test_the_index_is_cut_with_the_lock_free():
    with BareStore() as store:
        queue, grown = store.create(), []
        store.enqueue([queue], [b""] * 5 * MANY)
        must(lib.sq_queue_purge, queue, ffi.new("uint64_t *"))
        with WatchedDisk(store) as disk:

            def grow_it_again():
                if "truncate" in disk.under_lock and not grown:
                    grown.append(store.enqueue([queue], [b"x"] * MANY))

            with store.contended(grow_it_again):
                store.compact()
        assert grown
        assert disk.under_lock["truncate"] == 0
        assert store.stats().index_bytes == len(store.files()["spillq.index"]) < 5 * MANY * 80
        assert store.fetch(queue, MANY)[1] == [b"x"] * MANY


def test_a_new_segment_waits_for_a_flush_with_the_lock_free():
    with BareStore(ring_size=1 << 22) as store:
        queue, body = store.create(), bytes(100_000)
        for _ in range(10):
            store.enqueue([queue], [body])
        flushing, errors = threading.Event(), []

        @ffi.callback("void(sim_disk *)", onerror=lambda _, error, __: errors.append(error))
        def stay_in_the_flush(disk):
            disk.before_call = ffi.NULL
            flushing.set()
            wait_until(lambda: lib.sim_has_paused_call(store.store))

        def start_a_segment():
            assert flushing.wait(10)
            store.enqueue([queue], [body])

        store.disk.before_call = stay_in_the_flush
        run_in_threads(lambda: must(lib.sim_flush, store.store), start_a_segment)
        assert (errors, store.stats().segments) == ([], 2)


def test_compaction_reads_large_frames_with_the_lock_free():
    with BareStore() as store:
        kept, passing = store.create(), store.create()
        for _ in range(4):
            store.enqueue([kept], [b"kept"])
            store.enqueue([passing], [bytes(30)] * 20_000)
        must(lib.sq_queue_purge, passing, ffi.new("uint64_t *"))
        with WatchedDisk(store) as disk:
            store.compact()
        assert store.stats().repacked_bytes > 0
        assert disk.read_under_lock < 20_000 * 8
        assert store.fetch(kept, 5)[1] == [b"kept"] * 4


def test_waiting_letters_are_spilled_many_to_a_frame():
    with BareStore() as store:
        queue, count = store.create_v1(dead_letters=True, max_priority=1), 1000
        for priority in (0, 1):
            store.enqueue([queue], [b"x"] * (count // 2), persistent=False, priority=priority)
        store.settle(queue, store.fetch(queue, count)[0], lib.SQ_REJECT)
        before = lib.sim_log_tail(store.store)
        must(lib.sq_queue_page_by, queue, ffi.addressof(lib, "sq_strategy_v2"), ffi.NULL)
        assert store.stats().live_bytes == count
        assert lib.sim_log_tail(store.store) - before < count * 20  # a frame's own parts take 25
