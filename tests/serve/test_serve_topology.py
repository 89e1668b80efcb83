"""Queues, exchanges and bindings."""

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
        (Queue.Declare(queue="new", arguments={"x-expires": "5"}), 406),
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


def test_an_unknown_exchange_type_closes_the_connection(channel):
    with closing_the("connection", 503, "x-delayed-message"):
        channel.declare_exchange("x", "x-delayed-message")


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
    assert server._server._broker.exchanges._sources == {}


def test_a_conflict_names_the_option_and_no_python_call(channel):
    with closing_the("channel", 406, "max_length") as refusal:
        channel.declare("q", {"x-max-length": 1}, durable=True)
    assert "configure()" not in refusal.value.text


@pytest.mark.parametrize("argument", ["x-expires", "x-overflow", "x-queue-mode"])
def test_a_clients_text_is_logged_escaped_and_cut_short(channel, caplog, argument):
    with closing_the("channel", 406):
        channel.declare("new", {argument: "\n\x1b[31m" * 10_000})
    [line] = caplog.messages
    assert line.isprintable()
    assert len(line) < 2000
