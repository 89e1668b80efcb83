"""A long call lets other queues be used in every pause, and comes out as it would have alone."""

import itertools
from contextlib import nullcontext

import pytest

from crash.bare_store import BareStore, must
from crash.simulator import ffi, lib

MANY = 6000
BODIES = [b"%d" % number for number in range(MANY)]


def length_without_waiting(queue):
    call, count = ffi.new("sq_call *", {"non_blocking": True}), ffi.new("uint64_t[2]")
    return lib.sq_queue_length(queue, count, count + 1, call)


def enqueue_many(store, queue):
    return lambda: store.enqueue([queue], BODIES)


def enqueue_a_large_body(store, queue):
    return lambda: store.enqueue([queue], [bytes(range(256)) * 12_000])


def fetch_a_large_body(store, queue):
    enqueue_a_large_body(store, queue)()
    return lambda: store.fetch(queue, 1)


def fan_out(store, queue):
    queues = [queue, *(store.create() for _ in range(2500))]
    return lambda: store.enqueue(queues, [b"to all"])


def transact(store, queue):
    return lambda: store.transact([(queue, body) for body in BODIES])


def fetch_many(store, queue):
    store.enqueue([queue], BODIES)
    return lambda: store.fetch(queue, MANY)


def fetch_one_from_the_disk(store, queue):
    store.enqueue([queue], [b"cold"])
    for _ in range(8):
        store.enqueue([queue], [bytes(200_000)])
    return lambda: store.fetch(queue, 1)


def settling(how):
    def settle_many(store, queue):
        receipts, _ = fetch_many(store, queue)()
        return lambda: store.settle(queue, receipts, how)

    return settle_many


def purge_among_unacked(store, queue):
    store.enqueue([queue], BODIES)
    store.fetch(queue, MANY // 2 - 1)
    return lambda: must(lib.sq_queue_purge, queue, ffi.new("uint64_t *"))


def expire_many(store, queue):
    store.enqueue([queue], BODIES, ttl=1)
    store.clock[0] += 1
    return lambda: must(lib.sq_queue_sweep, queue, MANY - 1, ffi.new("uint64_t *"))


def keep_in_ram(store, queue, persistent):
    must(lib.sq_queue_page_by, queue, ffi.addressof(lib, "sq_strategy_v1"), ffi.NULL)
    store.enqueue([queue], BODIES, persistent=persistent)


def page_out(store, queue):
    keep_in_ram(store, queue, persistent=False)
    return lambda: must(lib.sq_queue_pin_ram_target, queue, 0)


def purging_ram(persistent):
    def purge(store, queue):
        keep_in_ram(store, queue, persistent)
        return lambda: must(lib.sq_queue_purge, queue, ffi.new("uint64_t *"))

    return purge


WORK = {
    **{each.__name__: each for each in (enqueue_many, enqueue_a_large_body, fan_out, page_out)},
    **{each.__name__: each for each in (fetch_many, fetch_a_large_body, fetch_one_from_the_disk)},
    **{each.__name__: each for each in (purge_among_unacked, expire_many, transact)},
    "purge_kept_bodies": purging_ram(persistent=True),
    "purge_memory_only": purging_ram(persistent=False),
    "ack_many": settling(lib.SQ_ACK),
    "requeue_many": settling(lib.SQ_REQUEUE),
}


def outcome(prepare, contended):
    """What the call returns and leaves on its queue, and how its queue answered in each pause."""
    with BareStore() as store:
        heavy, small = store.create(), store.create()
        work, answers = prepare(store, heavy), []

        def meanwhile():
            answers.append(length_without_waiting(heavy))
            store.enqueue([small], [b"kept %d" % len(answers), b"passing"])
            receipts, _ = store.fetch(small, 1)
            store.settle(small, receipts)
            store.rows()  # so a kill here leaves a store that opens

        with store.contended(meanwhile) if contended else nullcontext():
            result = work()

        replayed = store.rows()
        must(lib.sq_store_checkpoint, store.store)
        assert store.rows() == replayed
        sent = [body for n in range(len(answers)) for body in (b"kept %d" % (n + 1), b"passing")]
        assert store.fetch(small, len(sent))[1] == sent[len(answers) :]
        fetched = result[1] if isinstance(result, tuple) else None
        return (fetched, store.fetch(heavy, 2 * MANY)[1]), answers


@pytest.mark.parametrize("name", WORK)
def test_other_queues_go_on_and_its_own_waits(name):
    alone, _ = outcome(WORK[name], contended=False)
    among_others, answers = outcome(WORK[name], contended=True)
    assert among_others == alone
    assert lib.SQ_WOULD_BLOCK in answers


def test_an_id_is_not_confirmed_while_its_frame_is_being_applied():
    with BareStore() as store:
        queue, confirmed, seen = store.create(), ffi.new("uint64_t *"), []

        def meanwhile():
            must(lib.sq_store_confirmed, store.store, confirmed)
            seen.append(confirmed[0])

        with store.contended(meanwhile):
            first = store.enqueue([queue], BODIES)
        assert set(seen) == {first - 1}


@pytest.mark.parametrize("persistent", [True, False])
def test_a_queue_is_freed_in_turns_as_it_is_deleted(persistent):
    with BareStore() as store:
        queue, answers = store.create(), []
        keep_in_ram(store, queue, persistent)
        before = store.stats().cache_bytes
        with store.contended(lambda: answers.append(length_without_waiting(queue))):
            must(lib.sq_queue_delete, queue, ffi.new("uint64_t *"))
        assert answers.count(lib.SQ_WOULD_BLOCK) >= MANY // 1024
        assert store.stats().cache_bytes < before
        must(lib.sq_store_checkpoint, store.store)
        assert store.rows() == b""


def test_a_letter_for_many_queues_is_placed_in_turns():
    with BareStore() as store:
        source, small = store.create(dead_letters=True), store.create()
        targets, placed = [store.create() for _ in range(2500)], set()
        store.enqueue([source], [b"letter"])
        store.settle(source, store.fetch(source, 1)[0], lib.SQ_REJECT)
        letter, verdicts = ffi.new("sq_dead_letter *"), ffi.new("uint8_t[]", len(targets))
        must(lib.sq_dead_letter_next, store.store, letter)

        def meanwhile():
            store.enqueue([small], [b"small"])
            placed.add(store.stats().ready - store.stats().ready % 1000)

        history = [ffi.from_buffer(b"history"), 7]
        with store.contended(meanwhile):
            move = store.store, letter, targets, len(targets), history, verdicts
            must(lib.sq_dead_letter_move, *move)
        lib.sq_payload_release(letter.message.payload)
        assert placed == {0, 1000, 2000}
        replayed = store.rows()
        must(lib.sq_store_checkpoint, store.store)
        assert store.rows() == replayed
        assert store.fetch(targets[-1], 2)[1] == [b"letter"]


def test_a_small_call_leaves_the_page_outs_of_a_tick_to_that_tick():
    with BareStore() as store:
        small, appended = store.create(), []
        for _ in range(2):
            store.enqueue([store.create_v1()], [bytes(12 << 10)] * 500, persistent=False)

        def meanwhile():
            before = lib.sim_log_tail(store.store)
            store.enqueue([small], [b"small", b"batch"])
            appended.append(lib.sim_log_tail(store.store) - before)

        for seconds in (5, 1):
            store.clock[0] += seconds * 10**6
            with store.contended(meanwhile):
                must(lib.sq_store_sweep, store.store, 1, ffi.new("uint64_t *"))
        assert store.stats().page_outs > 500
        assert 0 < max(appended) < 1000


def test_a_fetch_that_makes_room_for_letters_does_not_wait_for_their_busy_source():
    with BareStore() as store:
        source = store.create(dead_letters=True)
        target = store.create(overflow=lib.SQ_BLOCK, max_length=1, max_bytes=2**63)
        store.send_letters(source, target)
        store.enqueue([source], [b"first", b"second"])
        store.settle(source, store.fetch(source, 2)[0], lib.SQ_REJECT)
        fetched = []

        def meanwhile():
            """If it waited, it would do so for ever, since the busy call is below it."""
            if not fetched and length_without_waiting(source) == lib.SQ_WOULD_BLOCK:
                fetched.extend(store.fetch(target, 1)[1])

        with store.contended(meanwhile):
            store.enqueue([source], BODIES)
        assert fetched == [b"first"]
        must(lib.sq_store_catch_up, store.store)
        assert store.fetch(target, 1)[1] == [b"second"]


@pytest.mark.parametrize("pause", range(1, 7))
def test_compaction_goes_back_for_a_payload_that_changed_owners_during_a_pause(pause):
    with BareStore() as store:
        source, kept, passing = store.create(dead_letters=True), store.create(), store.create()
        store.send_letters(source, target := store.create())
        store.enqueue([source], [b"letter"])
        for size in range(20):  # so the first segment is the sparsest
            store.enqueue([passing], [bytes(200_000)])
            store.enqueue([kept], [bytes(100 * size)])
        store.settle(passing, store.fetch(passing, 20)[0])
        receipts, _ = store.fetch(source, 1)
        assert "0000000000000000.seg" in store.files()
        pauses = itertools.count(1)

        def meanwhile():
            if next(pauses) == pause:
                store.settle(source, receipts, lib.SQ_REJECT)

        with store.contended(meanwhile):
            store.compact()
        assert store.fetch(target, 1)[1] == [b"letter"]
        assert "0000000000000000.seg" not in store.files()


def test_a_shared_body_that_another_queue_spills_during_a_pause_is_stored_once():
    with BareStore() as store:
        queues, body = [store.create_v1(), store.create_v1()], bytes(range(256)) * 12_000
        store.enqueue(queues, [body], persistent=False)
        store.enqueue(queues[:1], [b"own"], persistent=False)
        before = lib.sim_log_tail(store.store)
        with store.contended(lambda: must(lib.sq_queue_pin_ram_target, queues[1], 0)):
            must(lib.sq_queue_pin_ram_target, queues[0], 0)
        assert len(body) < lib.sim_log_tail(store.store) - before < len(body) + 1000
        assert [store.fetch(queue, 2)[1] for queue in queues] == [[body, b"own"], [body]]
