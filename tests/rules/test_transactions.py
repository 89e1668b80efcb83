import pytest
from store_tools import bodies, drain

import spillq


@pytest.fixture
def held(queue):
    queue.enqueue(b"input")
    return queue.fetch()


def test_the_steps_take_effect_together_at_the_end(store, queue, held, dead, paging, reopen):
    out = store.declare_queue("out", max_priority=3, paging=paging)
    changing = bytearray(b"first")
    with store.transaction() as transaction:
        transaction.ack(held)
        transaction.enqueue(out, changing, headers={"a": 1})
        transaction.publish("dlx", "key", b"routed", properties=b"p")
        transaction.publish("", "nobody", b"lost")
        transaction.fanout([out, dead], b"both", priority=3)
        changing[:] = b"later"
        assert (len(out), len(dead), queue.stats().unacked) == (0, 0, 1)
    first = transaction.outcomes[0].id
    assert [(o.id - first, o.accepted) for o in transaction.outcomes] == [
        (0, 1),
        (1, 1),
        (2, 0),
        (3, 2),
    ]
    assert store.wait_confirmed(first + 3)
    assert (queue.stats().acked, out.stats().enqueued) == (1, 2)
    queues = reopen(store).queues
    assert [(d.body, d.headers) for d in queues["out"].browse()] == [
        (b"both", None),
        (b"first", {"a": 1}),
    ]
    assert [(d.routing_key, d.properties) for d in queues["dead"].browse()] == [
        ("key", b"p"),
        ("dead", None),
    ]
    assert len(queues["q"]) == 0


def test_v1_keeps_the_bodies_of_a_transaction_in_ram(store):
    out = store.declare_queue("out", paging="v1")
    with store.transaction() as transaction:
        transaction.enqueue(out, b"a")
        transaction.enqueue(out, b"b")
    assert (out.stats().stages.q4, drain(out), out.stats().page_ins) == (2, [b"a", b"b"], 0)


def raise_inside(transaction, store):
    raise KeyError


def overfill(transaction, store):
    transaction.publish("", "out", b"")


def route_nowhere(transaction, store):
    transaction.publish("", "nobody", b"", mandatory=True)


def name_a_missing_exchange(transaction, store):
    transaction.publish("missing", "", b"")


def delete_a_queue(transaction, store):
    transaction.enqueue(store.declare_queue("gone"), b"")
    store.delete_queue("gone")


def ack_twice(transaction, store):
    other = store.declare_queue("other")
    other.enqueue(b"")
    delivery = other.fetch()
    transaction.ack(delivery)
    other.ack(delivery)


@pytest.mark.parametrize(
    ("spoil", "error"),
    [
        (raise_inside, KeyError),
        (overfill, spillq.QueueFullError),
        (route_nowhere, spillq.UnroutableError),
        (name_a_missing_exchange, spillq.NotFoundError),
        (delete_a_queue, spillq.NotFoundError),
        (ack_twice, spillq.StaleDeliveryError),
    ],
)
def test_if_one_step_fails_none_is_taken(store, queue, held, dead, spoil, error):
    out = store.declare_queue(
        "out", max_length=1, overflow="reject-publish-dlx", dead_letter_exchange="dlx"
    )

    def attempt():
        with store.transaction() as transaction:
            transaction.ack(held)
            transaction.enqueue(out, b"output")
            spoil(transaction, store)

    with pytest.raises(error):
        attempt()
    assert (len(out), len(dead)) == (0, 0)
    queue.ack(held)
    out.enqueue(b"there is room")


def test_a_queue_that_drops_is_trimmed_after_the_commit(store, dead):
    out = store.declare_queue("out", max_length=1, dead_letter_exchange="dlx")
    with store.transaction() as transaction:
        for body in (b"a", b"b", b"c"):
            transaction.enqueue(out, body)
    assert (drain(dead), bodies(out.browse())) == ([b"a", b"b"], [b"c"])


def test_one_that_has_ended_takes_no_more_steps(store, queue, held):
    with store.transaction() as transaction:
        transaction.ack(held)
        transaction.abort()
    for step in (transaction.commit, lambda: transaction.enqueue(queue, b"")):
        with pytest.raises(ValueError, match="ended"):
            step()
    assert (queue.stats().unacked, store.transaction().commit()) == (1, ())


def test_a_wrong_step_is_refused_at_once(store, queue, open_store, tmp_path):
    foreign = open_store(tmp_path / "other").declare_queue("q")
    foreign.enqueue(b"")
    queue.enqueue(b"")
    transaction = store.transaction()
    with pytest.raises(ValueError, match="another store"):
        transaction.enqueue(foreign, b"")
    with pytest.raises(TypeError, match="encode"):
        transaction.publish("", "q", "text")
    for delivery in (foreign.fetch(), queue.peek()):
        with pytest.raises(spillq.StaleDeliveryError):
            transaction.ack(delivery)
    assert transaction.commit() == ()
