"""A virtual host is a namespace of the store, and "/" is the default one."""

from spillq import aio
from spillq.amqp._broker.changes import Changes
from spillq.amqp._broker.exchanges import Exchanges
from spillq.amqp._broker.queues import Queues

DEFAULT_VHOST = "/"


class VirtualHost:
    def __init__(
        self, store: aio.Namespace, changes: Changes, exchanges: Exchanges, queues: Queues
    ) -> None:
        self.name = store.name or DEFAULT_VHOST
        self.store = store
        self.changes = changes
        self.exchanges = exchanges
        self.queues = queues

    async def apply_policies(self) -> None:
        """Inside `Changes.making`. Each start does it too, in case a crash has cut it short."""
        await self.exchanges.apply_policies()
        await self.queues.apply_policies()
