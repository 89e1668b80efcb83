"""The class tx: what a channel holds back until it commits."""

import contextlib
from collections.abc import Sequence

from spillq import DiskFullError, NotFoundError, Outcome, QueueFullError, StaleDeliveryError
from spillq.amqp._broker.broker import Broker
from spillq.amqp._broker.flow import Credit
from spillq.amqp._codec import Message, Publishes, Receipts, Unacked
from spillq.amqp._session.publishing import Publisher
from spillq.amqp._session.settling import (
    ACK,
    REJECT,
    REQUEUE,
    Holder,
    Taken,
    Verdict,
    by_queue,
    carry_out,
)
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
        self._messages: list[Message] = []
        self._bytes = 0
        self._settled: dict[Verdict, list[tuple[Holder, Receipts]]] = {
            ACK: [],
            REQUEUE: [],
            REJECT: [],
        }

    def publish(self, publishes: Publishes) -> None:
        """Takes one."""
        publishes.check(self._publisher.rules, 1)
        message = publishes.peek()
        self._publisher.vhost.exchanges.check_exists(message.exchange)
        size = message.size + len(message.properties) + MESSAGE_OVERHEAD
        if self._credit.uncommitted + size > MAX_BYTES:
            raise precondition_failed(
                f"the transactions of a connection may hold {MAX_BYTES} bytes at most"
            )
        self._credit.uncommitted += size
        self._bytes += size
        self._messages.append(message)
        publishes.skip()

    def _drop_messages(self) -> None:
        self._credit.uncommitted -= self._bytes
        self._messages, self._bytes = [], 0

    def settle(self, taken: Taken, verdict: Verdict) -> None:
        self._settled[verdict] += taken.items()

    async def commit(self) -> None:
        store = self._broker.store
        try:
            outcomes = await self._write()
        except DiskFullError:
            if not self._messages:
                raise
            write = self._broker.disk.retrying(self._write, self._messages)
            outcomes = await self._credit.retry(write)
        for message, outcome in zip(self._messages, outcomes, strict=True):
            if message.mandatory and not outcome.accepted:
                self._publisher.send_back(message)
        self._drop_messages()
        for verdict, settled in self._settled.items():
            if verdict is not ACK:
                for queue, receipts in by_queue(settled).items():
                    await carry_out(queue, receipts, verdict)
            for holder, receipts in settled:
                holder.note_settled(len(receipts))
            settled.clear()
        await store.sync()
        await self._broker.disk.check()

    async def _write(self) -> Sequence[Outcome]:
        steps = self._publisher.vhost.store.transaction()
        try:
            with refusals_as_faults():
                for message in self._messages:
                    steps.publish(**self._publisher.arguments_for(message))
                for holder, receipts in self._settled[ACK]:
                    for delivery in receipts.deliveries(holder.stored.blocking):
                        with contextlib.suppress(NotFoundError, StaleDeliveryError):
                            steps.ack(delivery)
                return await steps.commit()
        except (QueueFullError, StaleDeliveryError) as error:
            raise precondition_failed(f"the transaction changed nothing: {error}") from None

    def roll_back(self) -> None:
        """The deliveries are unacked again."""
        self._drop_messages()
        for settled in self._settled.values():
            if settled:
                self._unacked.put_back(settled)
                settled.clear()
