"""What AMQP adds to the store's queues: owners, consumers, auto-delete, leases and policies."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Literal

from spillq import aio
from spillq.amqp._broker import policies, queue_options
from spillq.amqp._broker.dispatch import Dispatcher, Fetcher, Subscriber
from spillq.amqp._broker.error_policy import logging_failure
from spillq.amqp._broker.exchanges import RESERVED_PREFIX, Destination, Exchanges
from spillq.amqp._broker.metadata import flags_in, with_flags
from spillq.amqp._broker.records import Policy
from spillq.amqp._broker.tasks import Tasks
from spillq.amqp._wire.arguments import DIRECT_REPLY_TO, Table
from spillq.amqp._wire.faults import ChannelFault, Reply, check_equivalent, not_found
from spillq.amqp._wire.link import Link


class Queue:
    __slots__ = (
        "arguments",
        "auto_delete",
        "dispatcher",
        "effective",
        "has_sole_consumer",
        "lease",
        "owner",
        "policy",
        "stored",
    )

    def __init__(self, stored: aio.Queue, owner: Link | None) -> None:
        self.stored = stored
        self.owner = owner  # of an exclusive queue
        self.auto_delete = bool(flags_in(stored.options.metadata).get("auto_delete"))
        self.arguments = queue_options.declared_for(stored)
        self.effective = self.arguments  # with what its policy adds
        self.policy: Policy | None = None
        self.lease: asyncio.TimerHandle | None = None
        self.dispatcher: Dispatcher | None = None  # while there are consumers
        self.has_sole_consumer = False

    @property
    def consumer_count(self) -> int:
        return len(self.dispatcher.subscribers) if self.dispatcher else 0

    @property
    def type(self) -> str:
        return _type_in(self.arguments)

    @property
    def takes_replies(self) -> bool:
        """Whether it stands behind a channel's direct reply-to, and so is not listed."""
        return self.owner is not None and self.stored.name.startswith(DIRECT_REPLY_TO)

    def check_equivalent(self, arguments: Table, *, durable: bool, auto_delete: bool) -> None:
        subject = f"queue {self.stored.name!r}"
        received, current = map(queue_options.open_to_clients, (arguments, self.arguments))
        check_equivalent(subject, "durable", durable, self.stored.options.durable)
        check_equivalent(subject, "auto_delete", auto_delete, self.auto_delete)
        for name in received | current:
            check_equivalent(subject, name, received.get(name), current.get(name))


def _type_in(arguments: Table) -> str:
    return str(arguments.get("x-queue-type", "classic"))


def generated_name(prefix: str = f"{RESERVED_PREFIX}gen-") -> str:
    return prefix + secrets.token_urlsafe(16)


def _locked(name: str) -> ChannelFault:
    return ChannelFault(
        Reply.RESOURCE_LOCKED,
        f"cannot obtain exclusive access to locked queue {name!r}: another connection has "
        "declared it, or the exclusive flag differs from that of its declaration",
    )


class Queues:
    """Those of one virtual host.

    `declare` and `delete` run inside `Changes.making`, and `apply_policy` and `dispatcher_for`
    under its lock.
    """

    def __init__(
        self,
        exchanges: Exchanges,
        fetcher: Fetcher,
        tasks: Tasks,
        expiry: Literal["anywhere", "head"],
    ) -> None:
        self._store = exchanges.store
        self._changes = exchanges.changes
        self._exchanges = exchanges
        self._tasks = tasks
        self._expiry = expiry
        self._fetcher = fetcher
        self._is_stopping = False
        self._changing: str | None = None
        self._owned: defaultdict[Link, set[Queue]] = defaultdict(set)
        self.table = {name: Queue(stored, None) for name, stored in self._store.queues.items()}
        for queue in self.table.values():
            self.renew_lease(queue)

    @contextmanager
    def _own_change(self, name: str) -> Iterator[None]:
        """Meanwhile, what happens to it in the store is not to be taken for another's doing."""
        self._changing = name
        try:
            yield
        finally:
            self._changing = None

    def _follow(self, name: str) -> Queue | None:
        """Another process may have declared or deleted it."""
        queue = self.table.get(name)
        if self._is_stopping or name == self._changing:
            return queue
        stored = self._store.queues.get(name)
        if queue and (stored is None or stored.blocking is not queue.stored.blocking):
            self._remove(queue)
            self._tasks.start(self._dismiss_later(queue))
            queue = None
        if stored is not None and not queue:
            queue = self.table[name] = Queue(stored, None)
        return queue

    def follow_all(self) -> None:
        for name in self.table.keys() ^ set(self._store.queues):
            self._follow(name)

    def lookup(self, name: str, client: Link | None) -> Queue | None:
        queue = self._follow(name)
        if queue and queue.owner and queue.owner is not client:
            raise _locked(name)
        return queue

    def find(self, name: str, client: Link | None) -> Queue:
        if queue := self.lookup(name, client):
            return queue
        raise not_found("queue", name, self._exchanges.vhost)

    async def declare(
        self,
        name: str,
        client: Link | None,
        arguments: Table,
        *,
        durable: bool,
        exclusive: bool,
        auto_delete: bool,
    ) -> Queue:
        """The caller has checked the name and the arguments."""
        durable = durable and not exclusive  # its owner cannot outlive the server
        passed_on = queue_options.passed_on(arguments)
        if queue := self.lookup(name, client):
            if exclusive != bool(queue.owner):
                raise _locked(name)
            queue.check_equivalent(arguments, durable=durable, auto_delete=auto_delete)
            if passed_on:
                await queue.stored.configure(arguments=passed_on)
            return queue
        declared = queue_options.open_to_clients(arguments)
        policy = self._policy_for(name, declared)
        effective = policies.in_effect(declared, policy)
        flags = with_flags(None, auto_delete=auto_delete)
        with self._own_change(name):
            stored = await self._store.declare_queue(
                name,
                durable=durable,
                expiry=self._expiry,
                metadata=queue_options.metadata_for(flags, declared, effective),
                arguments=queue_options.for_store(effective) | passed_on,
            )
        self._changes.note(durable=durable)
        queue = self.table[name] = Queue(stored, client if exclusive else None)
        queue.policy, queue.effective = policy, effective
        if exclusive and client:
            self._owned[client].add(queue)
        return queue

    def _policy_for(self, name: str, arguments: Table) -> Policy | None:
        if name.startswith(DIRECT_REPLY_TO):
            return None
        return self._exchanges.policy_for(_type_in(arguments), name)

    async def apply_policy(self, name: str) -> None:
        queue = self.table[name]
        with logging_failure("apply a policy to", name):
            queue.arguments = queue_options.declared_for(queue.stored)  # a program may set them
            policy = self._policy_for(name, queue.arguments)
            effective = policies.in_effect(queue.arguments, policy)
            if await queue_options.bring_into_effect(queue.stored, queue.arguments, effective):
                self._changes.note(durable=queue.stored.options.durable)
            expired_after = queue.effective.get("x-expires")
            queue.policy, queue.effective = policy, effective
            if effective.get("x-expires") != expired_after:
                self._end_lease(queue)
                self.renew_lease(queue)

    async def delete(self, queue: Queue, afterwards: ExitStack, *, if_empty: bool = False) -> int:
        """Its consumers get nothing more, and are cancelled when `afterwards` closes."""
        name, durable = queue.stored.name, queue.stored.options.durable
        with self._own_change(name):
            count = await self._store.delete_queue(name, if_empty=if_empty)
        self._changes.note(durable=durable)
        self._remove(queue)
        await self._dismiss(queue, afterwards)
        return count

    def _remove(self, queue: Queue) -> None:
        del self.table[queue.stored.name]
        self._end_lease(queue)
        if queue.owner and queue.owner in self._owned:
            self._owned[queue.owner].discard(queue)

    async def _dismiss(self, queue: Queue, afterwards: ExitStack) -> None:
        if dispatcher := queue.dispatcher:
            await self._stop_dispatch(queue, dispatcher)
            while dispatcher.subscribers:
                afterwards.callback(dispatcher.subscribers.popitem()[0].notice_deletion)
        await self._exchanges.forget(Destination("queue", queue.stored.name))

    async def _dismiss_later(self, queue: Queue) -> None:
        with logging_failure("delete", queue.stored.name), ExitStack() as afterwards:
            async with self._changes.making():
                await self._dismiss(queue, afterwards)

    async def _discard(self, queue: Queue, *, unless_used: bool) -> None:
        """Deletes a queue that no client has asked to delete, so there is nobody to refuse."""
        with logging_failure("delete", queue.stored.name), ExitStack() as afterwards:
            async with self._changes.making():
                is_used = queue.dispatcher or queue.lease
                if self._follow(queue.stored.name) is queue and not (unless_used and is_used):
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
        serves_one = "x-single-active-consumer" in queue.arguments
        if sole and serves_one:
            raise ChannelFault(
                Reply.ACCESS_REFUSED,
                f"queue {queue.stored.name!r} has x-single-active-consumer, "
                "so no consumer can be exclusive",
            )
        if not queue.dispatcher:
            demand = await queue.stored.demand()
            queue.dispatcher = Dispatcher(
                queue.stored,
                demand,
                self._fetcher,
                self._tasks,
                serves_one=serves_one,
                on_deleted=lambda: self._follow(queue.stored.name),
            )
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
        expires = queue.effective.get("x-expires")
        if expires and not queue.dispatcher and not self._is_stopping:
            self._end_lease(queue)
            loop = asyncio.get_running_loop()
            queue.lease = loop.call_later(expires / 1000, self._expire, queue)

    def _end_lease(self, queue: Queue) -> None:
        if queue.lease:
            queue.lease.cancel()
            queue.lease = None

    def _expire(self, queue: Queue) -> None:
        queue.lease = None
        self._tasks.start(self._discard(queue, unless_used=True))

    def forget_all(self) -> None:
        """Their virtual host has been deleted."""
        self.prepare_to_stop()
        self.table.clear()

    def prepare_to_stop(self) -> None:
        self._is_stopping = True
        for queue in self.table.values():
            self._end_lease(queue)
