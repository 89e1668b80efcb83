"""Waits on the loop that end at a deadline."""

import asyncio
import contextlib

from spillq._flow._deadline import Deadline


def resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


async def wait_until(future: asyncio.Future[None], deadline: Deadline) -> None:
    if (left := deadline.left()) is None:
        return await future
    timer = future.get_loop().call_later(left, resolve, future)
    try:
        return await future
    finally:
        timer.cancel()


class Waker:
    """An event that any thread may set."""

    def __init__(self, first: asyncio.Future[None]) -> None:
        self._loop, self._woken = first.get_loop(), first

    def wake(self) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(lambda: resolve(self._woken))

    async def wait(self, deadline: Deadline) -> None:
        """Look at what it is about after each wait, since a second waking may be folded in."""
        await wait_until(self._woken, deadline)
        self._woken = self._loop.create_future()


async def acquire(lock: asyncio.Lock, deadline: Deadline) -> bool:
    if (left := deadline.left()) is None:
        return await lock.acquire()
    try:
        async with asyncio.timeout(left):
            return await lock.acquire()
    except TimeoutError:
        return False
