"""Damage, a full disk and a failed store: what each costs, and what the log says."""

import errno

import pytest
from pamqp.commands import Basic, Connection, Queue
from store_tools import KIB, MIB, bodies, flip_bit, locate, numbered, segments, wait_until
from wire_client import closing_the, sized

import spillq
from spillq import aio
from spillq.amqp._broker import dispatch
from spillq.amqp._wire.link import Link

PAGE = 4 * KIB


def logged(caplog, words):
    return sum(words in message for message in caplog.messages)


def fail(monkeypatch, owner, method, error, queue):
    """The method raises the error when it is called on this queue, or with its name."""
    usual = getattr(owner, method)

    async def failing(self, *arguments, **options):
        if queue in (getattr(self, "name", None), *arguments):
            raise error
        return await usual(self, *arguments, **options)

    monkeypatch.setattr(owner, method, failing)


@pytest.mark.parametrize("harm", ["a flipped bit", "a lost segment"])
@pytest.mark.parametrize("how", ["consume", "get"])
def test_a_damaged_message_is_logged_and_passed_over(
    open_store, path, start_server, dial, caplog, harm, how
):
    sent = numbered(100)
    with open_store(segment_size=4 * KIB) as store:
        for body in sent:
            store.declare_queue("q").enqueue(body)
    if harm == "a flipped bit":
        flip_bit(*locate(path, sent[1]))
        sound = [sent[0], *sent[2:]]
    else:
        lost = segments(path)[1]
        sound = [body for body in sent if body not in lost.read_bytes()]
        lost.unlink()
    channel = dial(start_server()).open().channel()
    if how == "consume":
        channel.consume("q")
    assert bodies(channel.drain("q") if how == "get" else channel.deliveries(len(sound))) == sound
    assert logged(caplog, "a message of queue 'q' is damaged") == len(sent) - len(sound)


def test_a_damaged_index_is_logged_once_and_holds_up_only_its_queue(
    open_store, path, start_server, dial, caplog, monkeypatch
):
    with open_store() as store:
        store.declare_queue("q").enqueue_many([b"m"] * 2000)
    index = path / "spillq.index"
    for offset in range(100, index.stat().st_size, PAGE):  # find a page that only a fetch reads
        flip_bit(index, offset)
        if is_met_by_a_fetch_only(open_store):
            break
        flip_bit(index, offset)
    monkeypatch.setattr(dispatch, "RETRY_DELAY", 0.001)
    server = start_server()
    stuck, other = (dial(server).open().channel() for _ in range(2))
    stuck.consume("q")
    wait_until(lambda: logged(caplog, "spillq.index is damaged"))
    other.declare("other")
    for body in numbered(50):
        other.publish("other", body)
        assert other.get("other").body == body
    assert logged(caplog, "spillq.index is damaged") == 1
    with closing_the("connection", 541, "queue 'q' is damaged"):
        other.get("q")


def is_met_by_a_fetch_only(open_store):
    try:
        store = open_store()
    except spillq.CorruptionError:
        return False
    with store:
        try:
            list(store.queues["q"].browse())
        except spillq.CorruptionError:
            return True
    return False


@pytest.mark.parametrize(
    "error", [spillq.CorruptionError("a bad page"), OSError(errno.EMFILE, "no descriptor")]
)
def test_a_queue_that_cannot_expire_does_not_stop_the_server(channel, monkeypatch, caplog, error):
    fail(monkeypatch, aio.Store, "delete_queue", error, "brief")
    channel.declare("brief", {"x-expires": 1})
    wait_until(lambda: logged(caplog, "cannot delete queue 'brief'"))
    assert channel.depth("q") == 0


@pytest.mark.parametrize(
    ("owner", "method"), [(aio.Store, "delete_queue"), (aio.Queue, "run_batch")]
)
def test_one_queues_trouble_strands_nothing_else_of_a_connection(
    server, connect, channel, monkeypatch, caplog, owner, method
):
    first = connect().channel()
    second = first.client.channel()
    first.declare("mine", exclusive=True)
    second.declare("bad", auto_delete=method == "delete_queue")
    second.publish("bad")
    second.consume("bad")
    second.deliveries(1)
    for each in (first, second):
        each.publish("q")
        each.get("q")
    fail(monkeypatch, owner, method, spillq.CorruptionError("a bad page"), "bad")
    first.client.close()
    assert (channel.depth("q"), "mine" in server.store.queues) == (2, False)
    assert logged(caplog, "a bad page") == 1


@pytest.mark.parametrize(
    "properties", [b"AMQP", b"AMQP\xff\xff", b"AMQP\0\0 and more", b"AMQP\x20\0" + sized(b"\1a?")]
)
def test_another_programs_properties_may_look_like_the_servers(server, channel, properties):
    work = server.store.declare_queue("work", dead_letter_exchange="", dead_letter_routing_key="q")
    work.enqueue(b"dead", properties=properties, headers={"mine": 1})
    work.reject(work.fetch())
    channel.consume("q")
    headers = channel.expect(Basic.Deliver).headers
    assert (headers["mine"], headers["x-first-death-queue"]) == (1, "work")


def test_properties_that_no_client_could_read_are_not_sent(server, channel):
    server.store.queues["q"].enqueue(b"m", properties=b"AMQP 1.0")
    assert channel.get("q").raw_properties == bytes(2)


def test_a_store_at_its_limit_blocks_a_publish_says_so_and_drains(start_server, dial, caplog):
    server = start_server({"disk_limit": 3 * MIB})
    publisher, consumer = (dial(server).open().channel(confirms=True) for _ in range(2))
    publisher.declare("q", durable=True)
    publisher.fill("q", sent := numbered(64, 64 * KIB), delivery_mode=2)
    publisher.client.control.expect(Connection.Blocked)
    wait_until(lambda: logged(caplog, "publishers wait for room: DiskFullError"))
    consumer.consume("q", no_ack=True)
    assert bodies(consumer.deliveries(64)) == sent
    assert publisher.confirms(64) == [True] * 64
    assert logged(caplog, "publishers wait for room") == 1


def test_a_declaration_with_no_room_closes_the_connection_and_loses_no_publish(
    server, channel, monkeypatch
):
    fail(monkeypatch, aio.Store, "declare_queue", spillq.DiskFullError("no room"), "new")
    other = channel.client.channel()
    other.send(Queue.Declare(queue="new"))
    channel.publish("q", b"behind it")
    with closing_the("connection", 506, "full"):
        other.next()
    wait_until(lambda: len(server.store.queues["q"]) == 1)


def test_a_failed_store_confirms_nothing_and_stops_the_server(server, channel, monkeypatch):
    async def failing(*_):
        raise spillq.StoreFailedError("a sync has failed")

    monkeypatch.setattr(aio.Store, "wait_confirmed", failing)
    publisher = channel.client.channel(confirms=True)
    publisher.publish("q", delivery_mode=2)
    server.run(server._server.should_stop.wait())
    assert publisher.pending() == []
    assert isinstance(server._server.failure, spillq.StoreFailedError)
    server._server.failure = None


def test_a_priority_that_amqp_cannot_carry_goes_out_as_the_nearest(open_store, start_server, dial):
    with open_store() as store:
        for priority in (300, 7, -1):
            store.declare_queue("wide", max_priority=None).enqueue(b"", priority=priority)
    channel = dial(start_server()).open().channel()
    channel.consume("wide")
    assert [each.properties.priority for each in channel.deliveries(3)] == [255, 7, 0]


def test_an_unexpected_error_holds_up_only_its_queue(channel, caplog, monkeypatch):
    fail(monkeypatch, aio.Queue, "wait_ready", ValueError("unforeseen"), "q")
    channel.consume("q")
    wait_until(lambda: logged(caplog, "unforeseen"))
    channel.declare("other")
    channel.publish("other", b"m")
    assert channel.get("other").body == b"m"


@pytest.mark.parametrize("no_ack", [False, True])
def test_a_delivery_that_cannot_be_written_costs_only_its_connection(
    channel, connect, monkeypatch, no_ack
):
    channel.publish("q", b"m")
    channel.sync()
    monkeypatch.setattr(Link, "send_deliveries", lambda *_: 1 / 0)
    dropped = connect()
    dropped.channel().send(Basic.Consume(queue="q", no_ack=no_ack))
    dropped.wait_for_hang_up()
    monkeypatch.undo()
    channel.consume("q")
    assert bodies(channel.deliveries(1)) == [b"m"]
