"""Declaring, inspecting, clearing and deleting queues."""

import math
from datetime import timedelta

import pytest
from store_tools import bodies, disk_use, drain, ids, numbered

import spillq

OPTIONS = [
    {"durable": False},
    {"message_ttl": 0},
    {"message_ttl": 1.5},
    {"expiry": "head"},
    {"metadata": {"owner": ["me", 1]}},
]


def test_default_options(queue):
    options = queue.options
    assert (queue.name, options.paging, options.durable) == ("q", "v2", True)
    assert (options.message_ttl, options.expiry, options.metadata) == (None, "anywhere", None)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_declaring_again_needs_equal_options(store, options):
    queue = store.declare_queue("q", **options)
    store.declare_queue("plain")
    [(option, value)] = options.items()
    assert store.declare_queue("q", **options) is queue
    with pytest.raises(spillq.ConflictError, match=f"'q'.*{option}"):
        store.declare_queue("q")
    with pytest.raises(spillq.ConflictError, match=f"'plain'.*{option}"):
        store.declare_queue("plain", **options)
    assert getattr(store.queues["q"].options, option) == value


def test_options_are_compared_by_their_effect(store, reopen):
    store.declare_queue("q", message_ttl=0.1, metadata={"a": 1, "b": math.nan})
    store = reopen(store)
    again = store.declare_queue(
        "q", paging="v2", message_ttl=timedelta(milliseconds=100), metadata={"b": math.nan, "a": 1}
    )
    assert again is store.queues["q"]
    with pytest.raises(spillq.ConflictError):
        store.declare_queue("q", message_ttl=0.1, metadata={"a": True, "b": math.nan})


def test_options_outlive_a_reopen(store, reopen):
    queue = store.declare_queue("q", message_ttl=2, expiry="head", metadata={"k": bytes(100_000)})
    assert reopen(store).queues["q"].options == queue.options


def test_a_name_is_never_a_path(store, reopen, path):
    names = ["../up", "/", ".", "a\0b", "a\nb", "q", "Q", "é" * 127 + "x", "spillq.root"]
    for name in names:
        store.declare_queue(name).enqueue(name.encode())
    store = reopen(store)
    assert {name: drain(queue) for name, queue in store.queues.items()} == {
        name: [name.encode()] for name in names
    }
    assert list(path.parent.iterdir()) == [path]


def test_queues_is_a_live_read_only_mapping(store):
    queues = store.queues
    a, b = store.declare_queue("a"), store.declare_queue("b")
    assert dict(queues) == {"a": a, "b": b}
    with pytest.raises(TypeError):
        queues["c"] = a
    for name in queues:
        store.delete_queue(name)
    assert (len(queues), queues.get("a")) == (0, None)


def test_reports_are_read_only(store, queue):
    described = store.declare_queue("described", metadata={"k": 1})
    for target, name in [
        (queue, "name"),
        (queue, "options"),
        (queue.options, "durable"),
        (queue.stats(), "ready"),
        (store.stats(), "ready"),
        (store.fanout([queue], b""), "id"),
        (store, "confirmed"),
        (store, "queues"),
    ]:
        with pytest.raises(AttributeError):
            setattr(target, name, getattr(target, name))
    with pytest.raises(TypeError):
        described.options.metadata["k"] = 2


def test_delete_counts_ready_messages_and_frees_the_name(store, queue, reopen):
    queue.enqueue_many(numbered(5))
    queue.fetch_many(2)
    assert store.delete_queue("q") == 3
    assert store.delete_queue("q") == 0
    store.declare_queue("q", message_ttl=9).enqueue(b"new")
    assert drain(reopen(store).queues["q"]) == [b"new"]


def test_delete_if_empty_spares_ready_and_delayed_messages(store, queue, reopen):
    message_id = queue.enqueue(b"ready")
    with pytest.raises(spillq.ConflictError, match="'q' is not empty"):
        store.delete_queue("q", if_empty=True)
    queue.requeue(queue.fetch(), delay=3600)
    with pytest.raises(spillq.ConflictError, match="'q' is not empty"):
        store.delete_queue("q", if_empty=True)
    assert queue.cancel(message_id)
    queue.enqueue(b"out")
    queue.fetch()
    assert store.delete_queue("q", if_empty=True) == 0
    assert "q" not in reopen(store).queues


def test_a_deleted_queue_refuses_calls_even_once_its_name_is_back(store, queue):
    store.delete_queue("q")
    successor = store.declare_queue("q")
    for call in [
        lambda: queue.enqueue(b""),
        lambda: queue.enqueue_many([b""]),
        lambda: queue.fetch(timeout=None),
        lambda: queue.fetch_many(1),
        lambda: list(queue.browse()),
        lambda: queue.cancel(1),
        lambda: len(queue),
        queue.peek,
        queue.purge,
        queue.sweep,
        queue.stats,
    ]:
        with pytest.raises(spillq.NotFoundError, match="'q'"):
            call()
    assert len(successor) == 0


def test_purge_spares_unacked_messages(store, queue, reopen):
    sent = numbered(500)
    queue.enqueue_many(sent)
    held = queue.fetch_many(300)
    queue.requeue_many(held[3:])
    assert queue.purge() == 497
    assert (queue.purge(), queue.stats().ready_bytes, queue.stats().unacked) == (0, 0, 3)
    queue.enqueue(b"later")
    queue.ack(held[0])
    queue.requeue(held[1])
    assert bodies(queue.browse()) == [sent[1], b"later"]
    assert drain(reopen(store).queues["q"]) == [sent[1], sent[2], b"later"]


def test_peek_and_browse_take_nothing(queue):
    assert (queue.peek(), list(queue.browse())) == (None, [])
    sent = numbered(200)
    queue.enqueue_many(sent)
    queue.fetch()
    before = queue.stats()
    assert queue.peek().body == queue.peek().body == sent[1]
    assert bodies(queue.browse()) == sent[1:]
    assert queue.stats() == before
    assert queue.fetch().delivery_count == 1


@pytest.mark.parametrize("how", ["ack", "requeue", "reject"])
def test_a_message_that_was_only_looked_at_cannot_be_settled(queue, how):
    queue.enqueue(b"a")
    looks = [queue.peek(), *queue.browse()]
    queue.fetch()
    for look in looks:
        with pytest.raises(spillq.StaleDeliveryError):
            getattr(queue, how)(look)
    assert queue.stats().unacked == 1


def test_a_browse_bears_changes_and_comes_to_an_end(queue):
    given = queue.enqueue_many(numbered(200))
    seen = []
    for delivery in queue.browse():
        seen.append(delivery.id)
        queue.cancel(delivery.id)
        queue.cancel(delivery.id + 1)
        queue.enqueue(b"later")
    assert seen == list(given[::2])


def test_cancel_removes_one_ready_message_of_its_own_queue(store, queue, reopen):
    held, first, middle, last = queue.enqueue_many(numbered(4))
    elsewhere = store.declare_queue("other").enqueue(b"")
    queue.fetch()
    assert queue.cancel(middle) is True
    for id in (middle, held, elsewhere, 0, 2**64 + first):
        assert queue.cancel(id) is False
    assert ids(reopen(store).queues["q"].browse()) == [held, first, last]


def test_queue_stats_follow_each_step(queue, clock):
    def figures():
        stats = queue.stats()
        assert len(queue) == stats.ready
        return stats.ready, stats.unacked, stats.ready_bytes, stats.oldest_age

    assert figures() == (0, 0, 0, None)
    queue.enqueue(bytes(10))
    clock.advance(2)
    queue.enqueue(bytes(5), ttl=9)
    clock.advance(1)
    assert figures() == (2, 0, 15, 3)
    delivery = queue.fetch()
    assert figures() == (1, 1, 5, 1)
    queue.requeue(delivery)
    assert figures() == (2, 0, 15, 3)
    queue.ack(queue.fetch())
    clock.advance(9)
    queue.sweep()
    assert figures() == (0, 0, 0, None)
    stats = queue.stats()
    assert (stats.enqueued, stats.delivered, stats.acked, stats.expired) == (2, 2, 1, 1)
    assert (stats.damaged, stats.stages) == (0, None)


def test_store_stats_sum_the_queues_and_match_the_files(store, queue, path):
    queue.enqueue_many(numbered(3, 10))
    store.fanout([queue, store.declare_queue("other")], bytes(7))
    queue.fetch()
    store.compact()
    stats = store.stats()
    assert (stats.queues, stats.ready, stats.unacked, stats.live_bytes) == (2, 4, 1, 37)
    assert stats.disk_bytes == pytest.approx(disk_use(path), rel=0.01)
    assert stats.background_error is None
