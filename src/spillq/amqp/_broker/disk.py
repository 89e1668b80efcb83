"""The free space of the store's disk: when it blocks publishers, and what can never fit."""

import asyncio
import contextlib
import shutil
import time
from collections.abc import Awaitable, Callable, Collection
from pathlib import Path

from spillq import Alarm, DiskFullError, aio
from spillq.amqp._broker.error_policy import FATAL, LOCAL
from spillq.amqp._broker.flow import Backpressure, Result
from spillq.amqp._broker.settings import MAX_ALARM
from spillq.amqp._codec import Message
from spillq.amqp._wire.faults import precondition_failed
from spillq.amqp._wire.link import log

MAX_RESERVE = 256 << 20
MIN_BACKLOG = 8 << 20  # the store takes its space in steps of this, so draining less frees none
RETRY_INTERVAL = 30  # seconds
CHECK_INTERVAL = 0.2  # seconds
CHECK_BYTES = 1 << 20  # published, since a fast publisher fills a small disk within the interval
MESSAGE_OVERHEAD = 128  # about what the log and the index take for a message, beside its payload
STORE_OVERHEAD = 32 << 20  # more than an empty store takes


def stored_size(message: Message) -> int:
    return message.size + len(message.properties) + MESSAGE_OVERHEAD


async def _backlog_of(store: aio.Store) -> int:
    stats = await store.stats()
    return stats.live_bytes + MESSAGE_OVERHEAD * (stats.ready + stats.unacked)


class Disk:
    """The default alarm keeps free a third of what the messages take, up to `MAX_RESERVE`.

    A fixed limit would never clear on a disk that has less than that to give. This one falls to
    nothing as the queues drain, whatever the store and other programs keep.
    """

    def __init__(
        self, store: aio.Store, path: Path, backpressure: Backpressure, *, has_default_alarm: bool
    ) -> None:
        self.unchecked = 0  # bytes published
        self._store = store
        self._path = path
        self._backpressure = backpressure
        self._has_default_alarm = has_default_alarm
        self._is_low = False
        self._backlog = 0  # bytes, as of the last time that the disk was nearly full
        self._shown: Alarm | None = None

    async def check(self) -> None:
        self.unchecked = 0
        if not self._has_default_alarm:
            return
        try:
            free = shutil.disk_usage(self._path).free
        except OSError:
            return  # the store meets and reports whatever is wrong with its directory
        if self._is_low:
            free -= free // 10  # so that the alarm does not flap
        is_low = free < MAX_RESERVE
        if is_low:
            self._backlog = await _backlog_of(self._store)
            is_low = self._backlog > MIN_BACKLOG and free < self._backlog // 3
        if is_low != self._is_low:
            self._is_low = is_low
            self._backpressure.set_alarm("disk_free", raised=is_low)

    async def watch(self) -> None:
        compacted_at = 0
        while self._has_default_alarm:
            try:
                await self.check()
                await self._show_alarm(self._is_low)
                # While consumers keep it busy, the store is in no hurry to give space back.
                if self._is_low and abs(self._backlog - compacted_at) >= CHECK_BYTES:
                    compacted_at = self._backlog
                    with contextlib.suppress(DiskFullError):
                        await self._store.compact()
            except FATAL:
                raise
            except LOCAL as error:
                log.error("cannot reclaim disk space: %r", error)
            await asyncio.sleep(CHECK_INTERVAL)

    async def _show_alarm(self, raised: bool) -> None:
        """The store's figures and metrics list only alarms of its own."""
        if raised and not self._shown:
            self._shown = await self._store.add_alarm("disk_free", MAX_ALARM)
        elif self._shown and not raised:
            await self._store.remove_alarm(self._shown)
            self._shown = None

    def retrying(
        self, write: Callable[[], Awaitable[Result]], messages: Collection[Message]
    ) -> Callable[[], Awaitable[Result]]:
        """For a write that the disk has refused. Raises if even the empty disk would refuse it.

        An attempt can take up all the free space for a moment. So while nothing changes, the last
        error is mostly raised again without one.
        """
        size = sum(map(stored_size, messages))
        usage = shutil.disk_usage(self._path)
        capacity = usage.used + usage.free
        if size > max(capacity - STORE_OVERHEAD, capacity // 4):
            raise precondition_failed(
                f"{size} bytes of messages are too many for a disk of {capacity} bytes"
            )
        refusals: dict[object, DiskFullError] = {}  # the last, by the state that it was met in

        async def attempt() -> Result:
            backlog = await _backlog_of(self._store)
            state = (
                shutil.disk_usage(self._path).free,
                backlog,
                time.monotonic() // RETRY_INTERVAL,
            )
            if state in refusals:
                raise refusals[state].with_traceback(None)
            refusals.clear()
            try:
                return await write()
            except DiskFullError as error:
                refusals[state] = error
                raise

        return attempt
