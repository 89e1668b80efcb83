"""What holds a publisher back: the disk's pace, a full disk, and the alarms."""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from spillq import Alarm, DiskFullError, aio
from spillq.amqp._broker.tasks import Tasks
from spillq.amqp._wire.faults import ChannelFault
from spillq.amqp._wire.link import INBOX_LIMIT, Link, log
from spillq.amqp._wire.methods import Method

# How far a connection may run ahead of the disk.
CREDIT_MESSAGES = 10_000
CREDIT_BYTES = 16 << 20
PATIENCE = 1.0  # seconds without credit before the client is told that it is blocked
PROBE_INTERVAL = 5.0  # seconds between looks at whether a blocked client is still there
MAX_STALL = 0.5  # seconds without reading from a client that cannot bear a whole one
FULL_DISK_LOG_INTERVAL = 60.0
FIRST_RETRY_DELAY, MAX_RETRY_DELAY = 0.02, 1.0

# A client that closes its socket with a frame unread, such as connection.blocked, resets the
# connection, and its system drops what it has yet to send. So a blocked one is read ahead.
READ_AHEAD = 8 << 20
MAX_READ_AHEAD = 32 << 20  # of all connections
MAX_IN_FLIGHT = 128 << 20  # likewise, with what halted clients had under way

Result = TypeVar("Result")

_REASONS = {
    "memory": "low on memory",
    "disk_free": "low on disk",
    "store_size": "the store is at its size limit",
    "majority": "too few nodes of the cluster can be reached",
}


class Commits:
    """One task waits for the disk on behalf of all, so that one sync serves every channel."""

    def __init__(self, store: aio.Store, tasks: Tasks) -> None:
        self.confirmed = 0
        self._store = store
        self._newest = 0
        self._listeners: set[Callable[[], bool]] = set()
        self._is_followed = asyncio.Event()
        tasks.start(self._run())

    @property
    def has_one_listener(self) -> bool:
        return len(self._listeners) == 1

    def follow(self, message_id: int, listener: Callable[[], bool]) -> None:
        """The listener is called after each commit, for as long as it returns True."""
        self.include(message_id)
        self._listeners.add(listener)
        self._is_followed.set()

    def include(self, message_id: int) -> None:
        """For a listener that follows already."""
        if message_id > self._newest:
            self._newest = message_id

    async def catch_up(self) -> None:
        """Until the disk has all that anybody follows now."""
        awaited, reached = self._newest, asyncio.Event()

        def note_commit() -> bool:
            if self.confirmed >= awaited:
                reached.set()
            return not reached.is_set()

        self.follow(awaited, note_commit)
        await reached.wait()

    async def _run(self) -> None:
        while True:
            if not self._listeners:
                self._is_followed.clear()
                await self._is_followed.wait()
            awaited = self._newest
            await self._store.wait_confirmed(awaited)
            if self._newest > awaited:  # the commit may have taken some of those too
                awaited = max(awaited, await self._store.confirmed())
            self.confirmed = max(self.confirmed, awaited)
            self._listeners = {listener for listener in self._listeners if listener()}


class Backpressure:
    """The alarms that are raised, and the connections that wait to publish."""

    def __init__(self) -> None:
        self.alarms: dict[str, str] = {}  # the reason, by kind
        self.blocked: set[Link] = set()
        self._quiet_until = -math.inf

    def note_full_disk(self, error: DiskFullError) -> None:
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + FULL_DISK_LOG_INTERVAL
            log.error("publishers wait for room: %r", error)

    def note_alarm(self, alarm: Alarm) -> None:
        self.set_alarm(alarm.kind, raised=alarm.raised)

    def set_alarm(self, kind: str, *, raised: bool) -> None:
        if raised:
            self.alarms[kind] = _REASONS[kind]
            log.warning("%s: publishers are blocked", _REASONS[kind])
        elif self.alarms.pop(kind, None):
            log.warning("the %s alarm has cleared", kind)
        for link in self.blocked:
            link.wake()


class Credit:
    """A connection's. It may publish one half while the other half goes to disk."""

    def __init__(
        self,
        link: Link,
        commits: Commits,
        backpressure: Backpressure,
        *,
        tells_client: bool,
        halt: Callable[[], bool] | None,
    ) -> None:
        self.owed = 0  # the id that must be on disk before the next publish
        self.is_halting = False  # so that what its sockets hold is the last that it sends
        self.uncommitted = 0  # bytes that its transactions hold
        self._link = link
        self._commits = commits
        self._backpressure = backpressure
        self._tells_client = tells_client
        self._halt = halt  # makes a client that cannot stall wait otherwise, or returns False
        self._stall: asyncio.TimerHandle | None = None
        self._is_blocked = False
        self._messages = self._bytes = self._mark = 0

    @property
    def room(self) -> int:
        """How many messages may be published before `owed` has to be looked at again."""
        return CREDIT_MESSAGES // 2 - self._messages

    def count_publishes(self, message_id: int, count: int, size: int) -> None:
        """The id is that of the last."""
        self._messages += count
        self._bytes += size
        if self._messages >= CREDIT_MESSAGES // 2 or self._bytes >= CREDIT_BYTES // 2:
            self._messages = self._bytes = 0
            self.owed, self._mark = self._mark, message_id
            self._commits.follow(message_id, self._note_commit)

    def _note_commit(self) -> bool:
        self._link.wake()
        return self._commits.confirmed < self._mark

    async def wait(self) -> None:
        """Until the connection may publish."""
        link = self._link
        with self._waiting():
            # What a client sent before it left is a bounded amount, and needs no credit.
            while self._backpressure.alarms or (
                self._commits.confirmed < self.owed and not link.is_lost
            ):
                if self._backpressure.alarms:
                    self._block(" and ".join(self._backpressure.alarms.values()))
                await link.wait()
        self.owed = 0

    async def retry(self, write: Callable[[], Awaitable[Result]]) -> Result:
        """Blocks the connection until the disk takes what it has refused."""
        delay = FIRST_RETRY_DELAY
        with self._waiting():
            self._block(_REASONS["disk_free"])
            while True:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(delay):
                        while True:
                            await self._link.wait()
                try:
                    return await write()
                except DiskFullError as error:
                    self._backpressure.note_full_disk(error)
                delay = min(2 * delay, MAX_RETRY_DELAY)

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[None]:
        self._timer = asyncio.get_running_loop().call_later(PATIENCE, self._note_long_wait)
        self._backpressure.blocked.add(self._link)
        try:
            yield
        except ChannelFault:
            self._unblock()
            raise
        finally:
            self._timer.cancel()
            if self._stall:
                self._stall.cancel()
                self._stall = None
            self._backpressure.blocked.discard(self._link)
            self._link.read_ahead(None)
        self._unblock()

    def _may_read_ahead(self) -> bool:
        link = self._link
        total = sum(each.reader.buffered for each in self._backpressure.blocked)
        if self.is_halting:
            return total < MAX_IN_FLIGHT
        has_room = link.reader.buffered < READ_AHEAD and total < MAX_READ_AHEAD
        if has_room and "memory" not in self._backpressure.alarms:
            return True
        if self._halt and not self._stall:
            self._stall = asyncio.get_running_loop().call_later(MAX_STALL, self._end_stall)
        return False

    def _end_stall(self) -> None:
        self._stall = None
        if self._halt and self._link.reader.buffered > INBOX_LIMIT and self._halt():
            self.is_halting = True
            self._link.read_ahead(self._may_read_ahead)

    def _note_long_wait(self) -> None:
        self._block("the disk is behind")  # an alarm has given its own reason by now
        self._link.probe()
        self._timer = asyncio.get_running_loop().call_later(PROBE_INTERVAL, self._note_long_wait)

    def _block(self, reason: str) -> None:
        if not self._is_blocked:
            self._is_blocked = True
            self._link.read_ahead(self._may_read_ahead)
            if self._tells_client:
                self._link.send(0, Method.CONNECTION_BLOCKED, reason)

    def _unblock(self) -> None:
        if self._is_blocked and self._tells_client:
            self._link.send(0, Method.CONNECTION_UNBLOCKED)
        self._is_blocked = False
