"""Hands a queue's messages to its consumers in turn."""

import asyncio
from collections import Counter, OrderedDict
from typing import Protocol

from spillq import CorruptionError, Delivery, NotFoundError, StaleDeliveryError, aio
from spillq.amqp._broker.error_policy import FATAL, LOCAL, pass_over
from spillq.amqp._broker.tasks import Tasks
from spillq.amqp._wire.link import log

MAX_BATCH = 256
BATCH_BYTES = 256 << 10
MAX_FETCHES = 4  # at a time, which bounds the bytes on their way to a slow client
RETRY_DELAY = 1.0


class Subscriber(Protocol):
    no_ack: bool

    def reserve(self, wanted: int) -> int:
        """Room for so many messages. After a 0, the subscriber calls `resume` when it has more."""

    def unreserve(self, count: int) -> None: ...

    def deliver(self, delivery: Delivery) -> None: ...

    def notice_deletion(self) -> None: ...


class Dispatcher:
    """Room is reserved before a fetch, so no message leaves the queue without a subscriber."""

    def __init__(self, queue: aio.Queue, fetches: asyncio.Semaphore, tasks: Tasks) -> None:
        self.queue = queue
        self.subscribers: set[Subscriber] = set()
        self._turns: OrderedDict[Subscriber, None] = OrderedDict()  # those that may have room
        self._has_turns = asyncio.Event()
        self._feeding = asyncio.Lock()
        self._fetches = fetches
        self._batch = 1
        self._task = tasks.start(self._run())

    def add(self, subscriber: Subscriber) -> None:
        self.subscribers.add(subscriber)
        self.resume(subscriber)

    def resume(self, subscriber: Subscriber) -> None:
        if subscriber not in self._turns and subscriber in self.subscribers:
            self._turns[subscriber] = None
            self._has_turns.set()

    async def remove(self, subscriber: Subscriber) -> None:
        """The subscriber gets nothing once this has returned."""
        async with self._feeding:
            self.subscribers.discard(subscriber)
            self._turns.pop(subscriber, None)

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
                subscribers = self._reserve()
                deliveries: list[Delivery] = []
                try:
                    if subscribers:
                        deliveries = await self.queue.fetch_many(
                            len(subscribers), max_bytes=BATCH_BYTES
                        )
                except CorruptionError as error:
                    pass_over(error, self.queue.name)
                finally:
                    self._unreserve(subscribers[len(deliveries) :])
            self._batch = min(MAX_BATCH, 2 * len(deliveries) + 1)
            settled = []
            for subscriber, delivery in zip(subscribers, deliveries, strict=False):
                subscriber.deliver(delivery)
                if subscriber.no_ack:
                    settled.append(delivery)
            if settled:
                await self.queue.ack_many(settled)
            return len(deliveries)

    def _reserve(self) -> list[Subscriber]:
        """Who gets each message of the next batch."""
        subscribers: list[Subscriber] = []
        turns = self._turns
        while turns and (wanted := self._batch - len(subscribers)):
            subscriber = next(iter(turns))
            if granted := subscriber.reserve(wanted if len(turns) == 1 else 1):
                subscribers += [subscriber] * granted
                turns.move_to_end(subscriber)
            else:
                del turns[subscriber]
        return subscribers

    def _unreserve(self, unserved: list[Subscriber]) -> None:
        """They keep their places in line."""
        if unserved:
            for subscriber, count in reversed(Counter(unserved).items()):
                subscriber.unreserve(count)
                self.resume(subscriber)
                self._turns.move_to_end(subscriber, last=False)
