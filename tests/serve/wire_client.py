"""A client that sends just the frames that it is told to, and hides none that it gets.

pamqp is its codec, so the server's own codec is never its own judge.
"""

import collections
import contextlib
import fcntl
import itertools
import select
import socket
import struct
import termios
from dataclasses import dataclass

import pamqp.frame
import pytest
from pamqp.commands import Basic, Confirm, Connection, Exchange, Queue
from pamqp.commands import Channel as ChannelMethod
from pamqp.header import ContentHeader
from store_tools import PATIENCE

LOOPBACK = "127.0.0.1"
GREETING = b"AMQP\x00\x00\x09\x01"
METHOD, HEADER, BODY, HEARTBEAT = 1, 2, 3, 8
FRAME_OVERHEAD = 8
CAPABILITIES = {
    "authentication_failure_close": True,
    "basic.nack": True,
    "connection.blocked": True,
    "consumer_cancel_notify": True,
    "publisher_confirms": True,
}


def frame(kind, channel, payload):
    return struct.pack(">BHI", kind, channel, len(payload)) + payload + b"\xce"


def header_frame(channel, size, properties=b"\0\0"):
    return frame(HEADER, channel, struct.pack(">HHQ", Basic.frame_id, 0, size) + properties)


def short(text):
    return bytes([len(text)]) + text


def sized(data):
    return struct.pack(">I", len(data)) + data


class Closed(Exception):
    """The server closed a channel or the connection, and gave its reason."""

    def __init__(self, close):
        super().__init__(f"{close.name} {close.reply_code} {close.reply_text}")
        self.scope = "connection" if isinstance(close, Connection.Close) else "channel"
        self.code, self.text = close.reply_code, close.reply_text
        self.cause = close.class_id << 16 | close.method_id  # a method's `index`


class HungUp(Exception):
    """The server closed the socket."""


@contextlib.contextmanager
def closing_the(scope, code, *words):
    """The block must meet this close, whose text must have each of the words."""
    with pytest.raises(Closed) as raised:
        yield raised
    assert (raised.value.scope, raised.value.code) == (scope, code), raised.value
    assert all(word in raised.value.text for word in words), raised.value


@dataclass
class Message:
    method: Basic.Deliver | Basic.GetOk | Basic.Return
    raw_properties: bytes
    body: bytes

    @property
    def tag(self):
        return self.method.delivery_tag

    @property
    def properties(self):
        header = ContentHeader()
        header.unmarshal(bytes(12) + self.raw_properties)
        return header.properties

    @property
    def headers(self):
        return self.properties.headers or {}


class Client:
    """A socket, on which nothing has been said yet."""

    def __init__(self, port, *, tls=None, receive_buffer=None):
        self.socket = socket.socket()
        self.socket.settimeout(PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if receive_buffer:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        try:
            self.socket.connect((LOOPBACK, port))
            if tls:
                self.socket = tls.wrap_socket(self.socket, server_hostname=LOOPBACK)
        except OSError:
            self.socket.close()
            raise
        self.frame_max = 131072
        self.heartbeats = self.largest_frame = 0
        self._unread = bytearray()
        self._events = collections.defaultdict(collections.deque)
        self._numbers = itertools.count(1)
        self.control = Channel(self, 0)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.drop()

    def greet(self):
        self.write(GREETING)
        return self.control.expect(Connection.Start)

    def log_in(self, user="guest", password="guest", capabilities=CAPABILITIES, product="test"):
        self.start = self.greet()
        properties = {"capabilities": capabilities, "product": product}
        self.control.send(Connection.StartOk(properties, "PLAIN", f"\0{user}\0{password}"))
        return self.control.expect(Connection.Tune)

    def open(self, *, frame_max=None, channel_max=None, heartbeat=0, vhost="/", **login):
        self.tune = self.log_in(**login)
        self.frame_max = self.tune.frame_max if frame_max is None else frame_max
        channel_max = self.tune.channel_max if channel_max is None else channel_max
        self.control.send(Connection.TuneOk(channel_max, self.frame_max, heartbeat))
        self.control.call(Connection.Open(vhost))
        return self

    def channel(self, number=None, *, confirms=False):
        channel = Channel(self, number or next(self._numbers))
        channel.call(ChannelMethod.Open())
        if confirms:
            channel.call(Confirm.Select())
        return channel

    def close(self):
        self.control.call(Connection.Close(200, "", 0, 0))
        self.drop()

    def drop(self):
        self.socket.close()

    def write(self, data):
        self.socket.sendall(data)

    def has_input(self):
        return bool(self._unread or select.select([self.socket], [], [], 0)[0])

    def has_sent_all(self):
        """Whether the server's system has all that was written."""
        return fcntl.ioctl(self.socket, termios.TIOCOUTQ, bytes(4)) == bytes(4)

    def read(self, size):
        while len(self._unread) < size:
            try:
                data = self.socket.recv(1 << 16)
            except ConnectionResetError:
                data = b""
            if not data:
                raise HungUp
            self._unread += data
        data = bytes(self._unread[:size])
        del self._unread[:size]
        return data

    def read_frame(self):
        kind, number, size = struct.unpack(">BHI", self.read(7))
        payload, end = self.read(size), self.read(1)
        assert end == b"\xce"
        self.largest_frame = max(self.largest_frame, size + FRAME_OVERHEAD)
        return kind, number, payload

    def _next_frame(self):
        while (found := self.read_frame())[0] == HEARTBEAT:
            self.heartbeats += 1
        return found

    def _content_frame(self, kind, number):
        *found, payload = self._next_frame()
        assert found == [kind, number]
        return payload

    def _receive(self):
        kind, number, payload = self._next_frame()
        assert kind == METHOD
        event = pamqp.frame.unmarshal(frame(kind, number, payload))[2]
        if isinstance(event, Connection.Close):
            with contextlib.suppress(OSError):
                self.control.send(Connection.CloseOk())
            raise Closed(event)
        if isinstance(event, Basic.Deliver | Basic.GetOk | Basic.Return):
            header = self._content_frame(HEADER, number)
            size, body = int.from_bytes(header[4:12]), bytearray()
            while len(body) < size:
                body += self._content_frame(BODY, number)
            assert len(body) == size
            event = Message(event, header[12:], bytes(body))
        self._events[number].append(event)

    def next_event(self, number):
        while not self._events[number]:
            self._receive()
        return self._events[number].popleft()

    def wait_for_hang_up(self):
        with pytest.raises(HungUp):
            self.control.next()


class Channel:
    def __init__(self, client, number):
        self.client, self.number = client, number
        self._passed_over = collections.deque()

    def encode(self, *methods):
        return b"".join(pamqp.frame.marshal(method, self.number) for method in methods)

    def send(self, *methods):
        self.client.write(self.encode(*methods))

    def send_raw(self, method, arguments):
        """For what pamqp refuses to encode."""
        self.client.write(frame(METHOD, self.number, method.index.to_bytes(4) + arguments))

    def _read(self):
        event = self.client.next_event(self.number)
        if isinstance(event, ChannelMethod.Close):
            self.send(ChannelMethod.CloseOk())
            raise Closed(event)
        return event

    def next(self):
        """The next method, or message, in the order in which they came."""
        return self._passed_over.popleft() if self._passed_over else self._read()

    def expect(self, kind):
        event = self.next()
        assert isinstance(getattr(event, "method", event), kind), event
        return event

    def call(self, method):
        """Returns the reply, and keeps what comes before it for `next`."""
        self.send(method)
        while getattr(event := self._read(), "method", event).name not in method.valid_responses:
            self._passed_over.append(event)
        return event

    def sync(self):
        """Returns once the server has dealt with all that was sent."""
        self.call(Exchange.Declare(exchange="amq.direct", passive=True))

    def pending(self):
        """Takes whatever comes before the end of a round trip."""
        self.sync()
        return [self.next() for _ in range(len(self._passed_over))]

    def close(self):
        self.call(ChannelMethod.Close(200, "", 0, 0))

    def declare(self, queue="", arguments=None, **flags):
        return self.call(Queue.Declare(queue=queue, arguments=arguments, **flags)).queue

    def declare_exchange(self, exchange, kind="direct", arguments=None, **flags):
        self.call(Exchange.Declare(0, exchange, kind, arguments=arguments, **flags))

    def bind(self, queue, exchange, key="", arguments=None):
        self.call(Queue.Bind(0, queue, exchange, key, arguments=arguments))

    def look_up(self, queue):
        return self.call(Queue.Declare(queue=queue, passive=True))

    def depth(self, queue):
        return self.look_up(queue).message_count

    def encode_message(self, key, body=b"", *, exchange="", mandatory=False, raw=None, **fields):
        """`raw` is the encoded properties, in place of `fields`."""
        step = self.client.frame_max - FRAME_OVERHEAD
        return b"".join(
            [
                self.encode(Basic.Publish(0, exchange, key, mandatory)),
                header_frame(self.number, len(body), raw or Basic.Properties(**fields).marshal()),
                *(frame(BODY, self.number, body[n : n + step]) for n in range(0, len(body), step)),
            ]
        )

    def publish(self, key, body=b"", **options):
        self.client.write(self.encode_message(key, body, **options))

    def fill(self, key, bodies, **options):
        self.client.write(b"".join(self.encode_message(key, each, **options) for each in bodies))

    def confirms(self, count, first=1):
        """Whether each of the next publishes was acked. Each must be answered just once."""
        waiting, answers = set(range(first, first + count)), {}
        while waiting:
            answer = self.expect(Basic.Ack | Basic.Nack)
            last = answer.delivery_tag
            assert last in waiting
            tags = {tag for tag in waiting if tag <= last} if answer.multiple else {last}
            answers |= dict.fromkeys(tags, isinstance(answer, Basic.Ack))
            waiting -= tags
        return [answers[tag] for tag in sorted(answers)]

    def get(self, queue, *, no_ack=False):
        reply = self.call(Basic.Get(queue=queue, no_ack=no_ack))
        return reply if isinstance(reply, Message) else None

    def drain(self, queue):
        return list(iter(lambda: self.get(queue, no_ack=True), None))

    def qos(self, count, *, shared=False):
        self.call(Basic.Qos(0, count, shared))

    def consume(self, queue, tag="", **flags):
        return self.call(Basic.Consume(queue=queue, consumer_tag=tag, **flags)).consumer_tag

    def deliveries(self, count):
        return [self.expect(Basic.Deliver) for _ in range(count)]

    def ack(self, tag, *, multiple=False):
        self.send(Basic.Ack(tag, multiple))
