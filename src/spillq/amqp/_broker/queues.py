"""What AMQP adds to the store's queues: owners, consumers, auto-delete and leases."""

import asyncio
import secrets
from collections import defaultdict
from contextlib import ExitStack
from typing import Any, Literal

from spillq import aio
from spillq.amqp._broker.changes import Changes
from spillq.amqp._broker.dispatch import Dispatcher, Fetcher, Subscriber
from spillq.amqp._broker.error_policy import logging_failure
from spillq.amqp._broker.exchanges import (
    RESERVED_PREFIX,
    Destination,
    Exchanges,
    flags_in,
    metadata_with,
    reserved_name,
)
from spillq.amqp._broker.tasks import Tasks
from spillq.amqp._wire.arguments import take_server_arguments
from spillq.amqp._wire.faults import (
    ChannelFault,
    Reply,
    check_equivalent,
    not_found,
)
from spillq.amqp._wire.link import Link


class Queue:
    __slots__ = (
        "auto_delete",
        "dispatcher",
        "expires",
        "has_sole_consumer",
        "lease",
        "owner",
        "stored",
    )

    def __init__(self, stored: aio.Queue, owner: Link | None) -> None:
        flags = flags_in(stored.options.metadata)
        self.stored = stored
        self.owner = owner  # of an exclusive queue
        self.auto_delete = bool(flags.get("auto_delete"))
        self.expires: int | None = flags.get("expires")  # milliseconds
        self.lease: asyncio.TimerHandle | None = None
        self.dispatcher: Dispatcher | None = None  # while there are consumers
        self.has_sole_consumer = False

    @property
    def consumer_count(self) -> int:
        return len(self.dispatcher.subscribers) if self.dispatcher else 0


def _locked(name: str) -> ChannelFault:
    return ChannelFault(
        Reply.RESOURCE_LOCKED,
        f"cannot obtain exclusive access to locked queue {name!r}: another connection has "
        "declared it, or the exclusive flag differs from that of its declaration",
    )


class Queues:
    """`declare` and `delete` run inside `Changes.making`, `dispatcher_for` under its lock."""

    def __init__(
        self,
        store: aio.Store,
        changes: Changes,
        exchanges: Exchanges,
        fetcher: Fetcher,
        tasks: Tasks,
        expiry: Literal["anywhere", "head"],
    ) -> None:
        self._store = store
        self._changes = changes
        self._exchanges = exchanges
        self._tasks = tasks
        self._expiry = expiry
        self._fetcher = fetcher
        self._is_stopping = False
        self._owned: defaultdict[Link, set[Queue]] = defaultdict(set)
        self._table = {name: Queue(stored, None) for name, stored in store.queues.items()}
        for queue in self._table.values():
            self.renew_lease(queue)

    def lookup(self, name: str, client: Link) -> Queue | None:
        queue = self._table.get(name)
        if queue and queue.owner and queue.owner is not client:
            raise _locked(name)
        return queue

    def find(self, name: str, client: Link) -> Queue:
        if queue := self.lookup(name, client):
            return queue
        raise not_found("queue", name)

    async def declare(
        self,
        name: str,
        client: Link,
        arguments: dict[str, Any],
        *,
        durable: bool,
        exclusive: bool,
        auto_delete: bool,
    ) -> Queue:
        if name.startswith(RESERVED_PREFIX):
            raise reserved_name("queue", name)
        name = name or f"{RESERVED_PREFIX}gen-{secrets.token_urlsafe(16)}"
        expires = take_server_arguments(name, arguments)
        durable = durable and not exclusive  # its owner cannot outlive the server
        if queue := self.lookup(name, client):
            if exclusive != bool(queue.owner):
                raise _locked(name)
            subject, options = f"queue {name!r}", queue.stored.options
            check_equivalent(subject, "durable", durable, options.durable)
            check_equivalent(subject, "auto_delete", auto_delete, queue.auto_delete)
            check_equivalent(subject, "x-expires", expires, queue.expires)
            await self._store.declare_queue(
                name,
                durable=durable,
                expiry=options.expiry,
                max_wait=options.max_wait,
                metadata=options.metadata,
                arguments=arguments,
            )
            return queue
        stored = await self._store.declare_queue(
            name,
            durable=durable,
            expiry=self._expiry,
            metadata=metadata_with(auto_delete=auto_delete, expires=expires),
            arguments=arguments,
        )
        self._changes.note(durable=durable)
        queue = self._table[name] = Queue(stored, client if exclusive else None)
        if exclusive:
            self._owned[client].add(queue)
        return queue

    async def delete(self, queue: Queue, afterwards: ExitStack, *, if_empty: bool = False) -> int:
        """Its consumers get nothing more, and are cancelled when `afterwards` closes."""
        name, durable = queue.stored.name, queue.stored.options.durable
        count = await self._store.delete_queue(name, if_empty=if_empty)
        self._changes.note(durable=durable)
        del self._table[name]
        self._end_lease(queue)
        if queue.owner and queue.owner in self._owned:
            self._owned[queue.owner].discard(queue)
        if dispatcher := queue.dispatcher:
            await self._stop_dispatch(queue, dispatcher)
            while dispatcher.subscribers:
                afterwards.callback(dispatcher.subscribers.pop().notice_deletion)
        await self._exchanges.forget(Destination("queue", name))
        return count

    async def _discard(self, queue: Queue, *, unless_used: bool) -> None:
        """Deletes a queue that no client has asked to delete, so there is nobody to refuse."""
        with logging_failure("delete", queue.stored.name), ExitStack() as afterwards:
            async with self._changes.making():
                is_used = queue.dispatcher or queue.lease
                if self._table.get(queue.stored.name) is queue and not (unless_used and is_used):
                    await self.delete(queue, afterwards)

    async def delete_owned(self, client: Link) -> None:
        for queue in self._owned.pop(client, ()):
            await self._discard(queue, unless_used=False)

    # ---- Consumers ----

    async def dispatcher_for(self, queue: Queue, *, sole: bool) -> Dispatcher:
        """The caller adds a consumer to it at once."""
        if queue.has_sole_consumer or (sole and queue.dispatcher):
            raise ChannelFault(
                Reply.ACCESS_REFUSED, f"queue {queue.stored.name!r} in exclusive use"
            )
        if not queue.dispatcher:
            demand = await queue.stored.demand()
            queue.dispatcher = Dispatcher(queue.stored, demand, self._fetcher, self._tasks)
            self._end_lease(queue)
        queue.has_sole_consumer = sole
        return queue.dispatcher

    async def unsubscribe(
        self, queue: Queue, dispatcher: Dispatcher, subscriber: Subscriber
    ) -> None:
        """A queue that is being deleted has let go of its dispatcher, which may still deliver."""
        await dispatcher.remove(subscriber)
        if dispatcher.subscribers or queue.dispatcher is not dispatcher:
            return
        await self._stop_dispatch(queue, dispatcher)
        # A shutdown is no sign that the consumers are done with the messages.
        if queue.auto_delete and not self._is_stopping:
            await self._discard(queue, unless_used=True)
        else:
            self.renew_lease(queue)

    async def _stop_dispatch(self, queue: Queue, dispatcher: Dispatcher) -> None:
        queue.dispatcher, queue.has_sole_consumer = None, False
        await dispatcher.stop()

    # ---- x-expires ----

    def renew_lease(self, queue: Queue) -> None:
        if queue.expires and not queue.dispatcher and not self._is_stopping:
            self._end_lease(queue)
            loop = asyncio.get_running_loop()
            queue.lease = loop.call_later(queue.expires / 1000, self._expire, queue)

    def _end_lease(self, queue: Queue) -> None:
        if queue.lease:
            queue.lease.cancel()
            queue.lease = None

    def _expire(self, queue: Queue) -> None:
        queue.lease = None
        self._tasks.start(self._discard(queue, unless_used=True))

    def prepare_to_stop(self) -> None:
        self._is_stopping = True
        for queue in self._table.values():
            self._end_lease(queue)
