"""Keys whose digests start alike, as a publisher could find with about 2^32 hashes."""

from crash import keys
from crash.bare_store import BareStore, must
from crash.producer import Posting, row
from crash.simulator import ffi, lib


def cancel(queue, key):
    removed = ffi.new("bool *")
    must(lib.sq_cancel, queue, [0, keys.digest_of(key)], removed)
    return removed[0]


def post(store, queue, key, body, **options):
    assert store.try_steps([Posting([queue], [body], key=key, **options)]) == lib.SQ_OK


def test_each_replaces_only_its_own_message_even_once_the_other_has_gone():
    with BareStore() as store:
        queue = store.create()
        empty = store.count_items()
        for key, body in [(2, b"a1"), (3, b"b1"), (2, b"a2"), (3, b"b2")]:
            post(store, queue, key, body)
        assert (cancel(queue, 2), cancel(queue, 2)) == (True, False)
        post(store, queue, 3, b"b3")
        post(store, queue, 2, b"a3")
        receipts, bodies = store.fetch(queue, 9)
        assert bodies == [b"b3", b"a3"]
        store.settle(queue, receipts)
        assert store.count_items() <= empty


def test_a_row_is_not_lost_to_another():
    with BareStore() as store:
        table = store.create(is_table=True)
        empty = store.count_items()
        for key, text in [(2, b"a"), (3, b"b"), (2, b"a"), (3, b"b")]:
            assert store.try_steps([row(table, text)._replace(key=key)]) == lib.SQ_OK
        assert [cancel(table, key) for key in (2, 3, 2, 3)] == [True, True, False, False]
        assert store.count_items() <= empty


def test_each_has_a_window_of_its_own():
    with BareStore() as store:
        queue = store.create()
        for key, body in [(2, b"a1"), (3, b"b1"), (2, b"a2"), (3, b"b2")]:
            post(store, queue, key, body, key_use=lib.SQ_KEY_NAMES, window=100)
        assert store.fetch(queue, 9)[1] == [b"a1", b"b1"]
