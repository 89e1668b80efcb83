"""A bound on work that mostly ends without waiting."""

import asyncio
from collections import OrderedDict
from itertools import islice

WOKEN = 64  # at a time


class Slots:
    """As a semaphore, but a free slot is for whichever task runs next.

    `asyncio.Semaphore` keeps it for a waiter, which runs only in the next turn of the loop. So once
    it has a line, it lets only `count` tasks through in each turn, however brief they are.
    """

    def __init__(self, count: int) -> None:
        self._free = count
        self._line: OrderedDict[asyncio.Event, None] = OrderedDict()

    async def __aenter__(self) -> None:
        if not self._free:
            await self._wait()
        self._free -= 1

    async def __aexit__(self, *exception: object) -> None:
        self._free += 1
        self._wake()

    async def _wait(self) -> None:
        called = asyncio.Event()
        self._line[called] = None
        try:
            while not self._free:
                called.clear()
                await called.wait()
        finally:
            del self._line[called]
            if self._free:  # this task may have been cancelled
                self._wake()

    def _wake(self) -> None:
        for called in islice(self._line, WOKEN):
            called.set()
