"""Where a store's calls run, and how its events reach the loop."""

import asyncio
import contextlib
import functools
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from spillq import _core
from spillq._bell import Bell
from spillq._deadline import Deadline
from spillq._errors import SpillqError, WouldBlockError

Result = TypeVar("Result")

THREADS = 4


class Runner:
    def __init__(self, engine: _core.Engine) -> None:
        self.engine = engine
        self.loop = asyncio.get_running_loop()
        self.hurry = _core.Hurry()
        self.hurry.owes = engine.sync_always
        self.bell = Bell()
        self._threads = ThreadPoolExecutor(THREADS, "spillq-aio")
        self._waiting: dict[_core.Watch, asyncio.Future[None]] = {}
        self._listening = False

    # ---- Calls ----

    def _submit(self, call: Callable[[], Result]) -> Future[Result]:
        try:
            return self._threads.submit(call)
        except RuntimeError:  # the store is closed, so that no call can wait
            done: Future[Result] = Future()
            done.set_result(call())
            return done

    async def in_thread(
        self, call: Callable[[], Result], undo: Callable[[Result], object] | None = None
    ) -> Result:
        """A call that has begun runs on. If the task is cancelled, `undo` gets its result."""
        future = self._submit(call)
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            if undo:
                future.add_done_callback(functools.partial(self._undo, undo))
            raise

    def _undo(self, undo: Callable[[Result], object], future: Future[Result]) -> None:
        if not future.cancelled() and not future.exception():
            self.later(functools.partial(undo, future.result()))

    def later(self, call: Callable[[], object]) -> None:
        """In a thread, with nobody to hear how it went."""
        with contextlib.suppress(SpillqError):
            self._submit(call)

    async def call(self, call: Callable[[_core.Hurry | None], Result]) -> Result:
        try:
            return call(self.hurry)
        except WouldBlockError:
            pass
        return await self.in_thread(functools.partial(call, None))

    async def change(self, call: Callable[[_core.Hurry | None], Result]) -> Result:
        result = await self.call(call)
        if self.hurry.owes:
            await self.catch_up()
        return result

    async def catch_up(self) -> None:
        """Call when `hurry.owes` is set, after a call on the loop."""
        hurry, engine = self.hurry, self.engine
        doomed, trim = hurry.doomed, hurry.trim
        hurry.owes, hurry.doomed, hurry.trim = engine.sync_always, 0, False
        if doomed or trim:
            await asyncio.shield(
                asyncio.wrap_future(self._submit(functools.partial(self._finish, doomed, trim)))
            )
        if engine.sync_always:
            await self.sync()

    def _finish(self, doomed: int, trim: bool) -> None:
        """The call has had its effect, so no error here is its caller's."""
        assert self.engine.shared
        self.engine.shared.dead_letters.route(self.engine, doomed)
        if trim:
            with contextlib.suppress(SpillqError):
                self.engine.sweep(None)

    # ---- Events ----

    async def sync(self) -> None:
        await self.wait_for(_core.Watch(self.bell, "synced"), Deadline(None))
        await self.call(self.engine.check)  # since a failure rings it too

    async def wait_for(self, watch: _core.Watch, deadline: Deadline) -> None:
        """Returns when it rings, which a close also makes it do, or at the deadline."""
        rung = self._waiting[watch] = self.loop.create_future()
        if not self._listening:
            self.loop.add_reader(self.bell.read_end, self._answer)
            self._listening = True
        try:
            await self.start(watch)
            await wait_until(rung, deadline)
        finally:
            del self._waiting[watch]
            self.stop(watch)
            if not self._waiting:
                self.loop.call_soon(self._rest)

    async def start(self, watch: _core.Watch) -> None:
        try:
            return watch.start(self.engine, self.hurry)
        except WouldBlockError:
            pass
        return await self.in_thread(
            functools.partial(watch.start, self.engine), lambda _: watch.stop(self.engine)
        )

    def stop(self, watch: _core.Watch) -> None:
        try:
            watch.stop(self.engine, self.hurry)
        except WouldBlockError:
            self.later(functools.partial(watch.stop, self.engine))

    def _answer(self) -> None:
        self.bell.silence()
        for watch in self.bell.rung_among(self._waiting):
            resolve(self._waiting[watch])

    def _rest(self) -> None:
        """The loop holds the store only while something waits."""
        if self._listening and not self._waiting:
            self.loop.remove_reader(self.bell.read_end)
            self._listening = False

    def shut(self) -> None:
        self._threads.shutdown(wait=False)


def resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


async def wait_until(future: asyncio.Future[None], deadline: Deadline) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(deadline.left()):
            await future


class Waker:
    """An event that any thread may set."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._event = loop, asyncio.Event()

    def wake(self) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._event.set)

    async def wait(self, deadline: Deadline) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(deadline.left()):
                await self._event.wait()
        self._event.clear()


async def acquire(lock: asyncio.Lock, deadline: Deadline) -> bool:
    if (left := deadline.left()) is None:
        return await lock.acquire()
    try:
        async with asyncio.timeout(left):
            return await lock.acquire()
    except TimeoutError:
        return False
