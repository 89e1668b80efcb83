"""Queues, exchanges and bindings."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest
from pamqp.commands import Basic, Exchange, Queue
from store_tools import wait_until
from wire_client import closing_the, short, sized


def exists(server, queue):
    return queue in server.store.queues


def test_the_standard_exchanges_exist_and_cannot_be_changed(server, client):
    types = {name: each.type for name, each in server.store.exchanges.items() if name}
    assert types == {
        "amq.direct": "direct",
        "amq.fanout": "fanout",
        "amq.topic": "topic",
        "amq.headers": "headers",
        "amq.match": "headers",
    }
    client.channel().declare_exchange("amq.topic", "topic", durable=True)


@pytest.mark.parametrize(
    ("method", "code"),
    [
        (Exchange.Declare(exchange="amq.new"), 403),
        (Exchange.Declare(exchange=""), 403),
        (Exchange.Delete(exchange="amq.direct"), 403),
        (Exchange.Delete(exchange=""), 403),
        (Exchange.Bind(0, "", "amq.direct"), 403),
        (Queue.Bind(0, "q", ""), 403),
        (Queue.Declare(queue="amq.mine"), 403),
        (Exchange.Declare(exchange="none", passive=True), 404),
        (Exchange.Bind(0, "none", "amq.direct"), 404),
        (Queue.Declare(queue="none", passive=True), 404),
        (Queue.Bind(0, "none", "amq.direct"), 404),
        (Queue.Bind(0, "q", "none"), 404),
        (Basic.Consume(queue="none"), 404),
        (Basic.Get(queue="none"), 404),
        (Exchange.Declare(0, "amq.direct", "topic", durable=True), 406),
        (Exchange.Declare(0, "amq.direct", durable=False), 406),
        (Exchange.Declare(0, "amq.direct", durable=True, auto_delete=True), 406),
        (Exchange.Declare(0, "amq.direct", durable=True, internal=True), 406),
        (Queue.Declare(queue="q"), 406),
        (Queue.Declare(queue="q", durable=True, auto_delete=True), 406),
        (Queue.Declare(queue="q", durable=True, arguments={"x-expires": 5}), 406),
        (Queue.Declare(queue="q", durable=True, arguments={"x-max-length": 5}), 406),
        (Queue.Declare(queue="new", arguments={"x-expires": 0}), 406),
        (Queue.Declare(queue="new", arguments={"x-queue-type": "none"}), 406),
        (Queue.Declare(queue="new", arguments={"x-message-ttl": -1}), 406),
        (Queue.Declare(queue="q", durable=True, exclusive=True), 405),
    ],
)
def test_a_refusal_has_rabbitmqs_code_and_changes_nothing(server, channel, method, code):
    exchanges = set(server.store.exchanges)
    with closing_the("channel", code):
        channel.call(method)
    assert (set(server.store.queues), set(server.store.exchanges)) == ({"q"}, exchanges)
    assert not server.store.bindings()


def test_an_unknown_exchange_type_closes_the_channel(channel):
    with closing_the("channel", 406, "unknown exchange type 'x-no-such-type'"):
        channel.declare_exchange("x", "x-no-such-type")


GOOD_ARGUMENTS = {
    "x-dead-letter-exchange": "x",
    "x-dead-letter-routing-key": "key",
    "x-delivery-limit": 1,
    "x-expires": 100_000,
    "x-max-length": 1,
    "x-max-length-bytes": 1,
    "x-max-priority": 1,
    "x-message-ttl": 1,
    "x-overflow": "drop-head",
    "x-queue-mode": "lazy",
    "x-queue-type": "classic",
    "x-queue-version": 1,
    "x-single-active-consumer": False,
}
ONE_OF_EACH_TYPE = [None, False, 0, "", 1.0, Decimal(1), bytearray(b"1"), [], {}]
ONE_OF_EACH_TYPE.append(datetime.fromtimestamp(1, UTC))


def other_types(good):
    return [value for value in ONE_OF_EACH_TYPE if type(value) is not type(good)]


@pytest.mark.parametrize("name", GOOD_ARGUMENTS)
def test_a_queue_argument_of_another_type_is_refused(server, client, name):
    for value in other_types(GOOD_ARGUMENTS[name]):
        with closing_the("channel", 406, name):
            client.channel().declare("new", GOOD_ARGUMENTS | {name: value})
    assert not exists(server, "new")
    client.channel().declare("new", GOOD_ARGUMENTS)


@pytest.mark.parametrize(
    ("name", "good", "use"),
    [
        ("alternate-exchange", "y", lambda c, a: c.declare_exchange("x", arguments=a)),
        ("x-match", "any", lambda c, a: c.bind("q", "amq.match", arguments=a)),
        ("x-priority", 0, lambda c, a: c.consume("q", arguments=a)),
    ],
)
def test_any_other_argument_of_another_type_is_refused(client, channel, name, good, use):
    for value in other_types(good):
        with closing_the("channel", 406, name):
            use(client.channel(), {name: value})
    use(channel, {name: good})


def test_line_ends_are_stripped_from_names_where_rabbitmq_strips_them(server, channel, monkeypatch):
    for kind in (Exchange, Queue):  # pamqp would refuse to send such names
        for method in (kind.Declare, kind.Bind, kind.Unbind, kind.Delete):
            monkeypatch.setattr(method, "validate", lambda _: None)
    assert channel.declare("jo\nbs\r\n") == channel.look_up("jobs\n").queue == "jobs"
    assert channel.declare("\r\n").startswith("amq.gen-")
    channel.declare_exchange("x\r\n")
    channel.declare_exchange("x\n", passive=True)
    channel.bind("jobs\n", "x\r", "key\n")
    channel.call(Exchange.Bind(0, "x\n", "amq.fanout\n"))
    channel.publish("key\n", b"m", exchange="amq.fanout")
    assert channel.get("jobs").body == b"m"
    channel.publish("jobs\n", mandatory=True)
    channel.expect(Basic.Return)
    channel.call(Queue.Unbind(0, "jobs\n", "x\n", "key\n"))
    channel.call(Exchange.Unbind(0, "x\n", "amq.fanout\n"))
    assert not server.store.bindings()
    channel.call(Queue.Delete(queue="jobs\n"))
    channel.call(Exchange.Delete(exchange="x\n"))
    assert (exists(server, "jobs"), "x" in server.store.exchanges) == (False, False)
    with closing_the("channel", 403):
        channel.declare("am\nq.mine")


@pytest.mark.parametrize(
    "method",
    [
        Queue.Delete(queue="none"),
        Exchange.Delete(exchange="none"),
        Queue.Unbind(0, "none", "amq.direct"),
        Queue.Unbind(0, "q", "none"),
        Queue.Unbind(0, "q", "amq.direct", "key"),
        Exchange.Unbind(0, "none", "amq.direct"),
    ],
)
def test_removing_what_is_not_there_succeeds(channel, method):
    assert channel.call(method).name in method.valid_responses


def test_a_name_may_be_any_utf8(server, channel):
    channel.send_raw(Queue.Declare, b"\0\0" + short("zażółć 队列".encode()) + b"\0" + sized(b""))
    channel.client.read_frame()
    assert exists(server, "zażółć 队列")


def test_an_empty_name_is_the_queue_declared_last(client):
    channel = client.channel()
    name = channel.declare()
    assert name.startswith("amq.gen-")
    assert name != client.channel().declare()
    channel.bind("", "amq.direct")
    channel.publish(name, b"m", exchange="amq.direct")
    assert channel.get("").body == b"m"
    with closing_the("channel", 404):
        client.channel().get("")


def test_nowait_gets_no_answer(server, channel):
    channel.send(
        Exchange.Declare(exchange="x", nowait=True),
        Queue.Declare(queue="a", nowait=True),
        Queue.Bind(0, "a", "x", nowait=True),
        Queue.Purge(queue="a", nowait=True),
        Queue.Delete(queue="q", nowait=True),
    )
    assert channel.depth("a") == 0
    assert channel.pending() == []
    assert [(each.source, each.destination) for each in server.store.bindings()] == [("x", "a")]


def test_deletion_can_ask_for_an_empty_or_unused_queue_or_exchange(client, channel):
    channel.publish("q", b"m")
    with closing_the("channel", 406):
        client.channel().call(Queue.Delete(queue="q", if_empty=True))
    channel.declare_exchange("x")
    channel.bind("q", "x")
    with closing_the("channel", 406, "in use"):
        client.channel().call(Exchange.Delete(exchange="x", if_unused=True))
    tag = channel.consume("q")
    with closing_the("channel", 406, "in use"):
        client.channel().call(Queue.Delete(queue="q", if_unused=True))
    assert channel.deliveries(1)[0].body == b"m"
    channel.call(Basic.Cancel(tag))
    assert channel.call(Queue.Delete(queue="q", if_empty=True, if_unused=True)).message_count == 0
    channel.call(Exchange.Delete(exchange="x", if_unused=True))


@pytest.mark.parametrize(
    "method",
    [
        Queue.Declare(queue="mine", exclusive=True),
        Queue.Declare(queue="mine", passive=True),
        Queue.Bind(0, "mine", "amq.direct"),
        Queue.Purge(queue="mine"),
        Queue.Delete(queue="mine"),
        Basic.Consume(queue="mine"),
        Basic.Get(queue="mine"),
    ],
)
def test_an_exclusive_queue_is_its_connections_alone(server, connect, method):
    owner = connect()
    owner.channel().declare("mine", exclusive=True)
    other = connect().channel()
    other.publish("mine", b"anyone may publish")
    with closing_the("channel", 405):
        other.call(method)
    assert owner.channel().depth("mine") == 1
    owner.close()
    assert not exists(server, "mine")


def test_an_auto_delete_queue_goes_with_its_last_consumer(server, client, channel):
    channel.declare("brief", auto_delete=True)
    other = client.channel()
    other.consume("brief")
    channel.call(Basic.Cancel(channel.consume("brief")))
    assert exists(server, "brief")
    other.close()
    assert not exists(server, "brief")


def test_an_auto_delete_queue_outlives_a_shutdown_and_stays_auto_delete(server, dial, channel):
    channel.declare("brief", durable=True, auto_delete=True)
    channel.publish("brief", b"m", delivery_mode=2)
    channel.consume("brief")
    channel.deliveries(1)
    server.restart()
    channel = dial(server).open().channel()
    assert channel.depth("brief") == 1
    channel.call(Basic.Cancel(channel.consume("brief")))
    assert not exists(server, "brief")


def test_a_queue_expires_only_while_it_has_no_consumer(server, channel):
    channel.send(
        Queue.Declare(queue="used", arguments={"x-expires": 200}, nowait=True),
        Basic.Consume(queue="used", consumer_tag="tag", nowait=True),
    )
    channel.declare("idle", {"x-expires": 300})
    wait_until(lambda: not exists(server, "idle"))
    assert exists(server, "used")
    channel.call(Basic.Cancel("tag"))
    wait_until(lambda: not exists(server, "used"))


def test_a_lease_starts_again_after_a_restart(server, channel):
    channel.declare("leased", {"x-expires": 500}, durable=True)
    channel.client.close()
    server.restart()
    wait_until(lambda: not exists(server, "leased"))


def test_deleting_an_exchange_that_is_gone_ends_the_wait_of_its_letters(server, dial, channel):
    channel.declare_exchange("dlx", "fanout", durable=False)
    channel.declare("source", {"x-dead-letter-exchange": "dlx", "x-max-length": 0}, durable=True)
    channel.client.close()
    server.restart()
    channel = dial(server).open().channel()
    channel.publish("source", b"letter")
    channel.sync()
    source = server.store.queues["source"]
    wait_until(lambda: source.stats().dying == 1)
    channel.call(Exchange.Delete(exchange="dlx"))
    assert (source.stats().dying, source.stats().dead_letters_lost) == (0, 1)


def test_an_auto_delete_exchange_goes_with_its_last_binding(server, channel):
    for name in ("outer", "inner", "never-bound"):
        channel.declare_exchange(name, "headers", auto_delete=True)
    channel.call(Exchange.Bind(0, "inner", "outer"))
    channel.declare("other")
    for queue, arguments in (("q", {"a": 1}), ("q", {"a": 2}), ("other", None)):
        channel.bind(queue, "inner", arguments=arguments)
    channel.call(Queue.Unbind(0, "q", "never-bound"))
    channel.call(Queue.Delete(queue="other"))
    channel.call(Queue.Unbind(0, "q", "inner", arguments={"a": 1}))
    assert {"outer", "inner"} <= server.store.exchanges.keys()
    channel.call(Queue.Unbind(0, "q", "inner", arguments={"a": 2}))
    assert {"outer", "inner", "never-bound"} & server.store.exchanges.keys() == {"never-bound"}


def test_an_exchanges_flags_survive_a_restart(server, dial, channel):
    channel.declare_exchange("x", "fanout", durable=True, auto_delete=True, internal=True)
    channel.bind("q", "x")
    channel.call(Exchange.Bind(0, "x", "amq.fanout"))
    channel.client.close()
    server.restart()
    client = dial(server).open()
    channel = client.channel()
    channel.publish("", b"by way of another", exchange="amq.fanout")
    channel.publish("", b"directly", exchange="x")
    with closing_the("channel", 403, "internal"):
        channel.sync()
    assert client.channel().call(Queue.Delete(queue="q")).message_count == 1
    assert "x" not in server.store.exchanges


def test_a_store_filled_through_the_api_is_served(open_store, start_server, dial):
    with open_store() as store:
        queue = store.declare_queue("q", max_priority=5, expiry="head", metadata={"team": "a"})
        queue.enqueue(b"m", headers={"n": 1, "text": "é"}, priority=3, properties=b"not AMQP")
    channel = dial(start_server()).open().channel()
    channel.declare("q", {"x-max-priority": 5}, durable=True)
    message = channel.get("q")
    assert (message.body, message.properties.priority) == (b"m", 3)
    assert message.headers == {"n": 1, "text": "é"}


@pytest.mark.parametrize("ending", ["unbind", "delete"])
def test_a_queue_keeps_no_trace_of_the_auto_delete_exchanges_that_led_to_it(
    server, channel, ending
):
    channel.declare_exchange("brief", auto_delete=True)
    channel.bind("q", "brief")
    if ending == "unbind":
        channel.call(Queue.Unbind(queue="q", exchange="brief"))
    else:
        channel.call(Exchange.Delete(exchange="brief"))
    assert server._server._broker.vhosts["/"].exchanges._sources == {}


def test_a_conflict_names_the_option_and_no_python_call(channel):
    with closing_the("channel", 406, "'x-max-length'", "received 1 but current is none") as refusal:
        channel.declare("q", {"x-max-length": 1}, durable=True)
    assert "configure()" not in refusal.value.text


@pytest.mark.parametrize("argument", ["x-expires", "x-overflow", "x-queue-mode"])
def test_a_clients_text_is_logged_escaped_and_cut_short(channel, caplog, argument):
    with closing_the("channel", 406):
        channel.declare("new", {argument: "\n\x1b[31m" * 10_000})
    [line] = caplog.messages
    assert line.isprintable()
    assert len(line) < 2000
