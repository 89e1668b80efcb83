"""Where a store's calls run, and how its events reach the loop."""

import asyncio
import contextlib
import functools
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from datetime import timedelta
from typing import TypeVar

from spillq import _core
from spillq._data._errors import QueueFullError, SpillqError, StoreClosedError, WouldBlockError
from spillq._flow._deadline import Deadline
from spillq._flow._forks import renew_in_children
from spillq._flow._wake_up import WakeUpPipe
from spillq.aio._waiting import resolve, wait_until

Result = TypeVar("Result")
Target = TypeVar("Target")
Chores = set[Future[object]]

THREADS = 4
REST_DELAY = 0.01  # seconds, since the next wait mostly comes at once and listening anew is dear


class Runner:
    _loop: asyncio.AbstractEventLoop | None

    def __init__(self, engine: _core.Engine) -> None:
        self.engine = engine
        self.non_blocking = _core.NonBlocking()
        self.non_blocking.owes = engine.sync_always
        self._begin(asyncio.get_running_loop())
        renew_in_children(engine, self)

    def _after_fork(self) -> None:
        self._begin(None)

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        """In a forked child, the first that asks."""
        self._loop = self._loop or asyncio.get_running_loop()
        return self._loop

    def _begin(self, loop: asyncio.AbstractEventLoop | None) -> None:
        self._loop = loop
        self.pipe = WakeUpPipe()
        self._threads = ThreadPoolExecutor(THREADS, "spillq-aio")
        # For publishers, who may be hundreds: if they filled the threads' line while the disk is
        # behind, the fetches and acks that would relieve it would starve.
        self.publishing = asyncio.Semaphore(THREADS // 2)
        self._chores: Chores = set()  # which a close waits for
        self._waiting: dict[_core.Watch, asyncio.Future[None]] = {}
        self._listening = self._rest_is_due = False

    # ---- Calls ----

    def _submit(self, call: Callable[[], Result]) -> Future[Result]:
        self.engine.check_owner()  # since a forked child has none of the threads
        future: Future[Result] = Future()
        run = functools.partial(_run_once, future, [call])
        try:
            self._threads.submit(run)
        except RuntimeError:  # the store is closed, or no thread can start and it may be queued
            run()
        return future

    async def in_thread(
        self,
        call: Callable[[], Result],
        undo: Callable[[Result], object] | None = None,
        undoing: Chores | None = None,
    ) -> Result:
        """A call that has begun runs on. If the task is cancelled, `undo` gets its result."""
        self.put_off_debts()  # of an attempt that gave up partway
        future = self._submit(call)
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            if undo and not future.cancel():
                self.later(lambda: future.exception() or undo(future.result()), undoing)
            raise

    def later(self, call: Callable[[], object], also_in: Chores | None = None) -> None:
        """In a thread, before any close, with nobody to hear how it went."""
        if self.engine.is_inherited:
            return
        chore = self._submit(call)
        for chores in (self._chores,) if also_in is None else (self._chores, also_in):
            chores.add(chore)
            chore.add_done_callback(chores.discard)

    def check(self) -> None:
        """Raises if the store takes no calls, unless it is too busy to say."""
        with contextlib.suppress(WouldBlockError):
            self.engine.check(self.non_blocking)

    async def call(self, call: Callable[[_core.NonBlocking | None], Result]) -> Result:
        try:
            return call(self.non_blocking)
        except WouldBlockError:
            pass
        return await self.in_thread(functools.partial(call, None))

    async def change(
        self,
        call: Callable[[Target], Result],
        on_loop: Target,
        in_thread: Target,
        share: asyncio.Semaphore | None = None,
    ) -> Result:
        """Calls it with `on_loop` on the loop, or else with `in_thread` in a thread.

        Before it takes a thread it waits for its `share` of them, and tries the loop once more.
        """
        try:
            result = call(on_loop)
        except WouldBlockError:
            pass
        except QueueFullError:
            if self.non_blocking.owes:  # for the dead letter of a refusal
                await self.catch_up()
            raise
        else:
            if self.non_blocking.owes:
                await self.catch_up()
            return result
        if share is None:
            return await self.in_thread(functools.partial(call, in_thread))
        async with share:
            return await self.change(call, on_loop, in_thread)

    async def catch_up(self) -> None:
        """Call when `non_blocking.owes` is set, after a call on the loop."""
        if debts := self._take_debts():
            await asyncio.shield(asyncio.wrap_future(self._submit(debts)))
        if self.engine.sync_always:
            await self.sync()

    def put_off_debts(self) -> None:
        if debts := self._take_debts():
            self.later(debts)

    def _take_debts(self) -> Callable[[], None] | None:
        non_blocking = self.non_blocking
        unfinished = non_blocking.unfinished
        non_blocking.owes, non_blocking.unfinished = self.engine.sync_always, False
        return self._finish if unfinished else None

    def _finish(self) -> None:
        """The call has had its effect, so no error here is its caller's."""
        with contextlib.suppress(SpillqError):
            self.engine.catch_up()

    # ---- Events ----

    async def sync(self) -> None:
        """A close that comes meanwhile does as well, if it succeeds."""
        watch = _core.Watch(self.pipe, "synced")
        try:
            await self.wait_for(watch, Deadline(None))
            await self.call(self.engine.check)  # since a failure or a close notifies it too
        except StoreClosedError:
            await self.in_thread(self.engine.close)  # which waits for the one that has begun
            await self.wait_for(_core.Watch(self.pipe, "synced"), Deadline(None))

    async def confirmed(self) -> int:
        return await self.call(self.engine.confirmed)

    async def wait_confirmed(self, id: int, timeout: float | timedelta | None) -> bool:
        deadline = Deadline(timeout)
        watch = _core.Watch(self.pipe, "confirmed", None, id)
        await self.call(self.engine.check)
        if await self.confirmed() >= id:
            return True
        try:
            await self.wait_for(watch, deadline)
            if await self.confirmed() >= id:
                return True
            await self.call(self.engine.check)
        except StoreClosedError:
            await self.sync()
            if await self.confirmed() < id:
                raise
        return await self.confirmed() >= id

    def new_event(self) -> asyncio.Future[None]:
        self.engine.check_owner()  # since a forked child shares its parent's selector
        if (loop := asyncio.get_running_loop()) is not self.loop:
            raise RuntimeError(
                "The store belongs to another event loop. Use aio.Store(store.blocking) here."
            )
        return loop.create_future()

    async def wait_for(self, watch: _core.Watch, deadline: Deadline) -> None:
        """Returns when it is notified, as a close also does, or at the deadline."""
        notified = self._waiting[watch] = self.new_event()
        if not self._listening:
            self.loop.add_reader(self.pipe.read_end, self._answer)
            self._listening = True
        try:
            await self.start(watch)
            await wait_until(notified, deadline)
        finally:
            del self._waiting[watch]
            self.stop(watch)
            if not self._waiting and not self._rest_is_due and not self.loop.is_closed():
                self._rest_is_due = True
                self.loop.call_later(REST_DELAY, self._rest)

    async def start(self, watch: _core.Watch) -> None:
        try:
            return watch.start(self.engine, self.non_blocking)
        except WouldBlockError:
            pass
        return await self.in_thread(
            functools.partial(watch.start, self.engine), lambda _: watch.stop(self.engine)
        )

    def stop(self, watch: _core.Watch) -> None:
        try:
            watch.stop(self.engine, self.non_blocking)
        except WouldBlockError:
            self.later(functools.partial(watch.stop, self.engine))

    def _answer(self) -> None:
        self.pipe.clear()
        for watch in self.pipe.notified_among(self._waiting):
            resolve(self._waiting[watch])

    def _rest(self) -> None:
        """The loop holds the store only while something waits, and a moment longer."""
        self._rest_is_due = False
        if self._listening and not self._waiting:
            self.loop.remove_reader(self.pipe.read_end)
            self._listening = False

    def close(self, close_store: Callable[[], None]) -> None:
        """Blocks. What cancelled fetches took goes back first, or it would count as delivered."""
        if self.engine.is_inherited:
            return
        wait(self._chores.copy())
        try:
            close_store()
        finally:
            self._threads.shutdown(wait=False)


def _run_once(future: Future[Result], calls: list[Callable[[], Result]]) -> None:
    """Whoever takes the call runs it, and lets go of its arguments before anyone hears of it."""
    try:
        call = calls.pop()
    except IndexError:
        return
    if future.set_running_or_notify_cancel():
        try:
            result = call()
        except BaseException as error:
            future.set_exception(error)
            del future  # or the traceback would be in a cycle, and keep the store open
        else:
            del call
            future.set_result(result)
