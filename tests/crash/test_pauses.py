"""A long call lets other queues be used in every pause, and comes out as it would have alone."""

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


def page_out(store, queue):
    must(lib.sq_queue_page_by, queue, ffi.addressof(lib, "sq_strategy_v1"), ffi.NULL)
    store.enqueue([queue], BODIES, persistent=False)
    return lambda: must(lib.sq_queue_pin_ram_target, queue, 0)


WORK = {
    **{each.__name__: each for each in (enqueue_many, enqueue_a_large_body, fan_out, page_out)},
    **{each.__name__: each for each in (fetch_many, fetch_a_large_body, fetch_one_from_the_disk)},
    **{each.__name__: each for each in (purge_among_unacked, expire_many, transact)},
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
