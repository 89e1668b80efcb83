"""A channel: which part answers which method."""

from collections.abc import Awaitable, Callable
from typing import Any

from spillq.amqp._broker.broker import Broker
from spillq.amqp._broker.flow import Credit
from spillq.amqp._codec import Unacked
from spillq.amqp._session.ages import Ages
from spillq.amqp._session.consumers import Consumers
from spillq.amqp._session.consuming import Consuming
from spillq.amqp._session.declaring import Declaring
from spillq.amqp._session.handshake import Client
from spillq.amqp._session.publishing import Publisher
from spillq.amqp._session.settling import ACK, REJECT, REQUEUE, Holder, Taken, Verdict, settle
from spillq.amqp._session.transaction import Transaction
from spillq.amqp._wire.faults import ChannelFault, precondition_failed, unsupported
from spillq.amqp._wire.methods import Method


class Channel:
    def __init__(self, broker: Broker, client: Client, number: int, credit: Credit) -> None:
        self.number = number
        self.unacked = Unacked()
        self.consumers = Consumers(client, number, self.unacked)
        self.ages = Ages(self.unacked)
        self.publisher = Publisher(broker, self.consumers, credit)
        self.consuming = Consuming(broker, self.consumers)
        self.declaring = Declaring(client.vhost, client.access, client.link, self._reply)
        self.transaction: Transaction | None = None
        self._broker = broker
        self._link = client.link
        self._credit = credit

    @property
    def is_answered(self) -> bool:
        """Whether the client is told which of its publishes were taken."""
        return bool(self.transaction or self.publisher.confirms)

    async def release(self) -> None:
        """The channel sends nothing once this has returned."""
        if self.publisher.confirms:
            self.publisher.confirms.abandon()
        if self.transaction:
            self.transaction.roll_back()
        await self.consuming.release()

    def timeout_among(self, ages: dict[Holder, float]) -> ChannelFault | None:
        default, queues = self._broker.settings.consumer_timeout, self.consumers.client.vhost.queues
        for holder, age in ages.items():
            queue = queues.table.get(holder.stored.name)
            if not queue or queue.stored is not holder.stored:
                continue
            own = queue.effective.get("x-consumer-timeout")
            if (limit := own / 1000 if own else default) and age >= limit:
                return precondition_failed(
                    f"delivery acknowledgement on channel {self.number} timed out. Timeout value "
                    f"used: {round(limit * 1000)} ms, for queue {holder.stored.name!r}"
                )
        return None

    def _reply(self, method: Method, *arguments: object) -> None:
        self._link.send(self.number, method, *arguments)

    async def ack(self, acks: bytearray) -> None:
        """Those before an unknown tag count."""
        taken: Taken = {}
        try:
            self.unacked.take_acked(acks, taken)
        finally:
            await self._settle(taken, ACK)

    async def refuse(self, tag: int, multiple: bool, requeue: bool) -> None:
        taken: Taken = {}
        self.unacked.take(tag, multiple, taken)
        await self._settle(taken, REQUEUE if requeue else REJECT)

    async def _settle(self, taken: Taken, verdict: Verdict) -> None:
        if self.transaction:
            self.transaction.settle(taken, verdict)
        else:
            await settle(self.unacked, taken, verdict)

    async def flow(self, active: bool) -> None:
        if not active:
            raise unsupported("channel.flow with active=false")
        self._reply(Method.CHANNEL_FLOW_OK, True)

    async def grant_access(self, *_: object) -> None:
        """A remnant of AMQP 0-8 that some clients still send."""
        self._reply(Method.ACCESS_REQUEST_OK, 1)

    async def select_confirms(self, no_wait: bool) -> None:
        if self.transaction:
            raise precondition_failed("cannot switch from tx to confirm mode")
        self.publisher.start_confirms()
        if not no_wait:
            self._reply(Method.CONFIRM_SELECT_OK)

    async def select_transactions(self) -> None:
        if self.publisher.confirms:
            raise precondition_failed("cannot switch from confirm to tx mode")
        if not self.transaction:
            self.transaction = Transaction(self._broker, self.publisher, self.unacked, self._credit)
        self._reply(Method.TX_SELECT_OK)

    async def commit(self) -> None:
        await self._open_transaction().commit()
        self._reply(Method.TX_COMMIT_OK)

    async def roll_back(self) -> None:
        self._open_transaction().roll_back()
        self._reply(Method.TX_ROLLBACK_OK)

    def _open_transaction(self) -> Transaction:
        if not self.transaction:
            raise precondition_failed("channel is not transactional")
        return self.transaction


# Each takes the channel and the method's arguments.
HANDLERS: dict[Method, Callable[[Channel, list[Any]], Awaitable[None]]] = {
    Method.ACCESS_REQUEST: lambda c, a: c.grant_access(*a),
    Method.BASIC_ACK: lambda c, a: c.ack(*a),
    Method.BASIC_CANCEL: lambda c, a: c.consuming.cancel(*a),
    Method.BASIC_CONSUME: lambda c, a: c.consuming.consume(c.declaring.queue_name(a[0]), *a[1:]),
    Method.BASIC_GET: lambda c, a: c.consuming.get(c.declaring.queue_name(a[0]), a[1]),
    Method.BASIC_NACK: lambda c, a: c.refuse(*a),
    Method.BASIC_QOS: lambda c, a: c.consuming.qos(*a),
    Method.BASIC_RECOVER: lambda c, a: c.consuming.recover(*a),
    Method.BASIC_RECOVER_ASYNC: lambda c, a: c.consuming.recover(*a, answered=False),
    Method.BASIC_REJECT: lambda c, a: c.refuse(a[0], False, a[1]),
    Method.CHANNEL_FLOW: lambda c, a: c.flow(*a),
    Method.CONFIRM_SELECT: lambda c, a: c.select_confirms(*a),
    Method.EXCHANGE_BIND: lambda c, a: c.declaring.bind_exchange(*a),
    Method.EXCHANGE_DECLARE: lambda c, a: c.declaring.declare_exchange(*a),
    Method.EXCHANGE_DELETE: lambda c, a: c.declaring.delete_exchange(*a),
    Method.EXCHANGE_UNBIND: lambda c, a: c.declaring.unbind_exchange(*a),
    Method.QUEUE_BIND: lambda c, a: c.declaring.bind_queue(*a),
    Method.QUEUE_DECLARE: lambda c, a: c.declaring.declare_queue(*a),
    Method.QUEUE_DELETE: lambda c, a: c.declaring.delete_queue(*a),
    Method.QUEUE_PURGE: lambda c, a: c.declaring.purge_queue(*a),
    Method.QUEUE_UNBIND: lambda c, a: c.declaring.unbind_queue(*a),
    Method.TX_COMMIT: lambda c, _: c.commit(),
    Method.TX_ROLLBACK: lambda c, _: c.roll_back(),
    Method.TX_SELECT: lambda c, _: c.select_transactions(),
}
