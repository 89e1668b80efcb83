"""basic.publish: the checks, the returns and the confirms of one channel."""

from typing import cast

from spillq import NotFoundError
from spillq.amqp._broker.broker import Broker
from spillq.amqp._broker.disk import CHECK_BYTES, MESSAGE_OVERHEAD
from spillq.amqp._broker.flow import Credit
from spillq.amqp._codec import Message, Publishes, PublishRules, Stretch
from spillq.amqp._session.confirms import Confirms
from spillq.amqp._session.handshake import Client
from spillq.amqp._wire.faults import Reply, not_found, precondition_failed
from spillq.amqp._wire.methods import Method


class Publisher:
    def __init__(self, broker: Broker, client: Client, channel: int, credit: Credit) -> None:
        self.confirms: Confirms | None = None
        self.rules = PublishRules(
            client.user, broker.settings.max_message_size, broker.exchanges.check_not_internal
        )
        self._broker = broker
        self._client = client
        self._channel = channel
        self._credit = credit

    def start_confirms(self) -> None:
        if not self.confirms:
            self.confirms = Confirms(self._client.link, self._channel, self._broker.commits)

    async def publish(self, publishes: Publishes, most: int) -> None:
        """Stores from one to `most` of them. A fault, or a `DiskFullError`, is of the next one.

        After the latter it can be called again.
        """
        broker = self._broker
        publishes.check(self.rules, most)
        try:
            await broker.store.run_batch(publishes.store)
        except NotFoundError:
            raise not_found("exchange", publishes.peek().exchange) from None
        except (TypeError, ValueError) as error:
            raise precondition_failed(error) from None
        finally:
            while stretch := publishes.answer():
                self._answer(stretch)
        if broker.disk.unchecked >= CHECK_BYTES:
            await broker.disk.check()

    def _answer(self, stretch: Stretch) -> None:
        self._broker.disk.unchecked += stretch.size + stretch.count * MESSAGE_OVERHEAD
        if stretch.returned:
            self.send_back(stretch.returned)
        if awaited_id := stretch.awaited_id:
            self._credit.count_publishes(
                awaited_id, stretch.persistent_count, stretch.persistent_size
            )
        if confirms := self.confirms:
            if stretch.is_refused:
                confirms.nack()
            else:
                confirms.ack_after(awaited_id, stretch.count)

    def send_back(self, message: Message) -> None:
        self._client.link.send_message(
            self._channel,
            Method.BASIC_RETURN,
            (Reply.NO_ROUTE, Reply.NO_ROUTE.name, message.exchange, message.routing_key),
            message.properties,
            cast(bytes, message.body),
        )
