"""Hands a queue's messages to its consumers in turn."""

import asyncio
from collections import Counter, OrderedDict
from typing import Protocol

from spillq import CorruptionError, Delivery, NotFoundError, StaleDeliveryError, aio
from spillq.amqp._link import log
from spillq.amqp._mishaps import FATAL, LOCAL, pass_over
from spillq.amqp._tasks import Tasks

MAX_BATCH = 256
BATCH_BYTES = 256 << 10
MAX_FETCHES = 4  # at a time, which bounds the bytes on their way to a slow client
RETRY_DELAY = 1.0


class Taker(Protocol):
    no_ack: bool

    def reserve(self, wanted: int) -> int:
        """Room for so many messages. After a 0, the taker calls `resume` when it has more."""

    def unreserve(self, count: int) -> None: ...

    def deliver(self, delivery: Delivery) -> None: ...

    def notice_deletion(self) -> None: ...


class Dispatcher:
    """Room is reserved before a fetch, so no message leaves the queue without a taker."""

    def __init__(self, queue: aio.Queue, fetches: asyncio.Semaphore, tasks: Tasks) -> None:
        self.queue = queue
        self.takers: set[Taker] = set()
        self._turns: OrderedDict[Taker, None] = OrderedDict()  # those that may have room
        self._has_turns = asyncio.Event()
        self._feeding = asyncio.Lock()
        self._fetches = fetches
        self._batch = 1
        self._task = tasks.start(self._run())

    def add(self, taker: Taker) -> None:
        self.takers.add(taker)
        self.resume(taker)

    def resume(self, taker: Taker) -> None:
        if taker not in self._turns and taker in self.takers:
            self._turns[taker] = None
            self._has_turns.set()

    async def remove(self, taker: Taker) -> None:
        """The taker gets nothing once this has returned."""
        async with self._feeding:
            self.takers.discard(taker)
            self._turns.pop(taker, None)

    async def stop(self) -> None:
        async with self._feeding:
            self._turns.clear()
            self._task.cancel()

    async def _run(self) -> None:
        trouble = ""  # which is logged once, however long it lasts
        while True:
            while not self._turns:
                self._has_turns.clear()
                await self._has_turns.wait()
            try:
                await self.queue.wait_ready()
                if await self.feed():
                    trouble = ""
            except (NotFoundError, StaleDeliveryError):
                return  # the queue is deleted
            except FATAL:
                raise
            except LOCAL as error:
                if trouble != repr(error):
                    trouble = repr(error)
                    log.error("cannot deliver from queue %r: %s", self.queue.name, trouble)
                await asyncio.sleep(RETRY_DELAY)
            # Queues that share a channel's prefetch, and the sockets, get their turn.
            await asyncio.sleep(0)

    async def feed(self) -> int:
        """Delivers one batch, and returns its length."""
        async with self._feeding:
            async with self._fetches:
                takers = self._reserve()
                deliveries: list[Delivery] = []
                try:
                    if takers:
                        deliveries = await self.queue.fetch_many(len(takers), max_bytes=BATCH_BYTES)
                except CorruptionError as error:
                    pass_over(error, self.queue.name)
                finally:
                    self._unreserve(takers[len(deliveries) :])
            self._batch = min(MAX_BATCH, 2 * len(deliveries) + 1)
            settled = []
            for taker, delivery in zip(takers, deliveries, strict=False):
                taker.deliver(delivery)
                if taker.no_ack:
                    settled.append(delivery)
            if settled:
                await self.queue.ack_many(settled)
            return len(deliveries)

    def _reserve(self) -> list[Taker]:
        """Who gets each message of the next batch."""
        takers: list[Taker] = []
        turns = self._turns
        while turns and (wanted := self._batch - len(takers)):
            taker = next(iter(turns))
            if granted := taker.reserve(wanted if len(turns) == 1 else 1):
                takers += [taker] * granted
                turns.move_to_end(taker)
            else:
                del turns[taker]
        return takers

    def _unreserve(self, unserved: list[Taker]) -> None:
        """They keep their places in line."""
        if unserved:
            for taker, count in reversed(Counter(unserved).items()):
                taker.unreserve(count)
                self.resume(taker)
                self._turns.move_to_end(taker, last=False)
