"""Hands a queue's messages to its consumers in turn."""

import asyncio
import functools
from collections import OrderedDict
from collections.abc import Callable, Sized
from itertools import islice
from typing import NamedTuple, Protocol

from spillq import CorruptionError, NotFoundError, StaleDeliveryError, aio
from spillq.amqp._broker.error_policy import FATAL, pass_over
from spillq.amqp._broker.slots import Slots
from spillq.amqp._broker.tasks import Tasks
from spillq.amqp._codec import Receipts, fetch
from spillq.amqp._wire.link import log
from spillq.amqp._wire.outbox import SendBudget

MAX_BATCH = 1024
MAX_FETCHES = 4  # at a time, which bounds the bytes on their way to a slow client
RETRY_DELAY = 1.0


class Subscriber(Protocol):
    no_ack: bool
    priority: int
    channel: object  # which must get a queue's messages in their order

    def reserve(self, wanted: int) -> int:
        """Room for so many messages. After fewer, it calls `resume` once it has more."""

    def end_reservation(self, used: int) -> None:
        """So many messages are about to be delivered, and the rest of the room is free again."""

    def deliver(self, batch: Sized, part: range, stream_from: int) -> int | None:
        """Returns the largest size of properties, or None if it has dropped its connection.

        A body from `stream_from` bytes is not loaded.
        """

    def update_demand(self) -> None: ...

    def notice_deletion(self) -> None: ...


class Rounds(NamedTuple):
    """Messages that are dealt one at a time to each of a line of subscribers."""

    line: list[Subscriber]
    size: int  # of all the rounds


def _rounds_of(grants: dict[Subscriber, int]) -> list[Rounds]:
    """Each subscriber drops out when it has had what it granted."""
    rounds, dealt = [], 0
    while len(grants) > 1:
        least = min(grants.values())
        rounds.append(Rounds([*grants], (least - dealt) * len(grants)))
        grants, dealt = {each: count for each, count in grants.items() if count > least}, least
    for last, count in grants.items():
        rounds.append(Rounds([last], count - dealt))
    return rounds


class Fetcher:
    """Keeps what fetches bring into memory within the send budget."""

    def __init__(self, budget: SendBudget) -> None:
        self.slots = Slots(MAX_FETCHES)  # a caller of `fetch` has one
        self.budget = budget

    async def fetch(self, queue: aio.Queue, count: int) -> tuple[Sized, int]:
        """Also returns the size from which a body was only checked, and left in the store."""
        size = self.budget.piece_size
        return await queue.run_batch(functools.partial(fetch, count, size)), size


class Dispatcher:
    """Room is reserved before a fetch, so no message leaves the queue without a subscriber.

    The subscribers report their room to `add_room`, so that the queue neither drops nor expires
    a message that one of them is waiting for.
    """

    def __init__(
        self,
        queue: aio.Queue,
        demand: aio.Demand,
        fetcher: Fetcher,
        tasks: Tasks,
        *,
        serves_one: bool,
        on_deleted: Callable[[], object],
    ) -> None:
        self._on_deleted = on_deleted
        self.queue = queue
        self.demand = demand
        self._room = 0
        self.subscribers: dict[Subscriber, None] = {}  # in the order in which they came
        self.serves_one = serves_one  # the single active consumer, while the others wait
        self._active: Subscriber | None = None
        self._has_priorities = False
        self._turns: OrderedDict[Subscriber, None] = OrderedDict()  # those that may have room
        self._has_turns = asyncio.Event()
        self._feeding = asyncio.Lock()
        self._fetcher = fetcher
        self._batch = 1
        self._task = tasks.start(self._run())

    def add(self, subscriber: Subscriber) -> None:
        self.subscribers[subscriber] = None
        self._has_priorities |= subscriber.priority != 0
        if len(self.subscribers) == 1:
            self.choose_active()
        self.resume(subscriber)

    def is_active(self, subscriber: Subscriber) -> bool:
        return not self.serves_one or subscriber is self._active

    def choose_active(self) -> None:
        """It is no part of `remove`, so that what the last one held can be put back first."""
        if self.serves_one and self.subscribers and self._active not in self.subscribers:
            self._active = next(iter(self.subscribers))
            self._active.update_demand()
            self.resume(self._active)

    def add_room(self, change: int) -> None:
        self._room += change
        self.demand.room = self._room

    def resume(self, subscriber: Subscriber) -> None:
        is_due = subscriber not in self._turns and subscriber in self.subscribers
        if is_due and (not self.serves_one or self.is_active(subscriber)):
            self._turns[subscriber] = None
            self._has_turns.set()

    def suspend(self, subscriber: Subscriber) -> None:
        """Until its next `resume`."""
        self._turns.pop(subscriber, None)

    async def remove(self, subscriber: Subscriber) -> None:
        """The subscriber gets nothing once this has returned."""
        async with self._feeding:
            self.subscribers.pop(subscriber, None)
            self.suspend(subscriber)

    async def stop(self) -> None:
        async with self._feeding:
            self._turns.clear()
            self._task.cancel()
            self.demand.close()

    async def _run(self) -> None:
        trouble = ""  # which is logged once, however long it lasts
        while True:
            while not self._turns:
                self._has_turns.clear()
                await self._has_turns.wait()
            try:
                await self.queue.wait_ready()
                if await self._feed():
                    trouble = ""
            except (NotFoundError, StaleDeliveryError):
                self._on_deleted()
                return
            except FATAL:
                raise
            except Exception as error:  # whatever it is, the other queues still work
                if trouble != repr(error):
                    trouble = repr(error)
                    log.error("cannot deliver from queue %r: %s", self.queue.name, trouble)
                await asyncio.sleep(RETRY_DELAY)
            # Queues that share a channel's prefetch, and the sockets, get their turn.
            await asyncio.sleep(0)

    async def _feed(self) -> int:
        """Delivers one batch, and returns its length."""
        async with self._feeding:
            async with self._fetcher.slots:
                rounds, wanted = self._reserve()
                batch: Sized = ()
                try:
                    if wanted:
                        batch, stream_from = await self._fetcher.fetch(self.queue, wanted)
                except CorruptionError as error:
                    pass_over(error, self.queue.name)
                finally:
                    parts = self._end_reservations(rounds, len(batch))
            settled, unsent, largest = Receipts(), Receipts(), 1
            for subscriber, part in parts:
                if subscriber.no_ack:  # before `deliver`, which may take from the batch
                    receipts = Receipts()
                    receipts.add(batch, part)
                size = subscriber.deliver(batch, part, stream_from)
                if subscriber.no_ack:
                    (unsent if size is None else settled).join(receipts)
                largest = max(largest, size or 0)
            # A fetch limits only the bytes of bodies, so large headers need shorter batches.
            fitting = self._fetcher.budget.piece_size // largest + 1
            # It shrinks by half at most, since a busy queue is often empty for a moment.
            self._batch = min(MAX_BATCH, max(2 * len(batch) + 1, self._batch // 2), fitting)
            if settled:
                await self.queue.run_batch(settled.ack)
            if unsent:
                await self.queue.run_batch(unsent.requeue)
            return len(batch)

    def _reserve(self) -> tuple[list[Rounds], int]:
        """Who gets the messages of the next batch, and how many there may be."""
        rounds: list[Rounds] = []
        turns, total = self._turns, 0
        while turns and (wanted := self._batch - total):
            line = [*islice(self._highest() if self._has_priorities else turns, wanted)]
            # Each is handed its part of some rounds at once, which would reorder a shared channel.
            shares_channel = len(line) > 1 and len({each.channel for each in line}) < len(line)
            share = 1 if shares_channel else wanted // len(line)
            grants = {}
            for subscriber in line:
                if granted := subscriber.reserve(share):
                    grants[subscriber] = granted
                    total += granted
                if granted == share:
                    turns.move_to_end(subscriber)
                else:
                    del turns[subscriber]
            rounds += _rounds_of(grants)
        return rounds, total

    def _highest(self) -> list[Subscriber]:
        """Those with a lower priority get only what these have no room for."""
        priority = max(each.priority for each in self._turns)
        return [each for each in self._turns if each.priority == priority]

    def _end_reservations(
        self, rounds: list[Rounds], served: int
    ) -> list[tuple[Subscriber, range]]:
        """Returns who gets which part of the batch. Those that went short keep their places."""
        parts, start = [], 0
        used: dict[Subscriber, int] = {}
        short: dict[Subscriber, None] = {}
        for line, size in rounds:
            count, step = min(size, served - start), len(line)
            for place, subscriber in enumerate(line):
                if part := range(start + place, start + count, step):
                    parts.append((subscriber, part))
                used[subscriber] = used.get(subscriber, 0) + len(part)
            for place in range(count, min(size, count + step)):
                short[line[place % step]] = None
            start += count
        for subscriber, count in used.items():
            subscriber.end_reservation(count)
        for subscriber in reversed(short):
            self.resume(subscriber)
            self._turns.move_to_end(subscriber, last=False)
        return parts
