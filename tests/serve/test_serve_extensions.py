"""RabbitMQ's extensions: reply-to, CC, delays, kinds of consumer, timeouts and quorum queues."""

import pytest
from pamqp.commands import Basic, Connection, Tx
from store_tools import wait_until
from wire_client import closing_the

from spillq.amqp._session import ages, sessions

REPLY_TO = "amq.rabbitmq.reply-to"
DELAYED = "x-delayed-message"


def bodies(messages):
    return [each.body for each in messages]


def test_direct_reply_to(server, channel, connect):
    requester = connect().channel()
    tag = requester.consume(REPLY_TO, no_ack=True)
    requester.publish("q", b"ping", reply_to=REPLY_TO, correlation_id="7")
    requester.sync()
    request = channel.get("q", no_ack=True).properties
    assert (request.reply_to.startswith(f"{REPLY_TO}."), request.correlation_id) == (True, "7")
    assert channel.look_up(request.reply_to).consumer_count == 1
    channel.publish(request.reply_to, b"pong")
    [reply] = requester.deliveries(1)
    assert (reply.body, reply.method.consumer_tag) == (b"pong", tag)
    with closing_the("channel", 405):
        connect().channel().get(request.reply_to)
    requester.close()
    with closing_the("channel", 404):
        channel.look_up(request.reply_to)
    assert list(server.store.queues) == ["q"]


@pytest.mark.parametrize(
    ("act", "text"),
    [
        (lambda c: c.consume(REPLY_TO), "cannot acknowledge"),
        (lambda c: [c.consume(REPLY_TO, no_ack=True) for _ in range(2)], "already set"),
        (lambda c: c.publish("q", reply_to=REPLY_TO), "does not exist"),
    ],
)
def test_misuse_of_direct_reply_to(channel, act, text):
    with closing_the("channel", 406, text):
        act(channel)
        channel.sync()


@pytest.mark.parametrize("in_transaction", [False, True])
def test_cc_and_bcc(channel, in_transaction):
    for name in ("cc", "bcc"):
        channel.declare(name)
    if in_transaction:
        channel.call(Tx.Select())
    headers = {"CC": ["cc", "q", 7], "BCC": ["bcc", "cc"], "own": 1}
    copied = channel.encode_message("q", b"2", headers=headers, mandatory=True)
    channel.client.write(
        channel.encode_message("q", b"1") + copied + channel.encode_message("q", b"3")
    )
    if in_transaction:
        channel.call(Tx.Commit())
    assert bodies(channel.drain("q")) == [b"1", b"2", b"3"]
    for name in ("cc", "bcc"):
        [copy] = channel.drain(name)
        assert (copy.method.routing_key, copy.headers) == ("q", {"CC": ["cc", "q", 7], "own": 1})


def test_a_message_with_copies_is_confirmed_returned_or_refused(client, channel):
    channel.declare("full", {"x-max-length": 0, "x-overflow": "reject-publish"})
    confirming = client.channel(confirms=True)
    confirming.publish("none", headers={"CC": ["none"]}, mandatory=True)
    confirming.expect(Basic.Return)
    for key in ("q", "full"):
        confirming.publish("none", headers={"BCC": [key]}, delivery_mode=2)
    assert confirming.confirms(3) == [True, True, False]


def test_a_delayed_exchange_keeps_its_messages_over_a_restart(server, channel, connect):
    channel.declare_exchange("later", DELAYED, {"x-delayed-type": "topic"}, durable=True)
    channel.bind("q", "later", "a.*")
    for body, delay in ((b"hour", 3_600_000), (b"now", -5), (b"plain", None), (b"soon", "20")):
        headers = {"x-delay": delay} if delay else None
        channel.publish("a.b", body, exchange="later", headers=headers, delivery_mode=2)
    channel.publish("q", b"elsewhere", headers={"x-delay": 3_600_000}, delivery_mode=2)
    wait_until(lambda: channel.depth("q") == 4)
    server.restart()
    channel = connect().channel()
    channel.publish("a.b", b"another", exchange="later", headers={"x-delay": 3_600_000})
    assert set(bodies(channel.drain("q"))) == {b"now", b"plain", b"soon", b"elsewhere"}
    assert bodies(server.store.queues["q"].browse(delayed=True)) == [b"hour", b"another"]
    for kind, arguments in (
        ("topic", None),
        (DELAYED, None),
        (DELAYED, {"x-delayed-type": "direct"}),
    ):
        with closing_the("channel", 406, "type"):
            connect().channel().declare_exchange("later", kind, arguments, durable=True)


def test_a_single_active_consumer_hands_over_in_order(client, channel):
    channel.declare("one", {"x-single-active-consumer": True})
    first, second, third = (client.channel() for _ in range(3))
    first.qos(2)
    tags = [each.consume("one") for each in (first, second, third)]
    channel.fill("one", [b"1", b"2", b"3"])
    assert bodies(first.deliveries(2)) == [b"1", b"2"]
    assert (channel.depth("one"), second.pending()) == (1, [])
    first.close()
    assert bodies(second.deliveries(3)) == [b"1", b"2", b"3"]
    second.call(Basic.Cancel(tags[1]))
    channel.publish("one", b"4")
    assert bodies(third.deliveries(1)) == [b"4"]
    with closing_the("channel", 403, "exclusive"):
        channel.consume("one", exclusive=True)


def test_a_lower_priority_gets_only_what_the_higher_has_no_room_for(client, channel):
    low, high = client.channel(), client.channel()
    low.consume("q", arguments={"x-priority": -1})
    high.qos(3)
    high.consume("q")
    channel.fill("q", [b"1", b"2", b"3", b"4", b"5"])
    assert bodies(high.deliveries(3)) + bodies(low.deliveries(2)) == [b"1", b"2", b"3", b"4", b"5"]
    high.ack(3, multiple=True)
    channel.fill("q", [b"6", b"7"])
    assert bodies(high.deliveries(2)) == [b"6", b"7"]


@pytest.mark.parametrize("by_argument", [True, False])
def test_a_consumer_timeout_closes_the_channel(start_server, dial, monkeypatch, by_argument):
    monkeypatch.setattr(sessions, "LOOK_INTERVAL", 0.01)
    client = dial(start_server(consumer_timeout=3600 if by_argument else 0.05)).open()
    slow, other = client.channel(), client.channel()
    slow.publish(slow.declare("q", {"x-consumer-timeout": 50} if by_argument else None), b"held")
    slow.consume("q")
    slow.deliveries(1)
    with closing_the("channel", 406, "timed out", "50 ms"):
        slow.next()
    assert other.get("q", no_ack=True).method.redelivered


def test_an_age_is_never_overstated_and_the_marks_stay_few():
    class Held:
        last_tag = 0

        def oldest(self):
            return {"stuck": 1, "behind": max(self.last_tag - 30, 1), "brisk": self.last_tag}

    held = Held()
    watched = ages.Ages(held)
    for held.last_tag in range(1, 2000):
        found = watched.look(held.last_tag)
        assert (found["stuck"], found["brisk"]) == (held.last_tag - 1, 0)
        assert min(held.last_tag - 1, 29) <= found["behind"] <= 30
    assert len(watched._marks) < 2 * ages.MAX_MARKS


def test_update_secret(channel):
    channel.client.control.call(Connection.UpdateSecret("new", "why"))
    channel.sync()


QUORUM = {"x-queue-type": "quorum"}


def test_a_quorum_queue_counts_returns_up_to_its_default_limit(channel):
    channel.publish(channel.declare("kept", QUORUM, durable=True))
    channel.consume("kept")
    for count in (None, *range(1, 21)):
        [delivery] = channel.deliveries(1)
        assert delivery.headers.get("x-delivery-count") == count
        channel.send(Basic.Reject(delivery.tag, True))
    channel.publish("kept", b"next")
    assert bodies(channel.deliveries(1)) == [b"next"]
    with closing_the("channel", 406, "'x-queue-type'"):
        channel.declare("kept", durable=True)


@pytest.mark.parametrize(
    ("name", "flags"),
    [("a", {"durable": False}), ("a", {"exclusive": True}), ("a", {"auto_delete": True}), ("", {})],
)
def test_a_quorum_queue_is_durable_and_named(channel, name, flags):
    with closing_the("channel", 406, "quorum"):
        channel.declare(name, QUORUM, **{"durable": True} | flags)


@pytest.mark.parametrize(("overflow", "waiting"), [("reject-publish", 1), ("drop-head", 0)])
def test_at_least_once_keeps_a_letter_that_has_no_route(server, channel, overflow, waiting):
    arguments = QUORUM | {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    arguments |= {"x-dead-letter-strategy": "at-least-once", "x-overflow": overflow}
    channel.publish(channel.declare("kept", arguments, durable=True), b"letter")
    channel.send(Basic.Reject(channel.get("kept").tag, False))
    stats = server.store.queues["kept"].stats
    wait_until(lambda: (stats().dying, stats().dead_letters_lost) == (waiting, 1 - waiting))
    channel.declare("dead")
    wait_until(lambda: len(server.store.queues["dead"]) == waiting)
