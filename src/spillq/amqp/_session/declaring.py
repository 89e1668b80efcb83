"""The methods of the classes queue and exchange."""

from collections.abc import Callable
from contextlib import ExitStack

from spillq.amqp._broker.accounts import Access
from spillq.amqp._broker.exchanges import (
    RESERVED_PREFIX,
    Destination,
    check_not_default,
    reserved_name,
)
from spillq.amqp._broker.queues import generated_name
from spillq.amqp._broker.vhosts import VirtualHost
from spillq.amqp._wire.arguments import DIRECT_REPLY_TO, Table, check_queue_declaration
from spillq.amqp._wire.faults import ChannelFault, Reply, not_found, precondition_failed
from spillq.amqp._wire.link import Link
from spillq.amqp._wire.methods import Method, as_count


def _stripped(name: str) -> str:
    """As RabbitMQ does to declare, delete and bind, but not to publish, consume, get or purge."""
    return name.replace("\r", "").replace("\n", "")


class Declaring:
    """The HTTP API uses it too, with no link, so that both follow the same rules."""

    def __init__(
        self, vhost: VirtualHost, access: Access, link: Link | None, send: Callable[..., None]
    ) -> None:
        self._vhost = vhost.name
        self._changes = vhost.changes
        self._queues = vhost.queues
        self._exchanges = vhost.exchanges
        self._check = access.check
        self._link = link
        self._send = send
        self._last_queue = ""

    def _reply(self, no_wait: bool, method: Method, *arguments: object) -> None:
        if not no_wait:
            self._send(method, *arguments)

    def _check_declaring(self, kind: str, name: str, outlet: object) -> None:
        """`outlet` is a dead-letter or an alternate exchange, by which messages would leave."""
        self._check("configure", kind, name)
        if isinstance(outlet, str):
            self._check("read", kind, name)
            self._check("write", "exchange", outlet)

    def _check_binding(self, source: str, target: Destination) -> None:
        self._check("write", *target)
        self._check("read", "exchange", source)

    def queue_name(self, name: str) -> str:
        """An empty name stands for the queue that the channel declared last."""
        if not name and not self._last_queue:
            raise ChannelFault(Reply.NOT_FOUND, "no previously declared queue")
        return name or self._last_queue

    async def declare_queue(
        self,
        name: str,
        passive: bool,
        durable: bool,
        exclusive: bool,
        auto_delete: bool,
        no_wait: bool,
        arguments: Table,
    ) -> None:
        if name == DIRECT_REPLY_TO or name.startswith(f"{DIRECT_REPLY_TO}."):
            # A responder asks this way whether the requester is still there.
            if name != DIRECT_REPLY_TO and name not in self._queues.table:
                raise not_found("queue", name, self._vhost)
            self._reply(no_wait, Method.QUEUE_DECLARE_OK, name, 0, 1)
            return
        async with self._changes.making():
            if passive:
                queue = self._queues.find(_stripped(self.queue_name(name)), self._link)
            else:
                if (name := _stripped(name)).startswith(RESERVED_PREFIX):
                    raise reserved_name("queue", name)
                name = name or generated_name()
                flags = {"durable": durable, "exclusive": exclusive, "auto_delete": auto_delete}
                self._check_declaring("queue", name, arguments.get("x-dead-letter-exchange"))
                check_queue_declaration(name, arguments, **flags)
                queue = await self._queues.declare(name, self._link, arguments, **flags)
            self._queues.renew_lease(queue)
            length = as_count(await queue.stored.length())
        name = self._last_queue = queue.stored.name
        self._reply(no_wait, Method.QUEUE_DECLARE_OK, name, length, queue.consumer_count)

    async def delete_queue(self, name: str, if_unused: bool, if_empty: bool, no_wait: bool) -> None:
        name, count = _stripped(self.queue_name(name)), 0
        self._check("configure", "queue", name)
        # A client that hears basic.cancel before delete-ok may take it for the call's failure.
        with ExitStack() as afterwards:
            async with self._changes.making():
                if queue := self._queues.lookup(name, self._link):
                    if if_unused and queue.consumer_count:
                        raise precondition_failed(f"queue {name!r} in use")
                    count = await self._queues.delete(queue, afterwards, if_empty=if_empty)
            self._reply(no_wait, Method.QUEUE_DELETE_OK, as_count(count))

    async def purge_queue(self, name: str, no_wait: bool) -> None:
        self._check("read", "queue", self.queue_name(name))
        async with self._changes.making():
            stored = self._queues.find(self.queue_name(name), self._link).stored
            count = await stored.purge()
            self._changes.note(durable=stored.options.durable and count > 0)
        self._reply(no_wait, Method.QUEUE_PURGE_OK, as_count(count))

    async def bind_queue(
        self, name: str, source: str, key: str, no_wait: bool, arguments: Table
    ) -> None:
        target, key = self._queue_and_key(name, key)
        source = _stripped(source)
        async with self._changes.making():
            check_not_default(source)
            self._check_binding(source, target)
            durable = self._queues.find(target.name, self._link).stored.options.durable
            await self._exchanges.bind(source, target, key, arguments, durable)
        self._reply(no_wait, Method.QUEUE_BIND_OK)

    async def unbind_queue(self, name: str, source: str, key: str, arguments: Table) -> None:
        target, key = self._queue_and_key(name, key)
        source = _stripped(source)
        async with self._changes.making():
            check_not_default(source)
            self._check_binding(source, target)
            if queue := self._queues.lookup(target.name, self._link):
                durable = queue.stored.options.durable
                await self._exchanges.unbind(source, target, key, arguments, durable)
        self._reply(False, Method.QUEUE_UNBIND_OK)

    def _queue_and_key(self, name: str, key: str) -> tuple[Destination, str]:
        meant = self.queue_name(name)
        return Destination("queue", _stripped(meant)), key if name or key else meant

    async def declare_exchange(
        self,
        name: str,
        kind: str,
        passive: bool,
        durable: bool,
        auto_delete: bool,
        internal: bool,
        no_wait: bool,
        arguments: Table,
    ) -> None:
        name = _stripped(name)
        async with self._changes.making():
            if passive:
                check_not_default(name)
                self._exchanges.check_exists(name)
            else:
                self._check_declaring("exchange", name, arguments.get("alternate-exchange"))
                await self._exchanges.declare(
                    name,
                    kind,
                    arguments,
                    durable=durable,
                    auto_delete=auto_delete,
                    internal=internal,
                )
        self._reply(no_wait, Method.EXCHANGE_DECLARE_OK)

    async def delete_exchange(self, name: str, if_unused: bool, no_wait: bool) -> None:
        self._check("configure", "exchange", _stripped(name))
        async with self._changes.making():
            await self._exchanges.delete(_stripped(name), if_unused=if_unused)
        self._reply(no_wait, Method.EXCHANGE_DELETE_OK)

    async def bind_exchange(
        self, name: str, source: str, key: str, no_wait: bool, arguments: Table
    ) -> None:
        name, source = _stripped(name), _stripped(source)
        async with self._changes.making():
            check_not_default(name)
            self._check_binding(source, Destination("exchange", name))
            self._exchanges.check_exists(name)
            target, durable = Destination("exchange", name), bool(self._exchanges.is_durable(name))
            await self._exchanges.bind(source, target, key, arguments, durable)
        self._reply(no_wait, Method.EXCHANGE_BIND_OK)

    async def unbind_exchange(
        self, name: str, source: str, key: str, no_wait: bool, arguments: Table
    ) -> None:
        name, source = _stripped(name), _stripped(source)
        async with self._changes.making():
            check_not_default(name)
            self._check_binding(source, Destination("exchange", name))
            if (durable := self._exchanges.is_durable(name)) is not None:
                target = Destination("exchange", name)
                await self._exchanges.unbind(source, target, key, arguments, durable)
        self._reply(no_wait, Method.EXCHANGE_UNBIND_OK)
