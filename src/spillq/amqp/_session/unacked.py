"""A channel's deliveries: their tags, the prefetch limits, and who holds what."""

import asyncio
import contextlib
from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from enum import Enum, auto

from spillq import Delivery, NotFoundError, StaleDeliveryError, aio
from spillq.amqp._broker.dispatch import Dispatcher
from spillq.amqp._broker.queues import Queue
from spillq.amqp._session.handshake import Client
from spillq.amqp._wire.faults import precondition_failed
from spillq.amqp._wire.link import log
from spillq.amqp._wire.methods import Method
from spillq.amqp._wire.properties import properties_of

MAX_UNACKED = 1 << 18  # on a channel, whatever its prefetch


class Verdict(Enum):
    ACK = auto()
    REQUEUE = auto()
    REJECT = auto()


Held = tuple[Delivery, aio.Queue, "Consumer | None"]  # basic.get has no consumer


class Outlet:
    def __init__(self, client: Client, channel: int) -> None:
        self.client = client
        self.link = client.link
        self.channel = channel
        self.consumers: dict[str, Consumer] = {}
        self.unacked: OrderedDict[int, Held] = OrderedDict()
        self.last_tag = 0
        self.consumer_limit = self.shared_limit = MAX_UNACKED
        self.taken = 0  # of the shared limit
        self.parked: OrderedDict[Consumer, None] = OrderedDict()  # for want of room in that limit
        self.stalled: dict[Consumer, None] = {}  # for want of room on the socket
        self._looks_again = False

    def limit(self, count: int, *, shared: bool) -> None:
        """As in RabbitMQ, a limit for each consumer lifts the shared one, but not the reverse."""
        if shared:
            self.shared_limit = count or MAX_UNACKED
        else:
            self.consumer_limit, self.shared_limit = count or MAX_UNACKED, MAX_UNACKED
        for consumer in self.consumers.values():
            if self.client.qos_reaches_consumers:
                consumer.limit = self.consumer_limit
            consumer.dispatcher.resume(consumer)

    def resume_stalled(self) -> None:
        stalled, self.stalled = self.stalled, {}
        for consumer in stalled:
            consumer.dispatcher.resume(consumer)

    def resume_parked(self, count: int) -> None:
        """No more than there is room for, or each ack would wake every queue of the channel."""
        parked = self.parked
        for _ in range(min(count, len(parked))):
            consumer = parked.popitem(last=False)[0]
            consumer.dispatcher.resume(consumer)
        if parked and not self._looks_again:
            self._looks_again = True
            asyncio.get_running_loop().call_soon(self._offer_unused_room)

    def _offer_unused_room(self) -> None:
        """Those that were woken may have found their queues empty."""
        self._looks_again = False
        if (room := self.shared_limit - self.taken) > 0:
            self.resume_parked(room)

    def forget(self, consumer: "Consumer") -> None:
        self.parked.pop(consumer, None)
        self.stalled.pop(consumer, None)

    def select(self, tag: int, multiple: bool) -> list[int]:
        """The tags that an ack, a nack or a reject stands for."""
        if multiple and not tag:
            return list(self.unacked)
        if tag not in self.unacked:
            raise precondition_failed(f"unknown delivery tag {tag}")
        if not multiple:
            return [tag]
        tags = []
        for each in self.unacked:
            tags.append(each)
            if each == tag:
                break
        return tags

    async def settle(self, tags: list[int], verdict: Verdict) -> None:
        """If the store refuses, they stay held, and go back when the channel closes."""
        unacked = self.unacked
        await carry_out([unacked[tag] for tag in tags], verdict)
        self.free([unacked.pop(tag) for tag in tags])

    def free(self, settled: Iterable[Held]) -> None:
        for _, _, consumer in settled:
            if consumer:
                consumer.unreserve(1)


async def carry_out(held: list[Held], verdict: Verdict) -> None:
    """A delivery whose queue is gone needs no verdict."""
    if verdict is not Verdict.REJECT and len(held) > 1:
        batches: defaultdict[aio.Queue, list[Delivery]] = defaultdict(list)
        for delivery, queue, _ in held:
            batches[queue].append(delivery)
        with contextlib.suppress(NotFoundError, StaleDeliveryError):
            for queue, batch in batches.items():
                await (queue.ack_many if verdict is Verdict.ACK else queue.requeue_many)(batch)
            return
    for delivery, queue, _ in held:
        try:
            if verdict is Verdict.ACK:
                await queue.ack(delivery)
            elif verdict is Verdict.REQUEUE:
                await queue.requeue(delivery)
            else:
                await queue.reject(delivery)
        except (NotFoundError, StaleDeliveryError):
            continue


class Consumer:
    def __init__(
        self, outlet: Outlet, tag: str, queue: Queue, dispatcher: Dispatcher, *, no_ack: bool
    ) -> None:
        self.tag = tag
        self.queue = queue
        self.dispatcher = dispatcher
        self.no_ack = no_ack
        self.limit = outlet.consumer_limit
        self._outlet = outlet
        self._taken = 0  # reserved, or delivered and not settled
        self._is_full = False

    def reserve(self, wanted: int) -> int:
        outlet = self._outlet
        if not outlet.link.takes_deliveries:
            outlet.stalled[self] = None
            return 0
        if self.no_ack:
            return wanted
        if (own := self.limit - self._taken) <= 0:
            self._is_full = True
            return 0
        if (granted := min(wanted, own, outlet.shared_limit - outlet.taken)) > 0:
            self._taken += granted
            outlet.taken += granted
            return granted
        outlet.parked[self] = None
        return 0

    def unreserve(self, count: int) -> None:
        if self.no_ack:
            return
        outlet = self._outlet
        self._taken -= count
        outlet.taken -= count
        if outlet.parked:
            outlet.resume_parked(count)
        if self._is_full:
            self._is_full = False
            self.dispatcher.resume(self)

    def deliver(self, delivery: Delivery) -> None:
        outlet = self._outlet
        tag = outlet.last_tag = outlet.last_tag + 1
        if not self.no_ack:
            outlet.unacked[tag] = (delivery, self.queue.stored, self)
        try:
            outlet.link.writer.message(
                outlet.channel,
                Method.BASIC_DELIVER,
                (self.tag, tag, delivery.redelivered, delivery.exchange, delivery.routing_key),
                properties_of(delivery),
                delivery.view,
            )
        except MemoryError:
            # Half a message may be written. The close puts it back, and the batch goes on.
            log.error("dropping %s: out of memory", outlet.link.name)
            outlet.link.abort()
        delivery.drop_payload()
        outlet.link.flush_soon()

    def notice_deletion(self) -> None:
        outlet = self._outlet
        outlet.forget(self)
        if outlet.consumers.get(self.tag) is self:
            del outlet.consumers[self.tag]
            if outlet.client.hears_cancel:
                outlet.link.send(outlet.channel, Method.BASIC_CANCEL, self.tag, True)
