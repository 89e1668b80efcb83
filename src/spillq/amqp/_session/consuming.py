"""The methods by which a channel asks for messages."""

import asyncio
import secrets
from collections.abc import Sized
from typing import Any

from spillq import CorruptionError, NotFoundError, aio
from spillq.amqp._broker.broker import Broker
from spillq.amqp._broker.dispatch import Fetcher
from spillq.amqp._broker.error_policy import logging_failure, pass_over
from spillq.amqp._broker.queues import Queue, generated_name
from spillq.amqp._codec import take_delivery
from spillq.amqp._session.consumers import Consumer, Consumers
from spillq.amqp._session.settling import (
    ACK,
    MAX_UNACKED,
    REQUEUE,
    Getter,
    Taken,
    by_queue,
    carry_out,
    settle,
    take_all,
)
from spillq.amqp._wire.arguments import DIRECT_REPLY_TO, check_consumer_arguments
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

MAX_CONSUMERS = 1 << 16  # on a channel


async def _fetch_sound(fetcher: Fetcher, queue: aio.Queue) -> tuple[Sized, int, int]:
    """As `Fetcher.fetch`, for the first message that is not damaged, with the count behind it."""
    while True:
        try:
            async with fetcher.slots:
                left = max(await queue.length() - 1, 0)
                return *await fetcher.fetch(queue, 1), left
        except CorruptionError as error:
            pass_over(error, queue.name)
            await asyncio.sleep(0)  # a lost segment makes thousands in a row


class Consuming:
    def __init__(self, broker: Broker, consumers: Consumers) -> None:
        self._broker = broker
        self._vhost = consumers.client.vhost
        self._access = consumers.client.access
        self._queues = self._vhost.queues
        self._consumers = consumers
        self._unacked = consumers.unacked
        self._link = consumers.link

    def _reply(self, method: Method, *arguments: object) -> None:
        self._link.send(self._consumers.channel, method, *arguments)

    async def qos(self, size: int, count: int, shared: bool) -> None:
        if size:
            raise unsupported("prefetch_size other than 0")
        self._consumers.limit(count, shared=shared)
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
        if name != DIRECT_REPLY_TO:
            self._access.check("read", "queue", name)
        check_consumer_arguments(name, arguments)
        if tag in self._consumers.by_tag:
            raise ConnectionFault(Reply.NOT_ALLOWED, f"attempt to reuse consumer tag {tag!r}")
        if len(self._consumers.by_tag) >= MAX_CONSUMERS:
            raise ChannelFault(
                Reply.ACCESS_REFUSED, f"a channel may have {MAX_CONSUMERS} consumers at most"
            )
        tag = tag or f"amq.ctag-{secrets.token_urlsafe(16)}"
        async with self._broker.changes.lock:
            if name == DIRECT_REPLY_TO:
                queue = await self._declare_reply_queue(no_ack=no_ack)
            else:
                queue = self._queues.find(name, self._link)
            dispatcher = await self._queues.dispatcher_for(queue, sole=sole)
            priority = arguments.get("x-priority", 0)
            consumer = Consumer(
                self._consumers, tag, queue, dispatcher, no_ack=no_ack, priority=priority
            )
            consumer.start()
            if name == DIRECT_REPLY_TO:
                self._consumers.reply_consumer = consumer
            if not no_wait:
                self._reply(Method.BASIC_CONSUME_OK, tag)

    async def _declare_reply_queue(self, *, no_ack: bool) -> Queue:
        """It touches no disk, and replies reach it as any message reaches a queue."""
        if not no_ack:
            raise precondition_failed("reply consumer cannot acknowledge")
        if self._consumers.reply_to:
            raise precondition_failed("reply consumer already set")
        name = generated_name(f"{DIRECT_REPLY_TO}.")
        return await self._queues.declare(
            name, self._link, {}, durable=False, exclusive=True, auto_delete=True
        )

    async def _end(self, consumer: Consumer) -> None:
        self._consumers.by_tag.pop(consumer.tag, None)
        await self._queues.unsubscribe(consumer.queue, consumer.dispatcher, consumer)
        consumer.end()

    async def cancel(self, tag: str, no_wait: bool) -> None:
        if consumer := self._consumers.by_tag.get(tag):
            await self._end(consumer)
            consumer.dispatcher.choose_active()
        if not no_wait:
            self._reply(Method.BASIC_CANCEL_OK, tag)

    async def get(self, name: str, no_ack: bool) -> None:
        unacked = self._unacked
        self._access.check("read", "queue", name)
        queue = self._queues.find(name, self._link)
        self._queues.renew_lease(queue)
        if not no_ack and len(unacked) >= MAX_UNACKED:
            raise precondition_failed(f"a channel may hold {MAX_UNACKED} unacked messages at most")
        try:
            found, stream_from, left = await _fetch_sound(self._broker.fetcher, queue.stored)
        except NotFoundError:
            raise not_found("queue", name, self._vhost.name) from None
        except CorruptionError as error:
            log.error("cannot deliver from queue %r: %r", name, error)
            raise ConnectionFault(Reply.INTERNAL_ERROR, f"queue {name!r} is damaged") from None
        if not found:
            self._reply(Method.BASIC_GET_EMPTY, b"")
            return
        tag = unacked.add(found, range(1), Getter(queue.stored))
        delivery = take_delivery(found, 0)
        route = (delivery.exchange, delivery.routing_key)
        self._link.send_delivery(
            self._consumers.channel,
            Method.BASIC_GET_OK,
            (tag, delivery.redelivered, *route, as_count(left)),
            delivery,
            queue.stored if delivery.size >= stream_from else None,
            is_reply=True,
            counted=queue.type == "quorum",
        )
        if no_ack:
            taken: Taken = {}
            unacked.take(tag, False, taken)
            await settle(unacked, taken, ACK)

    async def recover(self, requeue: bool, *, answered: bool = True) -> None:
        if not requeue:
            raise unsupported("basic.recover with requeue=false")
        if answered:
            self._reply(Method.BASIC_RECOVER_OK)
        await settle(self._unacked, take_all(self._unacked), REQUEUE)

    async def release(self) -> None:
        """Ends the consumers, and puts back what the client has not settled."""
        self._consumers.shared_limit = 0
        consumers = list(self._consumers.by_tag.values())
        for consumer in consumers:
            await self._end(consumer)
        for queue, receipts in by_queue(take_all(self._unacked).items()).items():
            with logging_failure("put unacked messages back in", queue.name):
                await carry_out(queue, receipts, REQUEUE)
        for consumer in consumers:
            consumer.dispatcher.choose_active()
