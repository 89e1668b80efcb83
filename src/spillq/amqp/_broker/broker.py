"""What all connections share."""

from pathlib import Path

from spillq import aio
from spillq.amqp._broker.accounts import Accounts
from spillq.amqp._broker.changes import Changes
from spillq.amqp._broker.disk import Disk
from spillq.amqp._broker.dispatch import Fetcher
from spillq.amqp._broker.error_policy import logging_failure
from spillq.amqp._broker.exchanges import Exchanges
from spillq.amqp._broker.flow import Backpressure, Commits
from spillq.amqp._broker.queues import Queues
from spillq.amqp._broker.records import Record, Records
from spillq.amqp._broker.settings import Settings
from spillq.amqp._broker.tasks import Tasks
from spillq.amqp._broker.vhosts import DEFAULT_VHOST, VirtualHost
from spillq.amqp._wire.faults import ChannelFault, Reply
from spillq.amqp._wire.link import log
from spillq.amqp._wire.outbox import SendBudget


class Broker:
    def __init__(self, store: aio.Store, path: Path, settings: Settings, tasks: Tasks) -> None:
        self.store = store
        self.path = path
        self.settings = settings
        self.commits = Commits(store, tasks)
        self.backpressure = Backpressure()
        self.disk = Disk(
            store, path, self.backpressure, has_default_alarm="disk_free" not in settings.alarms
        )
        self.send_budget = SendBudget()
        self.fetcher = Fetcher(self.send_budget)
        self.changes = Changes(store)
        self.records = Records(store)
        self.accounts = Accounts(self.records)
        self.vhosts: dict[str, VirtualHost] = {}
        self.connection_count = self.opened_connections = 0
        self.ended = 0  # connections whose last messages wait for room
        self.leftover_bytes = 0  # which those hold
        self.is_stopping = False
        self._tasks = tasks

    async def load(self) -> None:
        await self.records.load()
        async with self.changes.lock:
            default = await self._serve(self.store)
        await default.apply_policies()
        if DEFAULT_VHOST in self.store.namespaces:
            log.warning("the namespace '/' is not served: the default one has that name")
        await self.serve_namespaces()

    async def serve_namespaces(self) -> None:
        """Those that are no virtual hosts yet."""
        async with self.changes.lock:
            added = [
                await self._serve(namespace)
                for name, namespace in list(self.store.namespaces.items())
                if name not in self.vhosts
            ]
        for vhost in added:
            await vhost.apply_policies()

    async def _serve(self, namespace: aio.Namespace) -> VirtualHost:
        name = namespace.name or DEFAULT_VHOST
        exchanges = Exchanges(namespace, name, self.changes, self.records)
        queues = Queues(exchanges, self.fetcher, self._tasks, self.settings.expiry)
        vhost = VirtualHost(namespace, self.changes, exchanges, queues)
        await exchanges.load()
        self.vhosts[name] = vhost
        return vhost

    def find_vhost(self, name: str) -> VirtualHost:
        if vhost := self.vhosts.get(name):
            return vhost
        raise ChannelFault(Reply.NOT_FOUND, f"no vhost {name!r}")

    async def apply_policies(self) -> None:
        for vhost in list(self.vhosts.values()):
            await vhost.apply_policies()

    def follow_others(self) -> None:
        """Before a listing: takes in what other processes have declared and deleted."""
        for vhost in self.vhosts.values():
            vhost.queues.follow_all()
            vhost.exchanges.follow_all()

    def prepare_to_stop(self) -> None:
        self.is_stopping = True
        for vhost in self.vhosts.values():
            vhost.queues.prepare_to_stop()

    # ---- Inside `Changes.making` ----

    async def add_vhost(self, name: str) -> VirtualHost:
        """The caller applies its policies, since a program may have made the namespace."""
        if vhost := self.vhosts.get(name):
            return vhost
        self.changes.note(durable=True)
        if is_new := name not in self.store.namespaces:
            await self._delete_records_of(name)  # a program may have deleted one of that name
        try:
            return await self._serve(await self.store.namespace(name))
        except Exception:
            if is_new:  # or the next start would serve it
                with logging_failure("delete", name, "vhost"):
                    await self.store.delete_namespace(name)
            raise

    async def delete_vhost(self, name: str) -> None:
        """Its records go first, so that a later one of that name cannot inherit them."""
        await self._delete_records_of(name)
        await self.store.delete_namespace(name)
        self.changes.note(durable=True)
        self.vhosts.pop(name).forget_all()

    async def _delete_records_of(self, vhost: str) -> None:
        records: list[Record] = [*self.records.policies(vhost).values()]
        records += (each for each in self.records.permissions.values() if each.vhost == vhost)
        await self.records.change(delete=records)
