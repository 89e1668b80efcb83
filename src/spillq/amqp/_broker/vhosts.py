"""A virtual host is a namespace of the store, and "/" is the default one."""

import asyncio
import time

from spillq import aio
from spillq.amqp._broker.changes import Changes
from spillq.amqp._broker.exchanges import Exchanges
from spillq.amqp._broker.queues import Queues

DEFAULT_VHOST = "/"
TURN = 0.001  # seconds of applying policies, between two turns of the loop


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
        """After the policies have changed, and at each start, in case a crash has cut it short.

        A pattern can take milliseconds for a name, so it keeps neither the lock nor the loop.
        """
        turn_ends = time.monotonic() + TURN
        for part in (self.exchanges, self.queues):
            for name in list(part.table):
                async with self.changes.lock:
                    if name in part.table:
                        await part.apply_policy(name)
                if time.monotonic() >= turn_ends:
                    await asyncio.sleep(0)
                    turn_ends = time.monotonic() + TURN
        await self.changes.sync()

    def forget_all(self) -> None:
        """It has been deleted."""
        self.exchanges.table.clear()
        self.queues.forget_all()
