"""A consumer that waits with room gets a message before a limit or a deadline can take it."""

import pytest
from pamqp.commands import Basic, Queue, Tx
from store_tools import KIB, MIB, bodies, numbered, wait_until

from spillq.amqp._session.demand import MAX_ROOM, STALLED_ROOM


def room_in(server, queue):
    return server._server._broker.vhosts["/"].queues.table[queue].dispatcher.demand.room


def commit(channel, queue, sent):
    channel.call(Tx.Select())
    channel.fill(queue, sent)
    channel.call(Tx.Commit())


@pytest.mark.parametrize("no_ack", [True, False])
@pytest.mark.parametrize(
    ("arguments", "properties"),
    [({}, {"expiration": "0"}), ({"x-message-ttl": 0}, {}), ({"x-max-length": 0}, {})],
)
def test_what_may_not_wait_reaches_a_waiting_consumer(channel, arguments, properties, no_ack):
    channel.consume(channel.declare("now", arguments), no_ack=no_ack)
    channel.fill("now", numbered(20), **properties)
    assert bodies(channel.deliveries(20)) == numbered(20)


def test_a_full_socket_does_not_cost_a_reader_its_next_messages(connect, channel):
    channel.consume("q", no_ack=True)
    publisher = connect().channel()
    publisher.fill("q", sent := numbered(20, MIB), expiration="0")
    publisher.sync()
    assert bodies(channel.deliveries(20)) == sent


@pytest.mark.parametrize("no_ack", [True, False])
def test_a_transaction_does_not_overflow_a_queue_whose_consumer_has_room(connect, channel, no_ack):
    channel.consume(channel.declare("short", {"x-max-length": 50}), no_ack=no_ack)
    commit(connect().channel(), "short", numbered(500))
    assert bodies(channel.deliveries(500)) == numbered(500)


@pytest.mark.parametrize("limit", [{"x-max-length": 1}, {"x-max-length-bytes": 250}])
def test_a_burst_does_not_overflow_a_queue_whose_consumer_has_room(channel, limit):
    channel.declare("short", limit)
    channel.consume("short")
    channel.fill("short", numbered(300))
    assert bodies(channel.deliveries(300)) == numbered(300)


def test_a_burst_through_an_exchange_overflows_none_of_its_queues(client, channel):
    takers = {limit: client.channel() for limit in (1, 3, 7)}
    for limit, taker in takers.items():
        taker.declare(str(limit), {"x-max-length": limit})
        taker.bind(str(limit), "amq.fanout")
        taker.consume(str(limit))
    channel.fill("", numbered(100), exchange="amq.fanout")
    for taker in takers.values():
        assert bodies(taker.deliveries(100)) == numbered(100)


@pytest.fixture(params=["none", "cancelled", "full", "full channel"])
def without_room(request, channel):
    """The queue `short` holds 50, and no consumer of it has room."""
    channel.declare("short", {"x-max-length": 50})
    if request.param == "cancelled":
        channel.call(Basic.Cancel(channel.consume("short")))
    elif request.param != "none":
        channel.qos(1, shared=request.param == "full channel")
        for queue in ("short", "q"):
            channel.consume(queue)
        channel.publish("short" if request.param == "full" else "q")
        channel.deliveries(1)


def test_without_room_a_ttl_of_0_expires(channel, without_room):
    channel.fill("short", numbered(20), expiration="0")
    assert channel.drain("short") == channel.pending() == []


def test_without_room_the_oldest_are_dropped(connect, channel, without_room):
    commit(connect().channel(), "short", numbered(500))
    assert bodies(channel.drain("short")) == numbered(500)[-50:]


def test_only_what_is_past_the_prefetch_and_the_limit_is_dropped(connect, channel):
    channel.qos(10)
    channel.consume(channel.declare("short", {"x-max-length": 50}))
    commit(connect().channel(), "short", sent := numbered(500))
    assert bodies(channel.deliveries(10) + channel.drain("short")) == sent[:10] + sent[-50:]


def test_the_room_follows_deliveries_acks_qos_and_cancels(server, connect, channel):
    def room():
        channel.sync()
        return room_in(server, "q")

    channel.qos(5)
    channel.consume("q", "a")
    channel.consume("q", "b")
    assert room() == 10
    channel.fill("q", numbered(4))
    channel.deliveries(4)
    assert room() == 6
    channel.ack(1)
    assert room() == 7
    channel.qos(5, shared=True)
    assert room() == 2
    channel.qos(5)
    channel.call(Basic.Cancel("a"))
    assert room() == 3
    channel.ack(4, multiple=True)
    assert room() == 5
    celery = connect(product="py-amqp").channel()
    celery.qos(1)
    celery.consume("q")
    celery.qos(20)
    assert room() == 25
    celery.close()
    channel.consume("q", no_ack=True)
    assert room() == 5 + MAX_ROOM


def test_a_client_that_stops_reading_has_little_room_until_it_reads(server, dial, channel):
    slow = dial(server, receive_buffer=64 * KIB).open().channel()
    slow.consume(channel.declare("short", {"x-max-length": 50}), no_ack=True)
    channel.publish("short", bytes(16 * MIB))
    wait_until(lambda: room_in(server, "short") == STALLED_ROOM)
    commit(channel, "short", sent := numbered(500))
    assert bodies(slow.deliveries(251)[1:]) == sent[:STALLED_ROOM] + sent[-50:]
    wait_until(lambda: room_in(server, "short") == MAX_ROOM)


def test_deleting_one_queue_leaves_the_room_of_the_others(server, channel):
    channel.qos(3, shared=True)
    for queue in ("q", channel.declare("other")):
        channel.consume(queue)
    channel.publish("other")
    channel.deliveries(1)
    channel.call(Queue.Delete(queue="other"))
    assert room_in(server, "q") == 2
    channel.ack(1)
    channel.sync()
    assert room_in(server, "q") == 3
