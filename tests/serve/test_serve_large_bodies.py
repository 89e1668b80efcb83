"""Large bodies go out in pieces, in order, and within one bound for the whole server."""

import ssl
from socket import SO_SNDBUF, SOL_SOCKET

import pytest
import trustme
from pamqp.commands import Basic, Channel, Connection, Queue
from store_tools import KIB, MIB, bodies, body_for, flip_bit, locate, numbered, wait_until
from wire_client import LOOPBACK, HungUp, closing_the

from spillq import aio
from spillq.amqp._wire import outbox

LARGE = body_for(1, 8 * MIB + 13)  # more than a socket's buffers in the kernel take


def budget_of(server):
    return server._server._broker.send_budget


def ask(channel, how, queue="q", *, no_ack=False):
    if how == "get":
        channel.send(Basic.Get(queue=queue, no_ack=no_ack))
    else:
        channel.send(Basic.Consume(queue=queue, no_ack=no_ack, nowait=True))


@pytest.fixture
def pieces(monkeypatch):
    """The size of each that is read."""
    sizes, read_body = [], aio.Queue.read_body

    def noting(queue, delivery, offset, size):
        sizes.append(size)
        return read_body(queue, delivery, offset, size)

    monkeypatch.setattr(aio.Queue, "read_body", noting)
    return sizes


@pytest.fixture
def stall(server, dial, channel):
    """Gives a channel that is in the middle of `LARGE`, and does not read."""

    def stall(how="consume", **flags):
        slow = dial(server, receive_buffer=64 * KIB).open().channel()
        server.store.queues["q"].enqueue(LARGE)
        ask(slow, how, **flags)
        wait_until(lambda: slow.client.has_input() and budget_of(server).used)
        return slow

    return stall


@pytest.mark.parametrize("how", ["consume", "get"])
@pytest.mark.parametrize("frame_max", [4 * KIB, 128 * KIB])
@pytest.mark.parametrize("delivery_mode", [1, 2])
def test_bodies_of_all_sizes_come_whole_and_in_order(
    connect, channel, pieces, how, frame_max, delivery_mode
):
    edge = outbox.MAX_PIECE
    sent = [body_for(n, size) for n, size in enumerate([MIB + 1, 9, edge - 1, edge, edge + 1])]
    channel.fill("q", [*sent, b""], delivery_mode=delivery_mode, message_id="id")
    channel.sync()
    taker = connect(frame_max=frame_max).channel()
    for _ in range(6 if how == "get" else 1):
        ask(taker, how, no_ack=True)
    received = [taker.next() for _ in range(6)]
    assert bodies(received) == [*sent, b""]
    assert {each.properties.message_id for each in received} == {"id"}
    assert taker.client.largest_frame <= frame_max
    assert sum(pieces) == sum(len(body) for body in sent if len(body) >= edge)


def test_over_tls(start_server, dial):
    authority, theirs = trustme.CA(), ssl.create_default_context()
    ours = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(LOOPBACK).configure_cert(ours)
    authority.configure_trust(theirs)
    server = start_server(tls=ours)
    slow = dial(server, tls=theirs, receive_buffer=64 * KIB).open().channel()
    server.store.queues[slow.declare("q")].enqueue_many([LARGE, b"small"])
    ask(slow, "consume")
    wait_until(lambda: budget_of(server).used)
    assert bodies(slow.deliveries(2)) == [LARGE, b"small"]
    wait_until(lambda: budget_of(server).used == 0)


@pytest.mark.parametrize("how", ["consume", "get"])
def test_stalled_clients_stay_within_the_bound_and_starve_nobody(
    server, dial, channel, pieces, monkeypatch, how
):
    bound, count = 256 * KIB, 16
    monkeypatch.setattr(outbox, "SEND_BUDGET", bound)
    monkeypatch.setattr(outbox, "PIECES_IN_FREE_BUDGET", 2)
    budget, peaks = budget_of(server), []
    budget.add(0)
    add = budget.add
    monkeypatch.setattr(budget, "add", lambda size: add(size) or peaks.append(budget.used))
    stalled = [dial(server, receive_buffer=4 * KIB).open().channel() for _ in range(count)]
    for slow in stalled:
        slow.bind(slow.declare(), "amq.fanout")
    for link in server._server._links:
        link._transport.get_extra_info("socket").setsockopt(SOL_SOCKET, SO_SNDBUF, 16 * KIB)
    channel.bind("q", "amq.fanout")
    channel.publish("", body := LARGE[:MIB], exchange="amq.fanout")
    channel.sync()
    for slow in stalled:
        ask(slow, how, "")
    wait_until(lambda: sum(map(is_paused, server._server._links)) == count)

    transports = [link._transport for link in server._server._links]
    assert 0 < sum(each.get_write_buffer_size() for each in transports) <= budget.used + 8 * count
    assert sum(pieces) < count * len(body) / 4
    assert budget.piece_size == outbox.MIN_PIECE
    assert channel.get("q").body == body
    assert bound < max(peaks) <= bound + (count + 1) * outbox.MIN_PIECE
    for slow in stalled:
        slow.client.drop()
    wait_until(lambda: budget.used == 0)


def is_paused(link):
    return not link._outbox._is_writable.is_set()


def test_small_messages_that_wait_count_too(server, dial, channel):
    server.store.queues["q"].enqueue_many(sent := numbered(800, 10 * KIB))
    slow = dial(server, receive_buffer=64 * KIB).open().channel()
    slow.consume("q")
    wait_until(lambda: budget_of(server).used)
    assert budget_of(server).used < 3 * outbox.MAX_PIECE
    assert bodies(slow.deliveries(800)) == sent
    wait_until(lambda: budget_of(server).used == 0)


@pytest.mark.parametrize("no_ack", [True, False])
def test_replies_wait_behind_a_body_that_outlasts_its_queue_and_channel(server, stall, no_ack):
    slow = stall(no_ack=no_ack)
    slow.send(Queue.Delete(queue="q"), Channel.Close(200, "", 0, 0))
    slow.client.control.send(Connection.Close(200, "", 0, 0))
    wait_until(lambda: server._server._broker.connection_count == 1)
    server.store.compact()
    assert slow.expect(Basic.Deliver).body == LARGE
    for kind in (Queue.DeleteOk, Basic.Cancel, Channel.CloseOk):
        slow.expect(kind)
    slow.client.control.expect(Connection.CloseOk)


def test_a_connection_that_is_closed_for_a_bad_frame_gets_the_body_and_the_reason(stall):
    slow = stall()
    slow.client.write(bytes(8))
    assert slow.expect(Basic.Deliver).body == LARGE
    with closing_the("connection", 501):
        slow.next()
    slow.client.wait_for_hang_up()


@pytest.mark.parametrize("how", ["consume", "get"])
def test_a_client_that_leaves_in_the_middle_loses_nothing(server, channel, stall, how):
    stall(how).client.drop()
    wait_until(lambda: channel.depth("q") == 1 and budget_of(server).used == 0)
    again = channel.get("q")
    assert (again.body, again.method.redelivered) == (LARGE, True)


def test_the_channels_of_a_connection_take_turns(server, dial, channel):
    slow = dial(server, receive_buffer=64 * KIB).open()
    blocker, *takers = (slow.channel() for _ in range(4))
    # A fetch that goes to a thread misses some turns, so the run is long beside that.
    for queue in "abc":
        bodies = numbered(120, outbox.MAX_PIECE)
        server.store.queues[channel.declare(queue)].enqueue_many(bodies, persistent=False)
    server.store.queues["q"].enqueue(LARGE, persistent=False)
    server.store.compact()
    ask(blocker, "consume")
    wait_until(slow.has_input)
    for taker, queue in zip(takers, "abc", strict=True):
        ask(taker, "consume", queue)
    [link] = [each for each in server._server._links if not each.takes_deliveries]
    wait_until(lambda: len(link.stalled) >= 3 and channel.look_up("c").consumer_count)
    while max(counts := [len(slow._events[each.number]) for each in takers]) < 120:
        slow._receive()
    assert min(counts) >= 60


@pytest.mark.parametrize("how", ["consume", "get"])
def test_no_piece_of_a_damaged_body_is_sent(open_store, path, start_server, dial, caplog, how):
    with open_store() as store:
        store.declare_queue("q").enqueue_many([LARGE, b"sound"])
    segment, start = locate(path, LARGE)
    flip_bit(segment, start + len(LARGE) - 1)
    channel = dial(start_server()).open().channel()
    ask(channel, how)
    assert channel.next().body == b"sound"
    assert "a message of queue 'q' is damaged" in caplog.text


def test_damage_in_the_middle_of_sending_drops_the_connection(server, path, channel, stall, caplog):
    slow = stall()
    server.store.sync()
    segment, start = locate(path, LARGE)
    flip_bit(segment, start + len(LARGE) - 1)
    with pytest.raises(HungUp):
        slow.next()
    assert "in the middle of a message: CorruptionError" in caplog.text
    wait_until(lambda: channel.depth("q") == 1 and budget_of(server).used == 0)


def test_large_headers_shorten_the_batches(server, dial, channel):
    channel.fill("q", numbered(300), headers={"large": "x" * 100 * KIB})
    channel.sync()
    slow = dial(server, receive_buffer=64 * KIB).open().channel()
    slow.consume("q")
    wait_until(lambda: budget_of(server).used)
    channel.sync()
    assert budget_of(server).used < 3 * outbox.MAX_PIECE
    assert bodies(slow.deliveries(300)) == numbered(300)
