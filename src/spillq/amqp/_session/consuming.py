"""The methods by which a channel asks for messages."""

import asyncio
import secrets
from collections import defaultdict
from typing import Any

from spillq import CorruptionError, Delivery, NotFoundError, aio
from spillq.amqp._broker.broker import Broker
from spillq.amqp._broker.error_policy import logging_failure, pass_over
from spillq.amqp._session.publishing import DIRECT_REPLY_TO
from spillq.amqp._session.unacked import MAX_UNACKED, Consumer, Held, Outlet, Verdict, carry_out
from spillq.amqp._wire.arguments import check_consumer_arguments
from spillq.amqp._wire.faults import (
    ChannelFault,
    ConnectionFault,
    Reply,
    not_found,
    precondition_failed,
    unsupported,
)
from spillq.amqp._wire.link import log
from spillq.amqp._wire.methods import Method, as_count
from spillq.amqp._wire.properties import properties_of

MAX_CONSUMERS = 1 << 16  # on a channel


async def _fetch_sound(queue: aio.Queue) -> tuple[Delivery | None, int]:
    """The first message that is not damaged, and how many are behind it."""
    while True:
        left = max(await queue.length() - 1, 0)
        try:
            return await queue.fetch(), left
        except CorruptionError as error:
            pass_over(error, queue.name)
            await asyncio.sleep(0)  # a lost segment makes thousands in a row


class Consuming:
    def __init__(self, broker: Broker, outlet: Outlet) -> None:
        self._broker = broker
        self._queues = broker.queues
        self._outlet = outlet

    def _reply(self, method: Method, *arguments: object) -> None:
        self._outlet.link.send(self._outlet.channel, method, *arguments)

    async def qos(self, size: int, count: int, shared: bool) -> None:
        if size:
            raise unsupported("prefetch_size other than 0")
        self._outlet.limit(count, shared=shared)
        self._reply(Method.BASIC_QOS_OK)

    async def consume(
        self,
        name: str,
        tag: str,
        _no_local: bool,
        no_ack: bool,
        sole: bool,
        no_wait: bool,
        arguments: dict[str, Any],
    ) -> None:
        outlet = self._outlet
        if name == DIRECT_REPLY_TO:
            raise unsupported("direct reply-to")
        check_consumer_arguments(name, arguments)
        if tag in outlet.consumers:
            raise ConnectionFault(Reply.NOT_ALLOWED, f"attempt to reuse consumer tag {tag!r}")
        if len(outlet.consumers) >= MAX_CONSUMERS:
            raise ChannelFault(
                Reply.ACCESS_REFUSED, f"a channel may have {MAX_CONSUMERS} consumers at most"
            )
        tag = tag or f"amq.ctag-{secrets.token_urlsafe(16)}"
        async with self._broker.changes.lock:
            queue = self._queues.find(name, outlet.link)
            dispatcher = self._queues.dispatcher_for(queue, sole=sole)
            outlet.consumers[tag] = Consumer(outlet, tag, queue, dispatcher, no_ack=no_ack)
            dispatcher.add(outlet.consumers[tag])
            if not no_wait:
                self._reply(Method.BASIC_CONSUME_OK, tag)

    async def cancel(self, tag: str, no_wait: bool) -> None:
        if consumer := self._outlet.consumers.pop(tag, None):
            await self._queues.unsubscribe(consumer.queue, consumer.dispatcher, consumer)
            self._outlet.forget(consumer)
        if not no_wait:
            self._reply(Method.BASIC_CANCEL_OK, tag)

    async def get(self, name: str, no_ack: bool) -> None:
        outlet = self._outlet
        queue = self._queues.find(name, outlet.link)
        self._queues.renew_lease(queue)
        if not no_ack and len(outlet.unacked) >= MAX_UNACKED:
            raise precondition_failed(f"a channel may hold {MAX_UNACKED} unacked messages at most")
        try:
            delivery, left = await _fetch_sound(queue.stored)
        except NotFoundError:
            raise not_found("queue", name) from None
        except CorruptionError as error:
            log.error("cannot deliver from queue %r: %r", name, error)
            raise ConnectionFault(Reply.INTERNAL_ERROR, f"queue {name!r} is damaged") from None
        if delivery is None:
            self._reply(Method.BASIC_GET_EMPTY, b"")
            return
        tag = outlet.last_tag = outlet.last_tag + 1
        outlet.unacked[tag] = (delivery, queue.stored, None)
        route = (delivery.exchange, delivery.routing_key)
        outlet.link.send_message(
            outlet.channel,
            Method.BASIC_GET_OK,
            (tag, delivery.redelivered, *route, as_count(left)),
            properties_of(delivery),
            delivery.view,
        )
        delivery.drop_payload()
        if no_ack:
            await outlet.settle([tag], Verdict.ACK)

    async def recover(self, requeue: bool, *, answered: bool = True) -> None:
        if not requeue:
            raise unsupported("basic.recover with requeue=false")
        if answered:
            self._reply(Method.BASIC_RECOVER_OK)
        await self._outlet.settle(list(self._outlet.unacked), Verdict.REQUEUE)

    async def release(self) -> None:
        """Ends the consumers, and puts back what the client has not settled."""
        outlet = self._outlet
        outlet.shared_limit = 0
        for tag in list(outlet.consumers):
            await self.cancel(tag, no_wait=True)
        by_queue: defaultdict[aio.Queue, list[Held]] = defaultdict(list)
        for held in outlet.unacked.values():
            by_queue[held[1]].append(held)
        outlet.unacked.clear()
        for queue, batch in by_queue.items():
            with logging_failure("put unacked messages back in", queue.name):
                await carry_out(batch, Verdict.REQUEUE)
