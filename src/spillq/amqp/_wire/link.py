"""One socket: frames in and out, bounded buffers and heartbeats."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Awaitable, Callable, Sized
from typing import cast

from spillq import Delivery, aio
from spillq.amqp._codec import Reader, Writer, count_fresh, take_delivery
from spillq.amqp._wire.methods import Method
from spillq.amqp._wire.outbox import Outbox, SendBudget
from spillq.amqp._wire.properties import properties_of

INBOX_LIMIT = 256 << 10
REPLY_LIMIT = 1 << 20
DELIVERY_OVERHEAD = 1024  # more than the frames around a message's properties and body
LINGER = 2.0  # seconds for a client to take the last frames
SILENT_BEATS = 4  # each is half of the agreed interval

log = logging.getLogger("spillq.amqp")


class LinkLost(Exception):
    pass


class Link(asyncio.Protocol):
    """One task takes from `reader`, and does all its waiting in `wait`.

    Deliveries stop as soon as the client falls behind. Commands go on until their replies pile up
    too, since a client may read nothing while it is in the middle of a write.
    """

    def __init__(self, name: str, frame_max: int, budget: SendBudget) -> None:
        self.name = name
        self.reader = Reader(frame_max)
        self.writer = Writer()
        self.is_lost = False
        self.takes_deliveries = True
        self.is_clogged = False  # with replies
        self.interruption: Exception | None = None
        self.on_stall_change: Callable[[], None] = lambda: None
        # Called when it takes deliveries again. Those that had the last ones go last.
        self.stalled: dict[Callable[[], None], None] = {}
        self.last_served: dict[Callable[[], None], None] = {}
        self._budget = budget
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None
        self._is_reading = True
        self._may_read_ahead: Callable[[], bool] | None = None
        self._is_ending = False
        self._is_mute = False
        self._has_said_close = False
        self._flush_is_due = False
        self._unread_replies = 0
        self._silent_beats = 0
        self._has_sent = False
        self._timer: asyncio.TimerHandle | None = None
        self._closed = asyncio.Event()

    # ---- From the transport ----

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._outbox = Outbox(self._transport, self._budget, self._note_room, self._give_up)
        # With a high mark of 0, a TLS transport would pause while it is empty.
        self._transport.set_write_buffer_limits(high=1, low=0)

    def data_received(self, data: bytes) -> None:
        self._silent_beats = 0
        self.reader.feed(data)
        if self._is_reading and self.reader.buffered > INBOX_LIMIT and not self._reads_ahead():
            self._is_reading = False
            self._transport.pause_reading()
        self.wake()

    def eof_received(self) -> None:
        self._lose()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._timer:
            self._timer.cancel()
        if exc:
            self._read_rest()
        self._outbox.discard()
        self._closed.set()
        self._lose()

    def _read_rest(self) -> None:
        """A failed write ends the transport, though the socket may still hold input."""
        if self._transport.get_extra_info("sslcontext") is None:
            with contextlib.suppress(OSError):
                descriptor = self._transport.get_extra_info("socket").fileno()
                while data := os.read(descriptor, INBOX_LIMIT):
                    self.reader.feed(data)

    def pause_writing(self) -> None:
        self._outbox.pause()
        self._stall()

    def resume_writing(self) -> None:
        self._outbox.resume()

    def _stall(self) -> None:
        if self.takes_deliveries:
            self.takes_deliveries = False
            self.on_stall_change()

    def _give_up(self, error: Exception) -> None:
        """The protocol has no way to take back half of a message."""
        log.error("dropping %s in the middle of a message: %r", self.name, error)
        self.abort()

    def _lose(self) -> None:
        self.is_lost, self.takes_deliveries, self.is_clogged = True, False, False
        self.wake()

    def _note_room(self) -> None:
        self._unread_replies = 0
        if self.is_clogged:
            self.is_clogged = False
            self.wake()
        if not self.takes_deliveries and not self.is_lost and not self._is_ending:
            self.takes_deliveries = True
            self.on_stall_change()
            line = [*self.stalled, *self.last_served]
            self.stalled.clear()
            self.last_served.clear()
            for resume in line:
                resume()

    # ---- Waiting ----

    def wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def interrupt(self, error: Exception) -> None:
        """The task raises it between two commands, so that none is left half done."""
        self.interruption = error
        self.wake()

    def check_interruption(self) -> None:
        if error := self.interruption:
            self.interruption = None
            raise error

    def wait(self) -> Awaitable[None]:
        """Until anything happens."""
        if self.interruption:
            self.check_interruption()
        if self.is_lost:
            raise LinkLost
        self._waiter = self._loop.create_future()
        return self._waiter

    def wait_for_input(self) -> Awaitable[None]:
        if not self._is_reading:
            self._resume_reading()
        return self.wait()

    def read_ahead(self, condition: Callable[[], bool] | None) -> None:
        """Reads past the usual limit for as long as the condition holds."""
        self._may_read_ahead = condition
        if self._reads_ahead():
            self._resume_reading()

    def _reads_ahead(self) -> bool:
        return self._may_read_ahead is not None and self._may_read_ahead()

    def _resume_reading(self) -> None:
        if not self._is_reading and not self.is_lost:
            self._is_reading = True
            self._transport.resume_reading()

    # ---- Sending ----

    def limit_frames(self, frame_max: int) -> None:
        self.reader.frame_max = frame_max
        self.writer.limit_frames(frame_max)
        self._outbox.framer.limit_frames(frame_max)

    def send(self, channel: int, method: Method, *arguments: object) -> None:
        before = self.writer.size
        self.writer.method(channel, method, arguments)
        self._count_reply(self.writer.size - before)
        self._flush_soon()

    def send_message(
        self,
        channel: int,
        method: Method,
        arguments: tuple[object, ...],
        properties: bytes,
        body: bytes | bytearray | memoryview,
    ) -> None:
        before = self.writer.size
        self.writer.message(channel, method, arguments, properties, body)
        self._count_reply(self.writer.size - before)
        self._flush_soon()

    def send_deliveries(
        self,
        channel: int,
        consumer: str,
        tag: int,
        batch: Sized,
        part: range,
        source: aio.Queue,
        stream_from: int,
        counted: bool,
    ) -> int:
        """With tags from `tag` on. Returns the largest size of their properties.

        If they are `counted`, one that is redelivered tells how often it has come back.
        """
        largest = 0
        while part:
            plain = part[: count_fresh(batch, part)] if counted else part
            count, size = self.writer.deliveries(channel, consumer, tag, batch, plain)
            if count:
                self._flush_soon()
            else:
                count, delivery = 1, take_delivery(batch, part[0])
                size = self.send_delivery(
                    channel,
                    Method.BASIC_DELIVER,
                    (consumer, tag, delivery.redelivered, delivery.exchange, delivery.routing_key),
                    delivery,
                    source if delivery.size >= stream_from else None,
                    counted=counted,
                )
            part, tag, largest = part[count:], tag + count, max(largest, size)
        return largest

    def send_delivery(
        self,
        channel: int,
        method: Method,
        arguments: tuple[object, ...],
        delivery: Delivery,
        source: aio.Queue | None,
        *,
        is_reply: bool = False,
        counted: bool = False,
    ) -> int:
        """Returns the size of its properties, and drops its payload once that is sent.

        With a `source`, the body is read from that queue in pieces.
        """
        properties = properties_of(delivery, counted=counted)
        if is_reply:
            self._count_reply(DELIVERY_OVERHEAD + len(properties) + delivery.size)
        if source is not None and self._may_send():
            self.writer.message_head(channel, method, arguments, properties, delivery.size)
            self._outbox.add_frames(self.writer)
            self._outbox.add_body(channel, source, delivery)
            self._stall()
        else:
            if source is None:
                self.writer.message(channel, method, arguments, properties, delivery.view)
                self._flush_soon()
            delivery.drop_payload()
        return len(properties)

    def _count_reply(self, size: int) -> None:
        self._unread_replies += size
        self.is_clogged = self._unread_replies > REPLY_LIMIT and not self.is_lost

    def _flush_soon(self) -> None:
        """What one turn of the loop writes goes out in one system call."""
        if self.writer.size > self._budget.piece_size:
            self.flush()
        elif not self._flush_is_due:
            self._flush_is_due = True
            self._loop.call_soon(self.flush)

    def _may_send(self) -> bool:
        return not (
            self.is_lost or self._is_mute or self._has_said_close or self._transport.is_closing()
        )

    def flush(self) -> None:
        self._flush_is_due = False
        if not self.writer.size:
            return
        if not self._may_send():
            self.writer.take()
            return
        self._has_sent = True
        self._outbox.add_frames(self.writer)
        if self._outbox.is_empty:
            self._note_room()

    def send_greeting(self, greeting: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(greeting)

    # ---- Heartbeats and the end ----

    def keep_alive(self, interval: int) -> None:
        if not self.is_lost:
            self._timer = self._loop.call_later(interval / 2, self._beat, interval)

    def _beat(self, interval: int) -> None:
        if self._silent_beats >= SILENT_BEATS:
            log.warning("%s has missed its heartbeats", self.name)
            self._transport.abort()
            return
        # Silence says nothing of a client that is not read from, or that waits to be unblocked.
        self._silent_beats += self._is_reading and not self._may_read_ahead
        if not self._has_sent and self._outbox.is_empty:
            self.writer.heartbeat()
            self.flush()
        self._has_sent = False
        self.keep_alive(interval)

    def probe(self) -> None:
        """A client's leaving hides behind its unread input, and only a write brings it to light.

        The protocol has a client discard a heartbeat that it did not ask for.
        """
        if not self._is_reading and self._outbox.is_empty:
            self.writer.heartbeat()
            self.flush()

    def stop_deliveries(self) -> None:
        self._is_ending, self.takes_deliveries = True, False

    def send_last(self, method: Method, *arguments: object) -> None:
        """A close or a close-ok, after which only another of those goes out."""
        self.flush()
        self._has_said_close = False
        self.send(0, method, *arguments)
        self.flush()
        self._has_said_close = True

    def stop_sending(self) -> None:
        self.flush()
        self._is_mute = True
        self._outbox.add_eof()

    async def close(self) -> None:
        """Returns when the socket is closed, which a client cannot put off for long."""
        self.flush()
        try:
            async with asyncio.timeout(LINGER):
                await self._outbox.wait_for_backlog()
                self._transport.close()
                await self._closed.wait()
        except TimeoutError:
            pass
        finally:
            self.abort()

    def abort(self) -> None:
        if not self._closed.is_set():
            self._transport.abort()
