"""The life of connections and channels, and what malformed input does to them."""

import socket
import struct

import pytest
from pamqp.commands import Basic, Connection, Queue
from pamqp.commands import Channel as ChannelMethod
from store_tools import KIB, body_for, wait_until
from wire_client import (
    BODY,
    GREETING,
    HEARTBEAT,
    METHOD,
    Channel,
    HungUp,
    closing_the,
    frame,
    header_frame,
    short,
    sized,
)


def test_the_server_proposes_its_limits_and_names_its_capabilities(client):
    tune = client.tune
    assert (tune.channel_max, tune.frame_max, tune.heartbeat) == (2047, 131_072, 60)
    capabilities = client.start.server_properties["capabilities"]
    wanted = "publisher_confirms", "basic.nack", "consumer_cancel_notify", "connection.blocked"
    assert all(capabilities[name] is True for name in wanted)
    client.close()


@pytest.mark.parametrize("greeting", [b"AMQP\x00\x01\x00\x00", b"GET / HTTP/1.1\r\n\r\n"])
def test_another_protocol_is_told_which_one_is_spoken(server, dial, greeting):
    client = dial(server)
    client.write(greeting)
    assert client.read(8) == GREETING
    with pytest.raises(HungUp):
        client.read(1)


@pytest.mark.parametrize(
    ("user", "password"), [("guest", "x"), ("x", "guest"), ("x", ""), ("", "")]
)
def test_a_wrong_login_is_refused(server, dial, user, password):
    with closing_the("connection", 403, "login was refused"):
        dial(server).log_in(user, password)


def test_channel_max_limits_how_many_channels_are_open_and_not_their_numbers(connect):
    client = connect(channel_max=2)
    client.channel().close()
    client.channel()
    last = client.channel(65_535)
    last.publish(last.declare("q"), b"m")
    assert last.get("q").body == b"m"
    with closing_the("connection", 530, "channel_max of 2"):
        client.channel()


def test_no_more_messages_may_be_half_sent_than_there_may_be_channels(connect):
    client = connect(channel_max=2)
    client.write(b"".join(method_frame(Basic.Publish, bytes(5), number) for number in (1, 2, 3)))
    with closing_the("connection", 504):
        client.control.next()


def test_after_its_close_the_client_is_left_to_close_the_socket(client):
    client.control.call(Connection.Close(200, "", 0, 0))
    client.socket.settimeout(0.1)
    with pytest.raises(TimeoutError):
        client.control.next()


def test_configured_users_replace_guest(start_server, dial):
    server = start_server(users={"ann": "pässword"})
    dial(server).open(user="ann", password="pässword").close()
    with closing_the("connection", 403):
        dial(server).log_in()


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"vhost": "other"}, "'other'"),
        ({"frame_max": 4095}, "frame_max"),
        ({"frame_max": 131_073}, "frame_max"),
        ({"channel_max": 2048}, "channel_max"),
    ],
)
def test_a_handshake_past_the_limits_is_refused(connect, options, word):
    with closing_the("connection", 530, word):
        connect(**options)


def test_nothing_is_served_before_the_login(server, dial):
    client = dial(server)
    client.greet()
    with closing_the("connection", 503, "connection.start-ok"):
        Channel(client, 1).call(Queue.Declare(queue="q"))
    assert not server.store.queues


@pytest.mark.parametrize("said", [b"", GREETING[:4], GREETING])
def test_a_slow_handshake_is_cut_off(start_server, dial, said):
    client = dial(start_server(handshake_timeout=0.05))
    client.write(said)
    with pytest.raises(HungUp):
        client.read(1 << 16)


def test_a_connection_past_the_limit_is_told_so_until_one_leaves(start_server, dial):
    server = start_server(max_connections=2)
    first, _ = dial(server).open(), dial(server).open()
    with closing_the("connection", 530, "2 connections"):
        dial(server).open()
    first.close()
    dial(server).open().close()


def test_frames_keep_to_the_agreed_size(connect):
    client = connect(frame_max=4096)
    channel = client.channel()
    channel.declare("q")
    sent = [body_for(size, size) for size in (0, 1, 4087, 4088, 4089, 8176, 300 * KIB)]
    channel.fill("q", sent)
    assert [message.body for message in channel.drain("q")] == sent
    assert client.largest_frame == 4096


def test_messages_of_two_channels_may_interleave_and_come_a_byte_at_a_time(client, channel):
    publish = Basic.Publish(0, "", "q")
    other = client.channel()
    frames = [
        *(each.encode(publish) for each in (channel, other)),
        *(header_frame(each.number, 2) for each in (channel, other)),
        frame(BODY, channel.number, b"a"),
        frame(HEARTBEAT, 0, b""),
        frame(BODY, other.number, b"cd"),
        frame(BODY, channel.number, b"b"),
    ]
    for byte in b"".join(frames):
        client.write(bytes([byte]))
    assert [message.body for message in channel.drain("q")] == [b"cd", b"ab"]


@pytest.mark.parametrize("missing", [1, 9, 30, 45])
def test_a_half_sent_message_is_discarded(connect, channel, missing):
    sender = connect().channel()
    marker = sender.declare(exclusive=True)
    whole = sender.encode_message("q", b"whole")
    sender.client.write(whole + sender.encode_message("q", bytes(20))[:-missing])
    sender.client.socket.shutdown(socket.SHUT_WR)
    sender.client.wait_for_hang_up()
    assert [message.body for message in channel.drain("q")] == [b"whole"]
    with closing_the("channel", 404):
        channel.look_up(marker)


def test_the_server_beats_and_drops_a_client_that_does_not(connect, channel):
    channel.publish("q", b"held")
    channel.sync()
    silent = connect(heartbeat=1)
    assert silent.channel().get("q").body == b"held"
    silent.wait_for_hang_up()
    assert silent.heartbeats >= 2
    wait_until(lambda: channel.depth("q") == 1)


def nested(depth):
    return sized(short(b"k") + b"F" + nested(depth - 1)) if depth else sized(b"")


def method_frame(method, arguments, channel=1):
    return frame(METHOD, channel, method.index.to_bytes(4) + arguments)


PUBLISH = method_frame(Basic.Publish, b"\0\0" + short(b"") + short(b"q") + b"\0")
DECLARE = b"\0\0" + short(b"q") + b"\0"
MALFORMED = {
    "no frame end": (frame(HEARTBEAT, 0, b"")[:-1] + b"\0", 501),
    "unknown frame type": (frame(9, 0, b""), 501),
    "frame past frame_max": (struct.pack(">BHI", BODY, 1, 1 << 31), 501),
    "short method": (method_frame(Queue.Declare, b"\0"), 501),
    "long method": (method_frame(Basic.Ack, bytes(10)), 501),
    "name not UTF-8": (method_frame(Queue.Purge, b"\0\0" + short(b"\xff") + b"\0"), 501),
    "table past its frame": (method_frame(Queue.Declare, DECLARE + b"\xff\xff\xff\xff"), 501),
    "unknown field type": (method_frame(Queue.Declare, DECLARE + sized(short(b"k") + b"?")), 501),
    "table too deep": (method_frame(Queue.Declare, DECLARE + nested(40)), 501),
    "short properties": (PUBLISH + header_frame(1, 0, b"\x80\0"), 501),
    "heartbeat on a channel": (frame(HEARTBEAT, 1, b""), 505),
    "header alone": (header_frame(1, 1), 505),
    "body alone": (frame(BODY, 1, b"x"), 505),
    "body before header": (PUBLISH + frame(BODY, 1, b"x"), 505),
    "body too long": (PUBLISH + header_frame(1, 1) + frame(BODY, 1, b"xy"), 505),
    "method inside a message": (PUBLISH + header_frame(1, 1) + PUBLISH, 505),
    "unknown method": (frame(METHOD, 1, struct.pack(">HH", 60, 999)), 540),
    "method of the server's": (method_frame(Basic.QosOk, b""), 503),
    "connection method on a channel": (method_frame(Connection.CloseOk, b""), 503),
    "second connection.open": (method_frame(Connection.Open, short(b"/") + bytes(2), 0), 503),
    "channel not open": (method_frame(Basic.Ack, bytes(9), 7), 504),
    "channel method on 0": (method_frame(Basic.Ack, bytes(9), 0), 504),
    "channel opened twice": (method_frame(ChannelMethod.Open, b"\0"), 504),
}


@pytest.mark.parametrize(("data", "code"), MALFORMED.values(), ids=MALFORMED)
def test_malformed_input_closes_that_connection_only(connect, channel, data, code):
    channel.publish("q", b"held")
    channel.sync()
    offender = connect().channel(1)
    offender.get("q")
    offender.client.write(data)
    with closing_the("connection", code):
        offender.next()
    offender.client.wait_for_hang_up()
    assert [(each.body, each.method.redelivered) for each in channel.drain("q")] == [
        (b"held", True)
    ]


def test_a_channel_closed_by_the_server_ignores_all_until_its_close_ok(client, channel):
    client.write(channel.encode(Queue.Purge(queue="none")) + channel.encode_message("q", b"late"))
    with closing_the("channel", 404, "'none'") as closed:
        channel.next()
    assert closed.value.cause == Queue.Purge.index
    assert client.channel(channel.number).depth("q") == 0


def test_closes_that_cross_are_both_answered(client, channel):
    channel.send(Queue.Purge(queue="none"), ChannelMethod.Close(200, "", 0, 0))
    with closing_the("channel", 404):
        channel.next()
    channel.expect(ChannelMethod.CloseOk)
    assert client.channel(channel.number).depth("q") == 0


def test_a_message_past_the_size_limit_closes_its_channel(start_server, dial):
    client = dial(start_server(max_message_size=200 * KIB)).open()
    channel = client.channel()
    channel.declare("q")
    channel.fill("q", [bytes(200 * KIB), bytes(200 * KIB + 1)])
    with closing_the("channel", 406, "204801", "204800"):
        channel.sync()
    assert client.channel().depth("q") == 1


UNSUPPORTED = {
    "immediate": lambda c: c.client.write(
        c.encode(Basic.Publish(0, "", "q", immediate=True)) + header_frame(c.number, 0)
    ),
    "prefetch_size": lambda c: c.call(Basic.Qos(prefetch_size=1)),
    "channel.flow": lambda c: c.call(ChannelMethod.Flow(False)),
    "requeue=false": lambda c: c.call(Basic.Recover(False)),
    "stream": lambda c: c.declare("other", {"x-queue-type": "stream"}),
}


@pytest.mark.parametrize("name", UNSUPPORTED)
def test_what_is_not_supported_gets_540_by_name(channel, name):
    with closing_the("connection", 540, name):
        UNSUPPORTED[name](channel)
        channel.sync()
