"""Headers exchanges, with the field types that only the wire has."""

import struct

import pytest
from pamqp.commands import Basic, Queue
from wire_client import closing_the, short, sized

HAS_HEADERS = b"\x20\x00"

TEXT, BYTES = b"S" + sized(b"v"), b"x" + sized(b"v")
BYTE, SHORT, LONG = b"b\x01", b"s\x00\x01", b"l" + (1).to_bytes(8)
FLOAT, DOUBLE = b"f" + struct.pack(">f", 1), b"d" + struct.pack(">d", 1)
TRUE, VOID = b"t\x01", b"V"


def table(name, field):
    return sized(short(name) + field)


def bind(channel, arguments):
    channel.send_raw(
        Queue.Bind, bytes(2) + short(b"q") + short(b"amq.headers") + short(b"") + b"\0" + arguments
    )
    channel.expect(Queue.BindOk)


@pytest.mark.parametrize(
    ("bound", "sent", "matches"),
    [
        (TEXT, BYTES, True),
        (BYTES, TEXT, True),
        (BYTE, LONG, True),
        (LONG, SHORT, True),
        (FLOAT, DOUBLE, True),
        (VOID, TEXT, True),
        (VOID, VOID, True),
        (TEXT, VOID, False),
        (LONG, DOUBLE, False),
        (BYTE, TRUE, False),
        (b"A" + sized(TEXT), b"A" + sized(TEXT), True),
        (b"A" + sized(TEXT), b"A" + sized(BYTES), False),
    ],
)
def test_a_binding_matches_what_it_does_in_rabbitmq(channel, bound, sent, matches):
    bind(channel, table(b"h", bound))
    channel.publish("", exchange="amq.headers", raw=HAS_HEADERS + table(b"h", sent))
    assert channel.depth("q") == matches


@pytest.mark.parametrize("mode", [b"x" + sized(b"any"), VOID])
def test_x_match_must_be_a_string(channel, mode):
    with closing_the("channel", 406):
        bind(channel, table(b"x-match", mode))


@pytest.mark.parametrize("which", ["first", "last"])
def test_a_letter_is_routed_by_its_death_headers(channel, which):
    header = f"x-{which}-death-reason"
    channel.declare("work", {"x-dead-letter-exchange": "amq.headers"})
    channel.declare("late")
    channel.bind("q", "amq.headers", arguments={"x-match": "all-with-x", header: "rejected"})
    channel.bind("late", "amq.headers", arguments={"x-match": "all-with-x", header: "expired"})
    channel.publish("work", b"job", headers={header: "expired"})
    channel.send(Basic.Reject(channel.get("work").method.delivery_tag, requeue=False))
    letter = channel.get("q")
    assert (letter.body, letter.headers[header], channel.depth("late")) == (b"job", "rejected", 0)
