"""What waits to go out on a socket, and the one bound on that for the whole server."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from spillq import Delivery, aio
from spillq.amqp._codec import Writer

SEND_BUDGET = 16 << 20
MIN_PIECE, MAX_PIECE = 4 << 10, 256 << 10
PIECES_IN_FREE_BUDGET = 32


class SendBudget:
    """Counts the bytes in memory that sockets have yet to take.

    Nobody waits for it, or clients that do not read could starve the rest. Pieces shrink as it
    fills, so that a connection takes it past its bound by only the smallest piece or two.
    """

    def __init__(self) -> None:
        self.used = 0
        self.add(0)

    def add(self, size: int) -> None:
        self.used += size
        share = (SEND_BUDGET - self.used) // PIECES_IN_FREE_BUDGET
        self.piece_size = max(MIN_PIECE, min(share, MAX_PIECE))


class _Frames(NamedTuple):
    buffers: list[bytearray | memoryview]
    size: int


class _StoredBody(NamedTuple):
    channel: int
    queue: aio.Queue
    delivery: Delivery


class Outbox:
    """Everything goes out in the order in which it was given, so frames wait behind a stored body.

    A piece of that body is read only when the transport's buffer is empty, so the transport must
    call for a `pause` whenever it is not.
    """

    def __init__(
        self,
        transport: asyncio.Transport,
        budget: SendBudget,
        on_sent: Callable[[], None],
        on_failure: Callable[[Exception], None],
    ) -> None:
        self.framer = Writer()  # of the pieces
        self._transport = transport
        self._budget = budget
        self._on_sent = on_sent  # when the socket has taken all that had to wait
        self._on_failure = on_failure
        self._backlog: deque[_Frames | _StoredBody] = deque()
        self._sender: asyncio.Task[None] | None = None  # while there is a backlog
        self._is_writable = asyncio.Event()
        self._is_writable.set()
        self._charged = 0  # to the budget
        self._buffered = 0  # of that, for the transport, which frees a write only as a whole
        self._ends_with_eof = False

    @property
    def is_empty(self) -> bool:
        return not self._backlog and self._is_writable.is_set()

    def pause(self) -> None:
        self._is_writable.clear()

    def resume(self) -> None:
        self._charge(-self._buffered)
        self._buffered = 0
        self._is_writable.set()
        if not self._backlog:
            self._on_sent()

    def add_frames(self, writer: Writer) -> None:
        size = writer.size
        if self._backlog:
            self._backlog.append(_Frames(writer.take(), size))
            self._charge(size)
        else:
            self._write(writer.take(), size)

    def add_body(self, channel: int, queue: aio.Queue, delivery: Delivery) -> None:
        """It drops the delivery's payload when it is done with it."""
        self._backlog.append(_StoredBody(channel, queue, delivery))
        if not self._sender:
            self._sender = asyncio.create_task(self._send_backlog())

    def add_eof(self) -> None:
        self._ends_with_eof = True
        transport = self._transport
        if not self._backlog and not transport.is_closing() and transport.can_write_eof():
            transport.write_eof()

    async def wait_for_backlog(self) -> None:
        """Until the transport has all of it, or it is discarded."""
        if self._sender:
            await asyncio.wait([self._sender])

    def discard(self) -> None:
        """The connection is gone."""
        if self._sender:
            self._sender.cancel()
        for item in self._backlog:
            if isinstance(item, _StoredBody):
                item.delivery.drop_payload()
        self._backlog.clear()
        self._charge(-self._charged)
        self._buffered = 0

    def _charge(self, size: int) -> None:
        self._charged += size
        self._budget.add(size)

    def _write(self, buffers: list[bytearray | memoryview], size: int) -> None:
        if self._transport.is_closing():
            return
        # In early 3.12 releases, asyncio's `writelines` never pauses the protocol. `write` does.
        if len(buffers) > 1:
            self._transport.writelines(buffers[:-1])
        self._transport.write(buffers[-1])
        if not self._is_writable.is_set():
            self._buffered += size
            self._charge(size)

    async def _send_backlog(self) -> None:
        try:
            while self._backlog:
                if isinstance(item := self._backlog[0], _Frames):
                    self._charge(-item.size)
                    self._write(*item)
                else:
                    await self._send_body(item)
                self._backlog.popleft()
        except Exception as error:
            self._on_failure(error)
            return
        self._sender = None
        if self._ends_with_eof:
            self.add_eof()
        if self.is_empty:
            self._on_sent()

    async def _send_body(self, body: _StoredBody) -> None:
        offset, total = 0, body.delivery.size
        while offset < total:
            await asyncio.sleep(0)  # a fast reader must not keep the loop to itself
            await self._is_writable.wait()
            size = min(self._budget.piece_size, total - offset)
            self._charge(size)
            self.framer.body(body.channel, await body.queue.read_body(body.delivery, offset, size))
            self._charge(-size)
            self._write(self.framer.take(), size)
            offset += size
        body.delivery.drop_payload()
