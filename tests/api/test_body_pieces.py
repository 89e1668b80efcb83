"""Bodies that a fetch leaves in the log, and that are read in pieces."""

import pytest
from store_tools import KIB, MIB, body_for, flip_bit, locate

import spillq

BODY = body_for(1, 700 * KIB + 13)


def streamed(queue):
    [delivery] = queue.fetch_many(1, stream_from=1000)
    return delivery


def in_pieces(queue, delivery, size):
    return b"".join(queue.read_body(delivery, at, size) for at in range(0, delivery.size, size))


@pytest.mark.parametrize("paging", ["v2", "v1", "lazy"])
@pytest.mark.parametrize("persistent", [True, False])
def test_only_large_bodies_are_left_in_the_log(store, paging, persistent):
    queue = store.declare_queue("q", paging=paging)
    sent = [b"", bytes(999), BODY[:1000], BODY, b"small", BODY[: 16 * KIB]]
    for body in sent:
        queue.enqueue(body, headers={"n": len(body)}, properties=b"p", persistent=persistent)
    deliveries = queue.fetch_many(10, stream_from=1000)
    assert [(each.size, each.headers["n"], each.properties) for each in deliveries] == [
        (len(body), len(body), b"p") for body in sent
    ]
    for delivery, body in zip(deliveries, sent, strict=True):
        for size in (777, 16 * KIB, MIB):
            assert in_pieces(queue, delivery, size) == body
        assert queue.read_body(delivery, len(body) + 1, 5) == b""
        if len(body) < 1000:
            assert delivery.body == body
        else:
            with pytest.raises(ValueError, match="read_body"):
                _ = delivery.body
    queue.ack_many(deliveries)


def test_it_takes_no_memory_for_the_body(store, queue):
    queue.enqueue(BODY)
    before = store.stats().cache_bytes
    delivery = streamed(queue)
    assert store.stats().cache_bytes - before < delivery.size / 10


def test_a_body_outlasts_its_message_until_it_is_dropped(store, queue, path):
    queue.enqueue(BODY)
    delivery = streamed(queue)
    segment, _ = locate(path, BODY)
    queue.ack(delivery)
    store.delete_queue("q")
    other = store.declare_queue("other")
    for _ in range(20):
        other.enqueue(bytes(100 * KIB))
        other.ack(other.fetch())
    store.compact()
    assert in_pieces(queue, delivery, 100_000) == BODY
    delivery.drop_payload()
    store.compact()
    assert not segment.exists()


@pytest.mark.parametrize("offset", [0, len(BODY) - 1, len(BODY) + 6])
def test_damage_is_reported_by_the_fetch(store, queue, path, reopen, offset):
    queue.enqueue(BODY, properties=b"properties")
    queue.enqueue(b"sound")
    store.close()
    segment, start = locate(path, BODY)
    flip_bit(segment, start + offset)
    queue = reopen(store).queues["q"]
    with pytest.raises(spillq.CorruptionError, match="checksum"):
        streamed(queue)
    assert streamed(queue).body == b"sound"


def test_damage_after_the_fetch_is_reported_by_the_piece_that_has_it(store, queue, path):
    queue.enqueue(BODY)
    delivery = streamed(queue)
    segment, start = locate(path, BODY)
    flip_bit(segment, start + 100 * KIB)
    assert queue.read_body(delivery, 0, 64 * KIB) == BODY[: 64 * KIB]
    with pytest.raises(spillq.CorruptionError, match="checksum"):
        queue.read_body(delivery, 64 * KIB, 64 * KIB)


def test_it_is_read_through_its_own_open_queue(store, queue, reopen):
    queue.enqueue(BODY)
    delivery = streamed(queue)
    with pytest.raises(ValueError, match="came from queue"):
        store.declare_queue("other").read_body(delivery, 0, 1)
    with pytest.raises(ValueError, match="offset"):
        queue.read_body(delivery, -1, 1)
    with pytest.raises(spillq.StaleDeliveryError):
        reopen(store).queues["q"].read_body(delivery, 0, 1)
    with pytest.raises(spillq.StoreClosedError):
        queue.read_body(delivery, 0, 1)
