"""Keys, windows and transactions where they meet a store's and a queue's limits."""

import contextlib

import pytest

import spillq

DISK_LIMIT = 4 << 20


def fill(add):
    """Calls `add` with each number until the store is full, and returns how many it took."""
    count = 0
    with contextlib.suppress(spillq.DiskFullError):
        while True:
            add(count)
            count += 1
    return count


def test_transactions_that_free_more_than_they_add_drain_a_full_store(path):
    with spillq.open(path, disk_limit=DISK_LIMIT) as store:
        tasks, results = store.declare_queue("tasks"), store.table("results")
        count = fill(lambda i: tasks.enqueue(b"x" * 1000, key=str(i)))
        delivery = tasks.fetch()
        transaction = store.transaction()
        transaction.put(results, delivery.key, b"x" * 500_000)
        transaction.ack(delivery)
        with pytest.raises(spillq.DiskFullError):
            transaction.commit()
        tasks.requeue(delivery)
        while delivery := tasks.fetch():
            with store.transaction() as transaction:
                transaction.put(results, delivery.key, b"ok")
                transaction.ack(delivery)
        assert len(results) == count > 500
        store.compact()
        assert store.stats().disk_bytes <= DISK_LIMIT


@pytest.mark.parametrize("how", ["queue", "namespace", "transient queue"])
def test_windows_go_with_their_queue(path, how):
    with contextlib.ExitStack() as stack:
        store = stack.enter_context(spillq.open(path))
        store.declare_queue("before").enqueue(b"", key="k", dedup=1e6)
        tenant = store.namespace("tenant")
        queue = tenant.declare_queue("q", durable=how != "transient queue")
        store.declare_queue("after").enqueue(b"", key="k", dedup=1e6)
        queue.enqueue_many([(b"", {"key": str(i)}) for i in range(20_000)], dedup=1e6)
        store.compact()
        full = store.stats().index_bytes
        if how == "queue":
            tenant.delete_queue("q")
        elif how == "namespace":
            store.delete_namespace("tenant")
        else:
            store.close()
            store = stack.enter_context(spillq.open(path))
        store.compact()
        assert store.stats().index_bytes < full / 8
        for name in ("before", "after"):
            assert store.queues[name].enqueue(b"", key="k", dedup=1e6) is None


def test_a_delayed_message_is_shown_after_its_ttl(queue, clock):
    message_id = queue.enqueue(b"late", key="k", delay=100, ttl=10)
    clock.advance(20)
    assert queue.peek(message_id).body == queue.peek(key="k").body == b"late"
    assert [message.id for message in queue.browse(delayed=True)] == [message_id]


def test_a_reopen_applies_the_delivery_limit_anywhere_in_a_lifo_queue(store, reopen):
    store.declare_queue("dead")
    queue = store.declare_queue(
        "stack",
        order="lifo",
        delivery_limit=0,
        dead_letter_exchange="",
        dead_letter_routing_key="dead",
    )
    queue.enqueue_many([b"older"] * 10_000)
    queue.enqueue(b"poison")
    queue.fetch()
    queue.enqueue_many([b"newer"] * 10_000)
    store = reopen(store)
    store.sweep()
    assert store.queues["stack"].stats().ready == 20_000
    assert [message.body for message in store.queues["dead"].browse()] == [b"poison"]


@pytest.mark.parametrize("in_transaction", [False, True])
def test_a_transient_window_does_not_drop_a_persistent_message(
    store, queue, reopen, in_transaction
):
    def send(enqueue):
        for i, persistent in enumerate([False, False, True, True, False]):
            enqueue(b"%d" % i, key="k", dedup=99, persistent=persistent)

    if in_transaction:
        with store.transaction() as transaction:
            send(lambda body, **options: transaction.enqueue(queue, body, **options))
    else:
        send(queue.enqueue)
    assert [message.body for message in queue.browse()] == [b"0", b"2"]
    name = queue.name
    queue = reopen(store).queues[name]
    assert queue.enqueue(b"again", key="k", dedup=99) is None
    assert [message.body for message in queue.browse()] == [b"2"]


@pytest.mark.parametrize("behind", [[], [b"Z"]])
def test_a_transaction_does_not_reserve_the_message_that_it_cancels(store, behind):
    queue = store.declare_queue("short", max_length=1 + len(behind), overflow="reject-publish")
    queue.enqueue(b"A", key="a")
    queue.enqueue_many(behind)
    with contextlib.closing(queue.demand(5)):
        with store.transaction() as transaction:
            transaction.cancel(queue, key="a")
            transaction.enqueue(queue, b"B")
            transaction.enqueue(queue, b"C")
        assert [delivery.body for delivery in iter(queue.fetch, None)] == [*behind, b"B", b"C"]
