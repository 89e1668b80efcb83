"""The load generator. It sets up its connections here, and then hands them to `pump.c`."""

import contextlib
import os
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

import cffi
import pamqp.frame
from pamqp.body import ContentBody
from pamqp.commands import Basic, Channel, Confirm, Connection, Queue
from pamqp.header import ContentHeader, ProtocolHeader

from bench.amqp.brokers import LOOPBACK, PATIENCE
from bench.scale import BODY_SIZE, make_bodies

SOURCE = Path(__file__).with_name("pump.c")
TOPICS = "amq.topic"
KEY_NUMBER = "x" * 16  # which the pump replaces
TASK_ID = "3f2b8c1e-9a47-4d05-b6e3-71c0d5a8f924"
CELERY_HEADERS = {
    **dict.fromkeys(["shadow", "eta", "expires", "group", "group_index", "parent_id"]),
    "lang": "py",
    "task": "shop.tasks.resize_image",
    "id": TASK_ID,
    "retries": 0,
    "timelimit": [None, None],
    "root_id": TASK_ID,
    "argsrepr": "('17.png', 640)",
    "kwargsrepr": "{}",
    "origin": "gen4242@web-1",
    "ignore_result": False,
    "replaced_task_nesting": 0,
    "stamped_headers": None,
    "stamps": {},
}
CELERY_PROPERTIES = {
    "content_type": "application/json",
    "content_encoding": "utf-8",
    "headers": CELERY_HEADERS,
    "priority": 0,
    "correlation_id": TASK_ID,
    "reply_to": TASK_ID,
}
ffi = cffi.FFI()
ffi.cdef(SOURCE.with_suffix(".h").read_text())


@dataclass(frozen=True)
class Work:
    queues: int  # each has a publisher of its own
    window: int  # the most unconfirmed messages of a publisher
    prefetch: int = 0  # of each queue's consumer; 0 for no consumers
    acks_each: bool = False
    has_headers: bool = False  # and the other properties of a Celery task
    has_topics: bool = False  # each message has a routing key of its own


def build_pump(directory):
    library = directory / "pump.so"
    flags = ["-std=c11", "-D_POSIX_C_SOURCE=200809L", "-O2", "-Wall", "-Wextra", "-shared", "-fPIC"]
    subprocess.run([os.environ.get("CC", "cc"), *flags, SOURCE, "-o", library], check=True)
    return ffi.dlopen(str(library))


class Link:
    """A connection with one channel."""

    def __init__(self, port):
        self.socket = socket.create_connection((LOOPBACK, port), PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.call(ProtocolHeader(), 0)
        tune = self.call(Connection.StartOk(response="\0guest\0guest"), 0)
        self.send(Connection.TuneOk(tune.channel_max, tune.frame_max, heartbeat=0), 0)
        self.call(Connection.Open(), 0)
        self.call(Channel.Open())

    def send(self, method, channel):
        self.socket.sendall(pamqp.frame.marshal(method, channel))

    def call(self, method, channel=1):
        self.send(method, channel)
        head = self._read(7)
        reply = pamqp.frame.unmarshal(head + self._read(int.from_bytes(head[3:]) + 1))[2]
        assert not isinstance(reply, Connection.Close | Channel.Close), reply.reply_text
        return reply

    def _read(self, size):
        data = b""
        while len(data) < size:
            data += (more := self.socket.recv(size - len(data)))
            assert more, "the broker hung up"
        return data

    def close(self):
        self.socket.close()


def encode_message(queue, work):
    (body,) = make_bodies(1)
    properties = Basic.Properties(delivery_mode=2, **CELERY_PROPERTIES if work.has_headers else {})
    route = (TOPICS, f"{queue}.orders.{KEY_NUMBER}") if work.has_topics else ("", queue)
    frames = Basic.Publish(0, *route), ContentHeader(0, len(body), properties), ContentBody(body)
    return b"".join(pamqp.frame.marshal(frame, 1) for frame in frames)


class Load(contextlib.ExitStack):
    """New durable queues, with their publishers and consumers."""

    def __init__(self, library, port, work, arguments):
        super().__init__()
        self._library, self._port, self._work = library, port, work
        self._names = [f"queue-{number}" for number in range(work.queues)]
        self._messages = [encode_message(name, work) for name in self._names]
        self._lanes = ffi.new("struct lane[]", work.queues)
        self._consumers = []
        self._control = self._connect()
        for lane, name, message in zip(self._lanes, self._names, self._messages, strict=True):
            self._control.call(Queue.Declare(queue=name, durable=True, arguments=arguments))
            lane.message, lane.message_size = ffi.from_buffer("uint8_t[]", message), len(message)
            if work.has_topics:
                self._control.call(Queue.Bind(0, name, TOPICS, f"{name}.*.*"))
                lane.key_offset = message.index(KEY_NUMBER.encode())
            lane.publisher = self._connect(Confirm.Select()).socket.fileno()
            lane.consumer = -1
            if work.prefetch:
                consumer = self._connect(Basic.Qos(0, work.prefetch), Basic.Consume(queue=name))
                self._consumers.append(consumer)
                lane.consumer = consumer.socket.fileno()

    def _connect(self, *methods):
        link = self.enter_context(contextlib.closing(Link(self._port)))
        for method in methods:
            link.call(method)
        return link

    def _total(self, count):
        return sum(getattr(lane, count) for lane in self._lanes)

    def run(self, seconds):
        """Returns how many messages went through."""
        before, work = self._total("confirmed"), self._work
        load = ffi.new("struct load *", [seconds, BODY_SIZE, work.window, work.acks_each])
        fault = self._library.pump(load, self._lanes, work.queues)
        assert not fault, ffi.string(fault).decode()
        return self._total("confirmed") - before

    def check_and_delete(self):
        """A closed channel gives back whatever the broker does not count as acked."""
        for consumer in self._consumers:
            consumer.call(Channel.Close(200, "", 0, 0))
        left = sum(self._control.call(Queue.Delete(queue=n)).message_count for n in self._names)
        assert left == self._total("confirmed") - self._total("acked")
