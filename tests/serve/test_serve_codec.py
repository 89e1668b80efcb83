"""The codec against pamqp, and against bytes that mean nothing."""

import contextlib
import os
import random
import struct
from datetime import UTC, datetime
from decimal import Decimal

import pamqp.encode
import pamqp.frame
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pamqp import commands
from pamqp.commands import Basic, Connection, Exchange, Queue
from test_serve_publishing import EVERY_PROPERTY
from wire_client import BODY, HEARTBEAT, Closed, HungUp, frame, header_frame

from spillq import NotFoundError
from spillq.amqp._codec import (
    PROPERTIES_MARK,
    Publishes,
    PublishRules,
    Reader,
    Writer,
    decode_table,
    fetch,
    split_properties,
    split_table,
    take_delivery,
)
from spillq.amqp._wire.faults import ConnectionFault, Fault
from spillq.amqp._wire.methods import Method
from spillq.amqp._wire.tables import encode_table

MUTANTS = int(os.environ.get("SPILLQ_CODEC_MUTANTS", 20_000))
SEED = int(os.environ.get("SPILLQ_CODEC_SEED", 1))
GATHERED = {Method.BASIC_PUBLISH, Method.BASIC_ACK}
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)

names = st.text("abc.-_09", min_size=1, max_size=20)
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats(width=32, allow_nan=False)
    | st.text(max_size=20),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
    max_leaves=8,
)
tables = st.dictionaries(names, values, max_size=4)


def new_reader():
    reader = Reader(4096)
    reader.max_channels, reader.max_message_size = 2, 5000
    return reader


def written(method, *arguments):
    writer = Writer()
    writer.method(1, method, arguments)
    return b"".join(writer.take())


@seeded
@given(tables)
def test_tables_agree_with_pamqp_both_ways(table):
    assert decode_table(pamqp.encode.field_table(table)[4:]) == table
    assert pamqp.decode.field_table(encode_table(table))[1] == table


def test_a_decimal_and_a_time_become_plain_numbers():
    table = {"price": Decimal("1.25"), "when": datetime.fromtimestamp(1_700_000_000, UTC)}
    assert decode_table(pamqp.encode.field_table(table)[4:]) == {
        "price": 1.25,
        "when": 1_700_000_000,
    }


@pytest.mark.parametrize("method", [each for each in Method if each not in GATHERED])
@pytest.mark.filterwarnings("ignore:This command is deprecated")
def test_each_method_has_pamqps_number_name_and_fields(method):
    theirs = commands.INDEX_MAPPING.get(method)
    if theirs is None:
        assert method.name.startswith("ACCESS_")
        return
    assert theirs.name.lower() == str(method).replace("-", "")
    chance = random.Random(method)
    ours, expected = [], []
    for kind in method.signature.decode():
        number = chance.randrange(1, 256)
        given, meant = {
            "_": (None, 0),
            "b": (number % 2 == 0,) * 2,
            "s": (f"n{number}",) * 2,
            "r": (b"r%d" % number, f"r{number}"),
            "S": (b"S%d" % number, f"S{number}"),
            "t": (encode_table({"k": number}), {"k": number}),
        }.get(kind, (number, number))
        expected.append(meant)
        ours += [] if kind == "_" else [given]
    data = written(method, *ours)
    decoded = pamqp.frame.unmarshal(data)[2]
    assert [value for _, value in decoded] == expected

    reader = new_reader()
    reader.feed(data)
    command = reader.next()
    read = [encode_table(each) if isinstance(each, dict) else each for each in command.arguments]
    assert (command.channel, command.method, read) == (1, method, ours)


def test_acks_in_a_row_on_one_channel_are_one_command():
    reader = new_reader()
    reader.feed(encoded(Basic.Ack(7)) + encoded(Basic.Ack(9, True)) + encoded(Basic.Ack(1), 2))
    assert [
        (each.channel, each.method, [*struct.iter_unpack(">Q?", *each.arguments)])
        for each in iter(reader.next, None)
    ] == [(1, Method.BASIC_ACK, [(7, False), (9, True)]), (2, Method.BASIC_ACK, [(1, False)])]


def test_a_call_that_raises_writes_nothing():
    writer = Writer()
    for arguments in [("x" * 256,), (), (1,), ("a", "b")]:
        with pytest.raises((OverflowError, IndexError, TypeError)):
            writer.method(1, Method.BASIC_CONSUME_OK, arguments)
    assert (writer.size, writer.take()) == (0, [])


def encoded(method, channel=1):
    return pamqp.frame.marshal(method, channel)


def message(body, properties, channel=1):
    publish = encoded(Basic.Publish(0, "", "q", True), channel)
    parts = [frame(BODY, channel, body[n : n + 7]) for n in range(0, len(body), 7)]
    return b"".join([publish, header_frame(channel, len(body), properties), *parts])


SAMPLES = [
    message(b"a body in pieces", EVERY_PROPERTY),
    message(b"", b"\0\0", 2),
    frame(HEARTBEAT, 0, b""),
    encoded(Queue.Declare(queue="d", arguments={"x-max-length": 5, "x-dead-letter-exchange": ""})),
    encoded(Exchange.Declare(0, "x", "headers", arguments={"alternate-exchange": "amq.fanout"})),
    encoded(Queue.Bind(0, "q", "amq.match", arguments={"x-match": "any", "a": [1, {"b": 2.0}]})),
    encoded(Basic.Consume(queue="q", consumer_tag="tag")),
    encoded(Basic.Get(queue="q")) + encoded(Basic.Nack(1, True, True)),
    encoded(Basic.Qos(0, 2)),
    encoded(Basic.Ack(1)) + encoded(Basic.Ack(3, True)),
]


def mutant(chance):
    data = bytearray().join(chance.choices(SAMPLES, k=chance.randint(1, 3)))
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(data))
        if (how := chance.random()) < 0.8:
            data[at] = chance.choice([0, 1, 255, data[at] ^ 1, chance.randrange(256), *b"AFSdDT"])
        elif how < 0.9:
            data[at:at] = chance.randbytes(chance.randint(1, 4))
        else:
            data[at + 1 : at + chance.randint(2, 9)] = b""
    return bytes(data)


def messages_in(publishes):
    while publishes:
        yield publishes.peek()
        publishes.skip()


def describe(message):
    fields = split_properties(message.properties)
    assert b"".join(fields) == message.properties[len(PROPERTIES_MARK) + 2 :]
    table = split_table(fields[2] or bytes(4))
    assert b"".join(field for _, field in table) == fields[2][4:]
    assert repr(message.headers or {}) == repr(decode_table(fields[2][4:]))
    assert message.body is None or len(message.body) == message.size
    return message.routing_key, message.properties, message.body


def outcomes(pieces):
    reader, found = new_reader(), []
    try:
        for piece in pieces:
            reader.feed(piece)
            while (each := reader.next()) is not None:
                if isinstance(each, Publishes):
                    found += map(describe, messages_in(each))
                elif each.method is Method.BASIC_ACK:
                    found += struct.iter_unpack(">QB", *each.arguments)
                else:
                    found.append((each.method, repr(each.arguments)))
    except ConnectionFault as fault:
        found.append(str(fault))
    return found


def test_mutated_frames_are_read_or_refused_alike_however_they_are_cut():
    chance, refused = random.Random(SEED), 0
    for _ in range(MUTANTS):
        data = mutant(chance)
        cut = chance.randrange(len(data))
        whole = outcomes([data])
        assert outcomes([data[:cut], data[cut:]]) == whole, data
        refused += any(isinstance(each, str) for each in whole)
    assert 0.2 < refused / MUTANTS < 0.95


def publish_mutant(chance, store):
    """Returns the messages that were stored."""
    reader, rules, stored = new_reader(), PublishRules(b"guest", 5000, lambda _: None), []
    reader.feed(mutant(chance))
    with contextlib.suppress(Fault, NotFoundError):
        for each in iter(reader.next, None):
            while isinstance(each, Publishes) and each:
                each.check(rules, 1)
                message = each.peek()
                each.store(store)
                stored += [] if each.answer().returned or message.routing_key != "q" else [message]
    return stored


def test_mutated_messages_go_through_a_store_unchanged(store, queue):
    chance, count = random.Random(SEED), 0
    for _ in range(MUTANTS // 2):
        stored = publish_mutant(chance, store)
        batch, direct, roundabout = fetch(9, 10_000, queue), Writer(), Writer()
        assert direct.deliveries(1, "c", 1, batch, range(len(batch)))[0] == len(stored)
        for index, message in enumerate(stored):
            arguments = "c", 1 + index, False, "", "q"
            roundabout.message(1, Method.BASIC_DELIVER, arguments, message.properties, message.body)
            assert repr(take_delivery(batch, index).headers) == repr(message.headers)
        assert direct.take() == roundabout.take()
        count += len(stored)
    assert count > MUTANTS // 50


def test_mutated_frames_never_make_the_server_fail(server, dial):
    chance = random.Random(SEED)
    for _ in range(MUTANTS // 100):
        with dial(server).open() as client:
            client.channel().declare("q")
            client.channel()
            with contextlib.suppress(Closed, HungUp, OSError):
                client.write(mutant(chance) + encoded(Connection.Close(200, "", 0, 0), 0))
                client.socket.shutdown(1)
                client.read(1 << 24)
    assert dial(server).open().channel().declare("another") == "another"
