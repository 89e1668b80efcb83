"""The class tx: what a channel holds back until it commits."""

import contextlib
from collections import OrderedDict
from collections.abc import Sequence
from typing import cast

from spillq import DiskFullError, NotFoundError, Outcome, QueueFullError, StaleDeliveryError
from spillq.amqp._broker.broker import Broker
from spillq.amqp._broker.flow import Credit
from spillq.amqp._codec import Message
from spillq.amqp._session.publishing import Publisher
from spillq.amqp._session.unacked import Entry, Unacked, Verdict, carry_out, free_prefetch
from spillq.amqp._wire.faults import precondition_failed, refusals_as_faults

MAX_BYTES = 1 << 30  # in all the transactions of a connection
MESSAGE_OVERHEAD = 1024  # what an uncommitted message counts for, beside its own bytes


class Transaction:
    """Publishes and acks take effect together or not at all. Nacks and rejects follow them."""

    def __init__(
        self, broker: Broker, publisher: Publisher, unacked: Unacked, credit: Credit
    ) -> None:
        self._credit = credit
        self._broker = broker
        self._publisher = publisher
        self._unacked = unacked
        self._messages: list[tuple[Message, float | None]] = []
        self._bytes = 0
        self._settled: dict[Verdict, dict[int, Entry]] = {verdict: {} for verdict in Verdict}

    def publish(self, message: Message) -> None:
        ttl = self._publisher.check(message)
        self._broker.exchanges.check_exists(message.exchange)
        size = message.size + len(message.properties) + MESSAGE_OVERHEAD
        if self._credit.uncommitted + size > MAX_BYTES:
            raise precondition_failed(
                f"the transactions of a connection may hold {MAX_BYTES} bytes at most"
            )
        self._credit.uncommitted += size
        self._bytes += size
        self._messages.append((message, ttl))

    def _drop_messages(self) -> None:
        self._credit.uncommitted -= self._bytes
        self._messages, self._bytes = [], 0

    def settle(self, tags: list[int], verdict: Verdict) -> None:
        for tag in tags:
            self._settled[verdict][tag] = self._unacked.by_tag.pop(tag)

    async def commit(self) -> None:
        store = self._broker.store
        try:
            outcomes = await self._write()
        except DiskFullError:
            if not self._messages:
                raise
            messages = [message for message, _ in self._messages]
            outcomes = await self._credit.retry(self._broker.disk.retrying(self._write, messages))
        for (message, _), outcome in zip(self._messages, outcomes, strict=True):
            self._publisher.return_if_unroutable(message, outcome)
        self._drop_messages()
        for verdict, settled in self._settled.items():
            if verdict is not Verdict.ACK:
                await carry_out(list(settled.values()), verdict)
            free_prefetch(settled.values())
            settled.clear()
        await store.sync()
        await self._broker.disk.check()

    async def _write(self) -> Sequence[Outcome]:
        steps = self._broker.store.transaction()
        try:
            with refusals_as_faults():
                for message, ttl in self._messages:
                    steps.publish(
                        message.exchange,
                        message.routing_key,
                        cast(bytes, message.body),
                        headers=message.headers,
                        properties=message.properties,
                        priority=message.priority,
                        ttl=ttl,
                        persistent=message.persistent,
                    )
                for delivery, _, _ in self._settled[Verdict.ACK].values():
                    with contextlib.suppress(NotFoundError, StaleDeliveryError):
                        steps.ack(delivery)
                return await steps.commit()
        except (QueueFullError, StaleDeliveryError) as error:
            raise precondition_failed(f"the transaction changed nothing: {error}") from None

    def roll_back(self) -> None:
        """The deliveries are unacked again."""
        self._drop_messages()
        if any(self._settled.values()):
            unacked = self._unacked.by_tag
            for settled in self._settled.values():
                unacked.update(settled)
                settled.clear()
            self._unacked.by_tag = OrderedDict(sorted(unacked.items()))
