"""The C interface: from an extension that is built as a user's would be, and call by call."""

import asyncio
import ctypes
import importlib.util
import random
import sysconfig
import threading
from ctypes import POINTER, PYFUNCTYPE, Structure, byref, c_int, c_size_t, c_uint64, py_object
from pathlib import Path

import pytest
from paging_tools import build_library
from store_tools import KIB, MIB, PATIENCE, bodies, numbered

import spillq
from spillq import aio
from spillq._data._errors import WouldBlockError
from spillq.amqp._codec import decode_table
from spillq.amqp._wire.faults import ConnectionFault
from spillq.amqp._wire.tables import encode_table

RELAY = Path(__file__).parents[2] / "examples/relay/relay.c"
NO_TTL, ANY_SIZE = 2**63 - 1, 2**64 - 1
ACK, REJECT, REQUEUE = range(3)


def build_relay(directory, *flags):
    include = f"-I{sysconfig.get_path('include')}"
    library = build_library(directory / "relay.so", include, "-Wall", "-Werror", *flags, RELAY)
    return importlib.util.module_from_spec(importlib.util.spec_from_file_location("relay", library))


@pytest.fixture(scope="module")
def relay(tmp_path_factory):
    return build_relay(tmp_path_factory.mktemp("relay"))


def test_the_example_moves_messages_in_batches(relay, store, queue):
    target = store.declare_queue("target", max_priority=5)
    queue.enqueue_many(sent := numbered(300), properties=b"kept", priority=3)
    assert [relay.forward(queue, store, "", "target") for _ in range(3)] == [256, 44, 0]
    moved = target.fetch_many(400)
    assert bodies(moved) == sent
    assert {(each.properties, each.priority) for each in moved} == {(b"kept", 3)}
    assert (len(queue), queue.stats().unacked) == (0, 0)


def test_a_full_queue_refuses_only_the_messages_that_do_not_fit(relay, store, queue):
    target = store.declare_queue("target", max_bytes=10, overflow="reject-publish")
    queue.enqueue_many([b"fits", b"is too large", b"too"])
    assert relay.forward(queue, store, "", "target") == 2
    assert bodies(target.browse()) == [b"fits", b"too"]
    assert bodies(queue.browse()) == [b"is too large"]


def test_the_example_keeps_its_messages_after_an_error(relay, store, queue):
    queue.enqueue(b"m")
    with pytest.raises(spillq.NotFoundError, match="no exchange 'missing'"):
        relay.forward(queue, store, "missing", "")
    with pytest.raises(TypeError, match="expected a Store"):
        relay.forward(queue, queue, "", "q")
    with pytest.raises(TypeError, match="expected a Queue"):
        relay.forward(store, store, "", "q")
    assert len(queue) == 1


def test_an_extension_for_a_later_version_is_not_imported(tmp_path):
    header = Path(spillq.get_include(), "spillq_batch.h").read_text("utf-8")
    (tmp_path / "spillq_batch.h").write_text(header.replace("VERSION 1", "VERSION 2"), "utf-8")
    with pytest.raises(ImportError, match=r"has version 1 .* 2 is needed"):
        build_relay(tmp_path, "-iquote", tmp_path)


# ---- Version 1 as compiled extensions know it, written out apart from the header ----


class Span(Structure):
    _fields_ = (("data", ctypes.c_void_p), ("size", c_size_t))

    def read(self):
        return ctypes.string_at(self.data, self.size) if self.data else None


class Message(Structure):
    _fields_ = (
        *((name, Span) for name in ("exchange", "routing_key", "body", "properties", "headers")),
        *(("ttl", ctypes.c_int64), ("priority", ctypes.c_int32), ("persistent", ctypes.c_bool)),
        *(("id", c_uint64), ("accepted", c_size_t), ("rejected", c_size_t)),
    )


class Receipt(Structure):
    _fields_ = (("id", c_uint64), ("opaque", c_uint64))


class Fetched(Structure):
    _fields_ = (
        ("receipt", Receipt),
        *((name, Span) for name in ("exchange", "routing_key", "body", "properties")),
        ("priority", ctypes.c_int32),
        *((name, ctypes.c_bool) for name in ("redelivered", "is_dead_letter")),
    )


class Table(Structure):
    _fields_ = (
        ("version", ctypes.c_uint),
        ("publish", PYFUNCTYPE(c_int, py_object, POINTER(Message), c_size_t, POINTER(c_size_t))),
        ("fetch", PYFUNCTYPE(py_object, py_object, c_size_t, c_uint64, c_uint64)),
        ("read", PYFUNCTYPE(c_int, py_object, c_size_t, POINTER(Fetched))),
        ("take", PYFUNCTYPE(py_object, py_object, c_size_t)),
        ("settle", PYFUNCTYPE(c_int, py_object, c_int, POINTER(Receipt), c_size_t)),
        ("delivery_of", PYFUNCTYPE(py_object, py_object, Receipt)),
    )


@pytest.fixture(scope="module")
def api():
    signature = PYFUNCTYPE(POINTER(Table), ctypes.c_char_p, c_int)
    return signature(("PyCapsule_Import", ctypes.pythonapi))(b"spillq._core._batch_api", 0).contents


def span(data, start=0):
    return Span(ctypes.cast(data, ctypes.c_void_p).value + start, len(data) - start)


def message(key=b"q", body=b"m", exchange=b"", ttl=NO_TTL, **fields):
    return Message(span(exchange), span(key), span(body), ttl=ttl, persistent=True, **fields)


def publish(api, store, *messages, done=None):
    array = (Message * len(messages))(*messages)
    api.publish(store, array, len(array), byref(c_size_t() if done is None else done))
    return array


def read(api, batch, index=0):
    api.read(batch, index, byref(fetched := Fetched()))
    return fetched


def test_an_error_stops_a_batch_where_it_can_go_on(api, store, queue):
    messages = message(body=b"a"), message(body=b"b", exchange=b"x"), message(b"nowhere")
    with pytest.raises(spillq.NotFoundError):
        publish(api, store, *messages, done=(done := c_size_t()))
    assert (done.value, len(queue)) == (1, 1)
    store.declare_exchange("x", "fanout")
    store.bind("x", "q")
    _, second, third = publish(api, store, *messages, done=done)
    assert (done.value, second.accepted, third.accepted, store.stats().returned) == (3, 1, 0, 1)
    assert [(each.body, each.exchange) for each in queue.browse()] == [(b"a", ""), (b"b", "x")]
    assert queue.peek(second.id).body == b"b"


LONG, HUGE, PROPERTIES = b"k" * 256, bytes(MIB + 1), b"before\x01aS\0\0\0\x01b"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"key": LONG}, "at most 255 bytes"),
        ({"exchange": LONG}, "at most 255 bytes"),
        ({"properties": span(HUGE)}, "at most 1 MiB"),
        ({"headers": span(PROPERTIES)}, "within its properties"),
        ({"properties": span(PROPERTIES, 1), "headers": span(PROPERTIES)}, "within its properties"),
        ({"ttl": -1}, "out of range"),
        ({"priority": 256}, "from 0 to 255"),
    ],
)
def test_a_wrong_message_is_refused(api, store, queue, fields, cause):
    with pytest.raises(ValueError, match=cause):
        publish(api, store, message(**fields))
    assert len(queue) == 0


def test_headers_are_read_from_the_properties_when_they_are_asked_for(api, store, queue):
    properties = span(PROPERTIES)
    sound, unsound = (message(properties=properties, headers=span(PROPERTIES, n)) for n in (6, 7))
    publish(api, store, sound, unsound)
    first, second = queue.fetch_many(2)
    assert (first.headers, first.properties) == ({"a": "b"}, PROPERTIES)
    with pytest.raises(spillq.CorruptionError, match="headers"):
        _ = second.headers


def test_a_mutated_table_is_read_or_refused_as_the_server_does_it(api, store, queue):
    chance, refused = random.Random(1), 0
    sound = encode_table({"é": [1, 2.5, None, {"b": True}], "bytes": b"\xff", "text": "€uro"})[4:]
    for _ in range(5000):
        table = bytearray(sound[: chance.choice([None, chance.randrange(1, len(sound))])])
        table[chance.randrange(len(table))] = chance.choice([0, 1, 0xE2, 0xFF, *b"AFSDTfbV"])
        fields = bytes(table)
        publish(api, store, message(properties=span(fields), headers=span(fields)))
        delivery = queue.fetch()
        try:
            assert repr(decode_table(fields)) == repr(delivery.headers)
        except ConnectionFault:
            refused += 1
            with pytest.raises(spillq.CorruptionError):
                _ = delivery.headers
    assert 1000 < refused < 4500


def test_a_batch_lends_its_deliveries_until_they_are_taken(api, store, queue):
    queue.enqueue(b"small", properties=b"p", priority=2)
    queue.enqueue(large := b"L" * 64 * KIB)
    batch = api.fetch(queue, 5, ANY_SIZE, KIB)
    first, second = read(api, batch, 0), read(api, batch, 1)
    spans = first.exchange, first.routing_key, first.body, first.properties
    assert ([each.read() for each in spans], first.priority) == ([b"", b"q", b"small", b"p"], 2)
    assert (second.body.read(), second.body.size) == (None, len(large))
    assert queue.read_body(api.take(batch, 1), 0, MIB) == large
    with pytest.raises(ValueError, match="has been taken"):
        read(api, batch, 1)
    with pytest.raises(IndexError):
        read(api, batch, len(batch))
    with pytest.raises(TypeError, match="expected a batch"):
        read(api, queue)


def test_a_receipt_settles_its_own_delivery_once(api, store):
    dead = store.declare_queue("dead")
    queue = store.declare_queue("q", dead_letter_exchange="", dead_letter_routing_key="dead")
    queue.enqueue(b"m")
    first = read(api, api.fetch(queue, 1, ANY_SIZE, 0))
    api.settle(queue, REQUEUE, first.receipt, 1)
    second = read(api, api.fetch(queue, 1, ANY_SIZE, 0))
    assert (first.redelivered, second.redelivered) == (False, True)
    with pytest.raises(spillq.StaleDeliveryError):
        api.settle(queue, ACK, first.receipt, 1)
    with pytest.raises(ValueError, match="no settlement 3"):
        api.settle(queue, 3, second.receipt, 1)
    api.settle(queue, REJECT, second.receipt, 1)
    letter = read(api, api.fetch(dead, 1, ANY_SIZE, 0))
    assert letter.is_dead_letter
    with store.transaction() as transaction:
        transaction.ack(api.delivery_of(dead, letter.receipt))
    assert (store.stats().ready, store.stats().unacked) == (0, 0)


def test_a_cancelled_task_gives_back_the_batch_that_it_fetched(api, open_store):
    store = open_store(sync="always")  # so that the task waits once it has the batch
    store.declare_queue("q").enqueue_many(numbered(3))

    async def main():
        def fetch(handle):
            task.cancel()
            return api.fetch(handle, 3, ANY_SIZE, 0)

        async with aio.Store(store) as awaited:
            task = asyncio.create_task(awaited.queues["q"].run_batch(fetch))
            with pytest.raises(asyncio.CancelledError):
                await task
            return await awaited.queues["q"].fetch_many(3)

    assert [each.redelivered for each in asyncio.run(main())] == [False] * 3


def test_publishers_that_wait_for_the_disk_leave_threads_for_the_rest(open_store):
    store, disk = open_store(clock=None), threading.Event()
    store.declare_queue("q")

    def publish_slowly(handle):
        if handle is not store:
            raise WouldBlockError
        return disk.wait(PATIENCE)

    async def main():
        async with aio.Store(store) as awaited:
            publishers = asyncio.gather(*(awaited.run_batch(publish_slowly) for _ in range(20)))
            await asyncio.sleep(0)
            try:
                await asyncio.wait_for(awaited.queues["q"].purge(), PATIENCE / 2)
            finally:
                disk.set()
            return await publishers

    assert asyncio.run(main()) == [True] * 20
