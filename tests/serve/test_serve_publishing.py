"""Properties, returns, confirms, flow control and transactions."""

import asyncio
import struct
import threading

import pytest
from pamqp.commands import Basic, Confirm, Connection, Queue, Tx
from store_tools import KIB, MIB, bodies, numbered, wait_until
from wire_client import HEARTBEAT, closing_the, short, sized

from spillq.amqp._broker import flow
from spillq.amqp._session import transaction
from spillq.amqp._wire import link

FIELDS = [
    b"t\x01",
    b"b\xff",
    b"B\xff",
    b"s\x80\x00",
    b"u\xff\xff",
    b"I\x80\0\0\0",
    b"i\xff\xff\xff\xff",
    b"l\x80" + bytes(7),
    b"f" + struct.pack(">f", 0.1),
    b"d" + struct.pack(">d", 0.1),
    b"d\x7f\xf8\0\0\0\0\x12\x34",
    b"D\x02\0\0\x01\x00",
    b"S" + sized(b"\xff\xfe not UTF-8"),
    b"x" + sized(b"\0\1"),
    b"T" + b"\xff" * 8,
    b"V",
    b"A" + sized(b"t\x00V"),
    b"F" + sized(short(b"z") + b"V" + short(b"a") + b"V"),
]
TABLE = b"".join(short(b"%d" % (99 - n)) + field for n, field in enumerate(FIELDS))
ODD_TABLE = TABLE + short(b"\xff") + b"V" + short(b"99") + b"V"
EVERY_PROPERTY = b"".join(
    [
        b"\xff\xfc" + short(b"\xff") + short(b"") + sized(ODD_TABLE) + b"\x02\xff",
        *map(short, [b"\0corr", b"reply", b"0600000", b"id"]),
        b"\xff" * 8,
        *map(short, [b"type", b"guest", b"app", b"cluster"]),
    ]
)


def test_properties_come_back_byte_for_byte(server, dial, channel):
    channel.publish("nowhere", b"m", raw=EVERY_PROPERTY, mandatory=True)
    assert channel.expect(Basic.Return).raw_properties == EVERY_PROPERTY
    channel.fill("q", [b"m", b"m"], raw=EVERY_PROPERTY)
    assert channel.get("q").raw_properties == EVERY_PROPERTY
    channel.client.close()
    server.restart()
    channel = dial(server).open().channel()
    channel.consume("q")
    assert {each.raw_properties for each in channel.deliveries(2)} == {EVERY_PROPERTY}


def test_a_dead_letter_keeps_the_bytes_of_its_own_headers(channel):
    channel.declare("work", {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "q"})
    channel.publish("work", raw=EVERY_PROPERTY)
    channel.send(Basic.Reject(channel.get("work").tag, requeue=False))
    assert ODD_TABLE in channel.get("q").raw_properties


@pytest.mark.parametrize(
    ("options", "code", "word"),
    [
        ({"exchange": "none"}, 404, "'none'"),
        ({"user_id": "ann"}, 406, "user_id"),
        ({"expiration": "soon"}, 406, "'soon'"),
        ({"expiration": "-1"}, 406, "expiration"),
        ({"expiration": "315360000001"}, 406, "expiration"),
    ],
)
@pytest.mark.parametrize("in_transaction", [False, True])
def test_a_bad_publish_closes_the_channel(client, channel, options, code, word, in_transaction):
    if in_transaction:
        channel.call(Tx.Select())
    channel.publish("q", **options)
    with closing_the("channel", code, word):
        channel.sync()
    assert client.channel().depth("q") == 0


def test_a_return_comes_before_its_confirm(channel):
    channel.call(Confirm.Select())
    channel.publish("nowhere", b"back", mandatory=True, delivery_mode=2)
    returned = channel.expect(Basic.Return)
    assert (returned.method.reply_code, returned.method.reply_text) == (312, "NO_ROUTE")
    assert (returned.method.routing_key, returned.body) == ("nowhere", b"back")
    channel.publish("nowhere", b"dropped")
    assert channel.confirms(2) == [True, True]


def test_each_publish_is_answered_once_and_a_refused_one_is_nacked(channel):
    channel.declare("full", {"x-max-length": 0, "x-overflow": "reject-publish"})
    channel.call(Confirm.Select())
    keys = [("q", "full", "q", "nowhere", "q")[n % 5] for n in range(1000)]
    channel.client.write(
        b"".join(channel.encode_message(k, delivery_mode=1 + n % 2) for n, k in enumerate(keys))
    )
    assert channel.confirms(1000) == [key != "full" for key in keys]
    assert channel.pending() == []


@pytest.fixture
def disk(server, monkeypatch):
    """The server hears of no commit while this is clear."""
    is_running = threading.Event()
    wait_confirmed = type(server.aio_store).wait_confirmed

    async def held_back(store, message_id):
        while not is_running.is_set():
            await asyncio.sleep(0.001)
        await wait_confirmed(store, message_id)

    monkeypatch.setattr(type(server.aio_store), "wait_confirmed", held_back)
    yield is_running
    is_running.set()


def test_a_persistent_message_is_confirmed_only_with_its_commit(server, channel, disk):
    channel.call(Confirm.Select())
    channel.publish("q", delivery_mode=1)
    assert channel.confirms(1) == [True]
    channel.fill("q", numbered(50), delivery_mode=2)
    assert channel.pending() == channel.pending() == []
    disk.set()
    answer = channel.expect(Basic.Ack)
    assert (answer.delivery_tag, answer.multiple) == (51, True)
    newest = server.store.queues["q"].fetch_many(51)[-1]
    assert server.store.confirmed >= newest.id


def test_a_confirm_never_reaches_the_next_channel_of_that_number(client, channel, disk):
    channel.call(Confirm.Select())
    channel.publish("q", delivery_mode=2)
    channel.close()
    successor = client.channel(channel.number, confirms=True)
    disk.set()
    other = client.channel(confirms=True)
    other.publish("q", delivery_mode=2)
    other.confirms(1)
    assert successor.pending() == []


def test_a_shutdown_sends_the_confirms_under_way_and_no_more_deliveries(
    server, connect, channel, disk
):
    channel.publish("q", b"unacked")
    channel.get("q")
    lingering = connect().channel(confirms=True)
    lingering.consume("q")
    lingering.publish(lingering.declare("other", durable=True), delivery_mode=2)
    lingering.sync()
    stopping = threading.Thread(target=server.stop)
    stopping.start()
    with closing_the("connection", 320):
        channel.next()
    disk.set()
    lingering.expect(Basic.Ack)
    with closing_the("connection", 320):
        lingering.next()
    stopping.join()


def test_a_publisher_that_outruns_the_disk_is_blocked(server, connect, channel, disk, monkeypatch):
    monkeypatch.setattr(flow, "CREDIT_MESSAGES", 20)
    monkeypatch.setattr(flow, "PATIENCE", 0.01)
    publisher = connect().channel(confirms=True)
    publisher.fill("q", numbered(100), delivery_mode=2)
    assert publisher.client.control.expect(Connection.Blocked).reason == "the disk is behind"
    assert channel.depth("q") == 20
    disk.set()
    publisher.client.control.expect(Connection.Unblocked)
    assert publisher.confirms(100) == [True] * 100


def test_an_alarm_stops_publishers_and_lets_consumers_clear_it(start_server, dial, caplog):
    server = start_server(alarms={"store_size": 4 * MIB})
    consumer, publisher = (dial(server).open().channel(confirms=True) for _ in range(2))
    consumer.declare("q", durable=True)
    sent = numbered(96, 64 * KIB)
    for body in sent:
        server.store.queues["q"].enqueue(body)
    server.store.sync()
    wait_until(lambda: server._server._broker.backpressure.alarms)
    publisher.publish("q", b"held back", delivery_mode=2)
    assert "size limit" in publisher.client.control.expect(Connection.Blocked).reason
    assert consumer.depth("q") == len(sent)

    publisher.client.socket.settimeout(0.2)
    with pytest.raises(TimeoutError):
        publisher.fill("nowhere", [bytes(MIB)] * 32)
    publisher.client.socket.settimeout(60)

    consumer.consume("q", no_ack=True)
    assert bodies(consumer.deliveries(len(sent) + 1)) == [*sent, b"held back"]
    publisher.client.control.expect(Connection.Unblocked)
    publisher.expect(Basic.Ack)
    assert "the store is at its size limit: publishers are blocked" in caplog.messages
    assert "the store_size alarm has cleared" in caplog.messages


def test_an_alarm_that_is_raised_at_the_start_blocks_the_first_publish(start_server, dial):
    server = start_server(alarms={"memory": 1})
    channel = dial(server).open().channel()
    channel.publish(channel.declare("q"))
    assert channel.client.control.expect(Connection.Blocked).reason == "low on memory"
    assert len(server.store.queues["q"]) == 0


def test_a_blocked_publisher_need_not_send_heartbeats(start_server, dial, monkeypatch):
    monkeypatch.setattr(link, "SILENT_BEATS", 1)
    client = dial(start_server(alarms={"memory": 1})).open(heartbeat=1)
    client.channel().publish("q")
    client.control.expect(Connection.Blocked)
    assert client.read_frame()[0] == client.read_frame()[0] == HEARTBEAT


def test_a_blocked_publisher_that_leaves_gives_back_what_it_held(start_server, dial, monkeypatch):
    monkeypatch.setattr(flow, "PATIENCE", 0.01)
    monkeypatch.setattr(flow, "PROBE_INTERVAL", 0.01)
    server = start_server(alarms={"memory": 1})
    worker = dial(server).open(heartbeat=0).channel()
    server.store.queues[worker.declare("q")].enqueue(b"held")
    worker.get("q")
    worker.client.socket.settimeout(0.2)
    with pytest.raises(TimeoutError):
        worker.fill("q", [bytes(MIB)] * 32)
    worker.client.drop()
    wait_until(lambda: len(server.store.queues["q"]) == 1)


def test_a_transaction_takes_effect_at_its_commit(client, channel):
    watcher = client.channel()
    channel.fill("q", [b"acked", b"requeued"])
    channel.call(Tx.Select())
    channel.ack(channel.get("q").tag)
    channel.send(Basic.Reject(channel.get("q").tag, requeue=True))
    channel.publish("q", b"new", delivery_mode=2)
    channel.publish("nowhere", b"back", mandatory=True)
    assert (channel.pending(), watcher.depth("q")) == ([], 0)
    channel.send(Tx.Commit())
    assert channel.expect(Basic.Return).body == b"back"
    channel.expect(Tx.CommitOk)
    channel.close()
    assert bodies(watcher.drain("q")) == [b"requeued", b"new"]


@pytest.mark.parametrize("ending", ["rollback", "close"])
def test_a_transaction_that_is_not_committed_changes_nothing(client, channel, ending):
    channel.fill("q", numbered(3))
    channel.call(Tx.Select())
    tags = [channel.get("q").tag for _ in range(3)]
    channel.ack(tags[0])
    channel.publish("q", b"never")
    if ending == "rollback":
        channel.call(Tx.Rollback())
        channel.send(Basic.Nack(tags[1], multiple=True, requeue=True))
        channel.call(Tx.Commit())
        assert channel.depth("q") == 2
    channel.close()
    assert bodies(client.channel().drain("q")) == numbered(3)


def test_an_ack_in_a_transaction_frees_prefetch_at_the_commit(channel):
    channel.fill("q", numbered(2))
    channel.call(Tx.Select())
    channel.qos(1)
    channel.consume("q")
    channel.ack(channel.deliveries(1)[0].tag)
    assert channel.pending() == channel.pending() == []
    channel.call(Tx.Commit())
    assert channel.deliveries(1)[0].tag == 2


def test_a_commit_that_a_queue_refuses_changes_nothing(client, channel):
    channel.declare("full", {"x-max-length": 0, "x-overflow": "reject-publish"})
    channel.publish("q", b"old")
    channel.call(Tx.Select())
    channel.ack(channel.get("q").tag)
    channel.publish("q", b"new")
    channel.publish("full")
    with closing_the("channel", 406, "changed nothing"):
        channel.call(Tx.Commit())
    assert bodies(client.channel().drain("q")) == [b"old"]


def test_the_transactions_of_a_connection_share_one_limit(client, channel, monkeypatch):
    monkeypatch.setattr(transaction, "MAX_BYTES", 100 * KIB)
    body = bytes(60 * KIB)
    first, second, third = (client.channel() for _ in range(3))
    for each in (first, second, third):
        each.call(Tx.Select())
    for ending in (Tx.Commit(), Tx.Rollback()):
        first.publish("q", body)
        first.call(ending)
    first.publish("q", body)
    second.publish("q", body)
    with closing_the("channel", 406, "transactions of a connection"):
        second.sync()
    first.close()
    third.publish("q", body)
    third.call(Tx.Commit())
    assert channel.depth("q") == 2


def test_a_commit_passes_over_the_ack_of_a_deleted_queue(channel):
    channel.declare("gone")
    channel.publish("gone")
    channel.call(Tx.Select())
    channel.ack(channel.get("gone").tag)
    channel.publish("q")
    channel.call(Queue.Delete(queue="gone"))
    channel.call(Tx.Commit())
    assert channel.depth("q") == 1


@pytest.mark.parametrize(
    "methods",
    [
        [Tx.Select(), Confirm.Select()],
        [Confirm.Select(), Tx.Select()],
        [Tx.Commit()],
        [Tx.Rollback()],
    ],
)
def test_transactions_must_be_selected_and_do_not_mix_with_confirms(channel, methods):
    for method in methods[:-1]:
        channel.call(method)
    with closing_the("channel", 406):
        channel.call(methods[-1])
