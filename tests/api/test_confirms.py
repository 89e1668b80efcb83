"""Confirms, in both sync modes."""

from datetime import timedelta

import pytest
from store_tools import locate, numbered, wait_until


@pytest.fixture(params=[True, False], ids=["ring", "no ring"])
def ring(request):
    return request.param


@pytest.fixture
def store(open_store, ring):
    return open_store(ring=ring)


def test_a_commit_starts_unasked(store, queue):
    for _ in range(2):
        id = queue.enqueue(b"a")
        wait_until(lambda id=id: store.confirmed >= id)


def test_a_confirmed_body_is_in_a_segment(store, queue, path):
    for body in numbered(3):
        id = queue.enqueue(body)
        assert store.wait_confirmed(id) is True
        assert store.confirmed >= id
        assert locate(path, body)


def test_sync_confirms_every_enqueue(store, queue):
    last = queue.enqueue_many(numbered(100))[-1]
    store.sync()
    assert store.confirmed == last
    assert store.wait_confirmed(last, timeout=0) is True


def test_sync_commits_acks_too_and_nothing_twice(store, queue):
    queue.enqueue(b"a")
    delivery = queue.fetch()
    store.sync()
    before = store.stats().commits
    queue.ack(delivery)
    store.sync()
    store.sync()
    assert store.stats().commits == before + 1


def test_close_confirms_everything(store, queue):
    id = queue.enqueue(b"a")
    store.close()
    assert store.confirmed == id


@pytest.mark.parametrize("timeout", [0, 0.01, timedelta(milliseconds=60)])
def test_an_id_not_yet_given_is_not_confirmed(store, queue, timeout):
    id = queue.enqueue(b"a")
    assert store.wait_confirmed(id + 1, timeout) is False
    assert store.confirmed <= id


def test_transient_messages_never_hold_confirms_back(store, queue):
    scratch = store.declare_queue("scratch", durable=False)
    store.sync()
    assert queue.enqueue(b"a", persistent=False) <= store.confirmed
    assert scratch.enqueue(b"b") <= store.confirmed


def test_always_commits_before_each_call_returns(open_store, ring):
    store = open_store(sync="always", ring=ring)
    queue, other = store.declare_queue("q"), store.declare_queue("other")
    assert queue.enqueue(b"a") <= store.confirmed
    assert queue.enqueue_many(numbered(9))[-1] <= store.confirmed
    assert store.fanout([queue, other], b"b").id <= store.confirmed
    held = queue.fetch_many(4)
    calls = {
        "ack": lambda: queue.ack(held[0]),
        "reject": lambda: queue.reject(held[1]),
        "ack_many": lambda: queue.ack_many(held[2:]),
        "fetch": queue.fetch,
        "cancel": lambda: queue.cancel(queue.peek().id),
        "purge": queue.purge,
        "declare": lambda: store.declare_queue("new"),
        "delete": lambda: store.delete_queue("other"),
    }
    for name, call in calls.items():
        before = store.stats().commits
        call()
        assert store.stats().commits > before, name


def test_always_spends_no_commit_on_transient_messages(open_store):
    store = open_store(sync="always")
    queue = store.declare_queue("q")
    before = store.stats().commits
    for _ in range(50):
        queue.enqueue(b"a", persistent=False)
        queue.ack(queue.fetch())
    assert store.stats().commits == before
