"""Puts changes of the topology in one order, and on disk before they are answered."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from spillq import aio
from spillq.amqp._wire.faults import refusals_as_faults


class Changes:
    def __init__(self, store: aio.Store) -> None:
        self.lock = asyncio.Lock()
        self._store = store
        self._made = self._synced = 0

    def note(self, *, durable: bool) -> None:
        self._made += durable

    @contextlib.asynccontextmanager
    async def making(self) -> AsyncIterator[None]:
        """It ends with any sync that is owed, since a redeclaration vouches for the first one."""
        async with self.lock:
            with refusals_as_faults():
                yield
        await self.sync()

    async def sync(self) -> None:
        if (made := self._made) > self._synced:
            await self._store.sync()
            self._synced = max(self._synced, made)
