"""basic.publish: the checks, the returns and the confirms of one channel."""

from typing import cast

from spillq import NotFoundError, Outcome
from spillq.amqp._broker.broker import Broker
from spillq.amqp._broker.disk import CHECK_BYTES, stored_size
from spillq.amqp._broker.flow import Credit
from spillq.amqp._codec import Message
from spillq.amqp._session.confirms import Confirms
from spillq.amqp._session.handshake import Client
from spillq.amqp._wire.arguments import MAX_MILLISECONDS
from spillq.amqp._wire.faults import (
    ChannelFault,
    ConnectionFault,
    Reply,
    not_found,
    precondition_failed,
    unsupported,
)
from spillq.amqp._wire.methods import Method

DIRECT_REPLY_TO = "amq.rabbitmq.reply-to"
_DIRECT_REPLY_TO = DIRECT_REPLY_TO.encode()


class Publisher:
    def __init__(self, broker: Broker, client: Client, channel: int, credit: Credit) -> None:
        self.confirms: Confirms | None = None
        self._broker = broker
        self._client = client
        self._channel = channel
        self._credit = credit

    def start_confirms(self) -> None:
        if not self.confirms:
            self.confirms = Confirms(self._client.link, self._channel, self._broker.commits)

    def check(self, message: Message) -> float | None:
        """Refuses what may not be published, and returns the time to live."""
        if message.body is None:
            limit = self._broker.settings.max_message_size
            raise precondition_failed(
                f"message size {message.size} is larger than configured max size {limit}"
            )
        if message.immediate:
            raise ConnectionFault(
                Reply.NOT_IMPLEMENTED, "immediate=true"
            )  # clients compare the text
        if message.exchange in self._broker.exchanges.internal:
            raise ChannelFault(
                Reply.ACCESS_REFUSED, f"cannot publish to internal exchange {message.exchange!r}"
            )
        if message.user_id is not None and message.user_id != self._client.user:
            raise precondition_failed(
                f"user_id property set to {message.user_id.decode(errors='replace')!r} "
                f"but authenticated user was {self._client.user.decode()!r}"
            )
        if message.reply_to == _DIRECT_REPLY_TO:
            raise unsupported("direct reply-to")
        if (headers := message.headers) and (
            isinstance(headers.get("CC"), list) or isinstance(headers.get("BCC"), list)
        ):
            raise unsupported("routing by the CC and BCC headers")
        if (expiration := message.expiration) is None:
            return None
        if not expiration.isdigit() or int(expiration) > MAX_MILLISECONDS:
            raise precondition_failed(
                f"invalid expiration {expiration.decode(errors='replace')!r}: "
                f"it must be from 0 to {MAX_MILLISECONDS} milliseconds"
            )
        return int(expiration) / 1000

    async def publish(self, message: Message) -> None:
        """After a `DiskFullError` nothing has changed, and it can be called again."""
        ttl = self.check(message)
        broker, confirms = self._broker, self.confirms
        try:
            outcome = await broker.store.publish(
                message.exchange,
                message.routing_key,
                cast(bytes, message.body),
                headers=message.headers,
                properties=message.properties,
                priority=message.priority,
                ttl=ttl,
                persistent=message.persistent,
            )
        except NotFoundError:
            raise not_found("exchange", message.exchange) from None
        except (TypeError, ValueError) as error:
            raise precondition_failed(error) from None
        broker.disk.unchecked += stored_size(message)
        awaited_id = 0
        if not outcome.accepted:
            self.return_if_unroutable(message, outcome)
        elif message.persistent:
            awaited_id = outcome.id
            self._credit.count_publish(awaited_id, message.size)
        if confirms:
            if outcome.rejected:
                confirms.nack()
            else:
                confirms.ack_after(awaited_id)
        if broker.disk.unchecked >= CHECK_BYTES:
            await broker.disk.check()

    def return_if_unroutable(self, message: Message, outcome: Outcome) -> None:
        if message.mandatory and not outcome.accepted and not outcome.rejected:
            self._client.link.send_message(
                self._channel,
                Method.BASIC_RETURN,
                (Reply.NO_ROUTE, Reply.NO_ROUTE.name, message.exchange, message.routing_key),
                message.properties,
                cast(bytes, message.body),
            )
