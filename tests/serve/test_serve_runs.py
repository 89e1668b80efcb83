"""Publishes and acks that come in a row are dealt with together, and each as if it were alone."""

import random
from itertools import cycle

import pytest
from format.plain_reader import PlainReader
from pamqp.commands import Basic
from store_tools import KIB, bodies, numbered, wait_until
from test_serve_routing import HAS_HEADERS
from wire_client import BODY, closing_the, frame, header_frame, short, sized

from spillq.amqp._codec import decode_table


@pytest.mark.parametrize(
    ("wrong", "code"),
    [
        ({"exchange": "missing"}, 404),
        ({"exchange": "internal"}, 403),
        ({"expiration": "soon"}, 406),
        ({"expiration": "9" * 30}, 406),
        ({"user_id": "another"}, 406),
    ],
)
def test_a_wrong_publish_keeps_those_before_it_and_drops_those_behind(client, channel, wrong, code):
    channel.declare_exchange("internal", internal=True)
    sender = client.channel(confirms=True)
    sound = sender.encode_message("q", b"sound")
    client.write(3 * sound + sender.encode_message("q", **wrong) + 3 * sound)
    assert sender.confirms(3) == [True] * 3
    with closing_the("channel", code):
        sender.next()
    assert channel.depth("q") == 3


def test_publishes_before_a_malformed_frame_are_stored(server, client, channel):
    client.write(3 * channel.encode_message("q") + frame(99, channel.number, b""))
    with closing_the("connection", 501):
        channel.next()
    assert len(server.store.queues["q"]) == 3


def test_the_frames_of_two_channels_may_alternate(client, channel):
    other = client.channel()
    rounds = [
        [
            each.encode(Basic.Publish(routing_key="q")),
            header_frame(each.number, 4, bytes(2)),
            *(frame(BODY, each.number, b"%d%d" % (each.number, n)) for n in range(2)),
        ]
        for each in (channel, other)
    ]
    client.write(2 * b"".join(map(b"".join, zip(*rounds, strict=True))))
    assert bodies(channel.drain("q")) == [b"1011", b"2021"] * 2


def test_acks_before_an_unknown_tag_count(client, channel):
    taker = client.channel()
    taker.fill("q", sent := numbered(5))
    taker.consume("q")
    taker.deliveries(5)
    client.write(b"".join(taker.encode(Basic.Ack(tag)) for tag in (4, 2, 2, 1)))
    with closing_the("channel", 406, "unknown delivery tag 2"):
        taker.next()
    assert bodies(channel.drain("q")) == [sent[0], sent[2], sent[4]]


def test_acks_in_any_order_leave_just_the_rest(client, channel):
    chance, taker = random.Random(1), client.channel()
    taker.fill("q", numbered(2000))
    taker.consume("q")
    left = {each.tag: each.body for each in taker.deliveries(2000)}
    acks = []
    while len(left) > 100:
        multiple = chance.random() < 0.02
        tag = chance.choice([*left][:20] if multiple else [*left])
        acks.append(taker.encode(Basic.Ack(tag, multiple)))
        for each in [each for each in left if each <= tag] if multiple else [tag]:
            del left[each]
        if chance.random() < 0.05:
            client.write(b"".join(acks))
            acks.clear()
            taker.sync()
    client.write(b"".join(acks))
    taker.close()
    assert bodies(channel.drain("q")) == [*left.values()]


@pytest.mark.parametrize("prefetches", [(0, 0, 0), (5, 0, 0), (300, 7, 40, 0)])
def test_a_batch_is_dealt_one_message_at_a_time(client, channel, prefetches):
    takers = [client.channel() for _ in prefetches]
    for taker, prefetch in zip(takers, prefetches, strict=True):
        taker.qos(prefetch)
        taker.consume("q")
    channel.fill("q", sent := numbered(1500))
    expected, line = {taker: [] for taker in takers}, cycle(zip(takers, prefetches, strict=True))
    for body in sent:
        taker = next(each for each, most in line if not most or len(expected[each]) < most)
        expected[taker].append(body)
    assert {each: bodies(each.deliveries(len(expected[each]))) for each in takers} == expected


def test_a_channel_with_two_consumers_gets_a_queue_in_order(channel):
    tags = [channel.consume("q", no_ack=True) for _ in range(2)]
    channel.fill("q", sent := numbered(1000))
    received = channel.deliveries(1000)
    assert bodies(received) == sent
    assert [each.method.consumer_tag for each in received] == tags * 500


# ---- Headers ----

HAS_HEADERS_AND_MODE = b"\x30\x00"
WIDTHS = dict(zip("VtbBsUuIifDlLTd", [0, 1, 1, 1, 2, 2, 2, 4, 4, 4, 5, 8, 8, 8, 8], strict=True))
TEXT = [
    b"a",
    b"\0",
    *(each.encode() for each in "é€😀"),
    *(bytes([n]) for n in range(0x80, 256, 16)),
]
TEXT += [b"\xed\xa0\x80", b"\xe0\x9f\xbf", b"\xf4\x90\x80\x80", b"\xf0\x8f\xbf\xbf", b"\xe2\x82"]


def any_text(chance):
    return b"".join(chance.choices(TEXT[: chance.choice([5, 99])], k=chance.choice([0, 1, 3, 40])))


def any_fields(chance, depth=1, named=True):
    fields = b""
    for _ in range(chance.choice([0, 1, 3, 17] if depth < 3 else [0, 1])):
        kind = chance.choice([*WIDTHS, *"SSSxFA"])
        if kind in WIDTHS:
            value = bytes(chance.choices([0, 0, 0x7F, 0x80, 0xDF, 0xFF, 0xFF], k=WIDTHS[kind]))
        elif kind in "FA":
            value = sized(any_fields(chance, depth + 1, kind == "F"))
        else:
            value = sized(any_text(chance) * chance.choice([1, 9]))
        fields += (short(any_text(chance)) if named else b"") + kind.encode() + value
    return fields


def test_a_program_reads_the_headers_that_the_server_would_decode(server, channel, path):
    chance = random.Random(1)
    tables = [any_fields(chance) for _ in range(500)]
    for fields in tables:
        channel.publish("q", raw=HAS_HEADERS_AND_MODE + sized(fields) + b"\2")
    channel.sync()
    stored = [repr(each.headers) for each in server.store.queues["q"].browse()]
    assert stored == [repr(decode_table(fields) or None) for fields in tables]
    server.stop()
    assert [repr(each["headers"]) for each in PlainReader(path).queues()["q"]] == stored


def test_headers_are_stored_once(server, channel):
    channel.publish("q", headers={"large": "x" * 50 * KIB}, delivery_mode=2)
    channel.sync()
    assert 50 * KIB < server.store.stats().live_bytes < 51 * KIB


def test_a_dead_letter_is_routed_by_the_headers_that_it_was_published_with(channel):
    channel.declare("work", {"x-dead-letter-exchange": "amq.headers", "x-max-length": 0})
    channel.bind("q", "amq.headers", arguments={"kind": "wanted"})
    for kind in ("other", "wanted"):
        channel.publish("work", kind.encode(), headers={"kind": kind})
    wait_until(lambda: channel.depth("q"))
    assert bodies(channel.drain("q")) == [b"wanted"]


def test_headers_that_pass_their_limit_once_decoded_are_refused(channel):
    floats = b"A" + sized((b"f" + bytes(4)) * 15_000)
    channel.publish("q", raw=HAS_HEADERS + sized(short(b"h") + floats))
    with closing_the("channel", 406, "128 KiB"):
        channel.sync()
