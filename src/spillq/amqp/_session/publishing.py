"""basic.publish: the checks, the returns and the confirms of one channel."""

from typing import Any, cast

from spillq import NotFoundError
from spillq.amqp._broker.accounts import Access
from spillq.amqp._broker.broker import Broker
from spillq.amqp._broker.disk import CHECK_BYTES, MESSAGE_OVERHEAD, stored_size
from spillq.amqp._broker.flow import Credit
from spillq.amqp._broker.vhosts import VirtualHost
from spillq.amqp._codec import Message, Publishes, PublishRules, Stretch
from spillq.amqp._session.confirms import Confirms
from spillq.amqp._session.consumers import Consumers
from spillq.amqp._session.sending import publish_arguments
from spillq.amqp._wire.faults import Reply, not_found, precondition_failed
from spillq.amqp._wire.methods import Method

MAX_PERMITTED = 16  # exchanges that a channel remembers


def rules_for(broker: Broker, vhost: VirtualHost, access: Access) -> PublishRules:
    exchanges, records = vhost.exchanges, broker.records
    permitted: dict[str, int] = {}  # under which version, since a batch may be one message

    def check_exchange(name: str) -> bool:
        if permitted.get(name) != records.version:
            access.check("write", "exchange", name)
            if len(permitted) >= MAX_PERMITTED:
                permitted.clear()
            permitted[name] = records.version
        exchanges.check_not_internal(name)
        return name in exchanges.delayed

    user = access.login.name.encode()
    return PublishRules(user, broker.settings.max_message_size, check_exchange)


class Publisher:
    def __init__(self, broker: Broker, consumers: Consumers, credit: Credit) -> None:
        client = consumers.client
        self.confirms: Confirms | None = None
        self.vhost = client.vhost
        self.rules = rules_for(broker, client.vhost, client.access)
        self._broker = broker
        self._client = client
        self._consumers = consumers
        self._channel = consumers.channel
        self._credit = credit

    def start_confirms(self) -> None:
        if not self.confirms:
            self.confirms = Confirms(self._client.link, self._channel, self._broker.commits)

    async def publish(self, publishes: Publishes, most: int) -> None:
        """Stores from one to `most` of them. A fault, or a `DiskFullError`, is of the next one.

        After the latter it can be called again.
        """
        broker = self._broker
        try:
            if publishes.check(self.rules, most):
                await self.vhost.store.run_batch(publishes.store)
            else:
                await self._publish_alone(publishes)
        except NotFoundError:
            raise not_found("exchange", publishes.peek().exchange, self.vhost.name) from None
        except (TypeError, ValueError) as error:
            raise precondition_failed(error) from None
        finally:
            while stretch := publishes.answer():
                self._answer(stretch)
        if broker.disk.unchecked >= CHECK_BYTES:
            await broker.disk.check()

    def arguments_for(self, message: Message) -> dict[str, Any]:
        may_delay = message.exchange in self.vhost.exchanges.delayed
        return publish_arguments(message, self._consumers.reply_to, may_delay=may_delay)

    async def _publish_alone(self, publishes: Publishes) -> None:
        message = publishes.peek()
        outcome = await self.vhost.store.publish(**self.arguments_for(message))
        publishes.skip()
        self._broker.disk.unchecked += stored_size(message)
        if message.mandatory and not outcome.accepted and not outcome.rejected:
            self.send_back(message)
        if awaited_id := outcome.id if outcome.accepted and message.persistent else 0:
            self._credit.count_publishes(awaited_id, 1, message.size)
        self._confirm(awaited_id, 1, is_refused=bool(outcome.rejected))

    def _answer(self, stretch: Stretch) -> None:
        self._broker.disk.unchecked += stretch.size + stretch.count * MESSAGE_OVERHEAD
        if stretch.returned:
            self.send_back(stretch.returned)
        if awaited_id := stretch.awaited_id:
            self._credit.count_publishes(
                awaited_id, stretch.persistent_count, stretch.persistent_size
            )
        self._confirm(awaited_id, stretch.count, is_refused=stretch.is_refused)

    def _confirm(self, awaited_id: int, count: int, *, is_refused: bool) -> None:
        if confirms := self.confirms:
            if is_refused:
                confirms.nack()
            else:
                confirms.ack_after(awaited_id, count)

    def send_back(self, message: Message) -> None:
        self._client.link.send_message(
            self._channel,
            Method.BASIC_RETURN,
            (Reply.NO_ROUTE, Reply.NO_ROUTE.name, message.exchange, message.routing_key),
            message.properties,
            cast(bytes, message.body),
        )
