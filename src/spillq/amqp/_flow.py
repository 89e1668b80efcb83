"""What holds a publisher back: the disk's pace, and the store's alarms."""

import asyncio
import math
import time
from collections.abc import Callable

from spillq import Alarm, DiskFullError, aio
from spillq.amqp._link import Link, log
from spillq.amqp._methods import Method
from spillq.amqp._tasks import Tasks

# How far a connection may run ahead of the disk.
CREDIT_MESSAGES = 10_000
CREDIT_BYTES = 16 << 20
PATIENCE = 1.0  # seconds without credit before the client is told that it is blocked
PROBE_INTERVAL = 5.0  # seconds between looks at whether a blocked client is still there
FULL_DISK_LOG_INTERVAL = 60.0

_REASONS = {
    "memory": "low on memory",
    "disk_free": "low on disk",
    "store_size": "the store is at its size limit",
}


class Commits:
    """One task waits for the disk on behalf of all, so that one sync serves every channel."""

    def __init__(self, store: aio.Store, tasks: Tasks) -> None:
        self.confirmed = 0
        self._store = store
        self._tasks = tasks
        self._newest = 0
        self._listeners: set[Callable[[], bool]] = set()
        self._is_running = False

    def follow(self, message_id: int, listener: Callable[[], bool]) -> None:
        """The listener is called after each commit, for as long as it returns True."""
        self._newest = max(self._newest, message_id)
        self._listeners.add(listener)
        if not self._is_running:
            self._is_running = True
            self._tasks.start(self._run())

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
        while self._listeners:
            awaited = self._newest
            await self._store.wait_confirmed(awaited)
            self.confirmed = max(awaited, await self._store.confirmed())
            self._listeners = {listener for listener in self._listeners if listener()}
        self._is_running = False


class Alarms:
    def __init__(self) -> None:
        self.raised: dict[str, str] = {}  # the reason, by kind
        self.blocked: set[Link] = set()
        self._quiet_until = -math.inf

    def note_full_disk(self, error: DiskFullError) -> None:
        """A nack gives no reason, so the log must."""
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + FULL_DISK_LOG_INTERVAL
            log.error("publishes are refused: %r", error)

    def note(self, alarm: Alarm) -> None:
        if alarm.raised:
            self.raised[alarm.kind] = _REASONS[alarm.kind]
            log.warning("%s: publishers are blocked", _REASONS[alarm.kind])
        elif self.raised.pop(alarm.kind, None):
            log.warning("the %s alarm has cleared", alarm.kind)
        for link in self.blocked:
            link.wake()


class Credit:
    """A connection's. It spends one half while the other half goes to disk."""

    def __init__(self, link: Link, commits: Commits, alarms: Alarms, *, tells_client: bool) -> None:
        self.owed = 0  # the id that must be on disk before the next publish
        self.uncommitted = 0  # bytes that its transactions hold
        self._link = link
        self._commits = commits
        self._alarms = alarms
        self._tells_client = tells_client
        self._is_blocked = False
        self._messages = self._bytes = self._mark = 0

    def spend(self, message_id: int, size: int) -> None:
        self._messages += 1
        self._bytes += size
        if self._messages >= CREDIT_MESSAGES // 2 or self._bytes >= CREDIT_BYTES // 2:
            self._messages = self._bytes = 0
            self.owed, self._mark = self._mark, message_id
            self._commits.follow(message_id, self._note_commit)

    def _note_commit(self) -> bool:
        self._link.wake()
        return self._commits.confirmed < self._mark

    async def wait(self) -> None:
        """Until the connection may publish. Its socket is not read meanwhile."""
        link = self._link
        self._timer = asyncio.get_running_loop().call_later(PATIENCE, self._note_long_wait)
        self._alarms.blocked.add(link)
        try:
            # What a client sent before it left is a bounded amount, and needs no credit.
            while self._alarms.raised or (self._commits.confirmed < self.owed and not link.is_lost):
                if self._alarms.raised:
                    self._block(" and ".join(self._alarms.raised.values()))
                await link.wait()
        finally:
            self._timer.cancel()
            self._alarms.blocked.discard(link)
        self.owed = 0
        if self._is_blocked:
            self._is_blocked = False
            link.send(0, Method.CONNECTION_UNBLOCKED)

    def _note_long_wait(self) -> None:
        self._block("the disk is behind")  # an alarm has given its own reason by now
        self._link.probe()
        self._timer = asyncio.get_running_loop().call_later(PROBE_INTERVAL, self._note_long_wait)

    def _block(self, reason: str) -> None:
        if self._tells_client and not self._is_blocked:
            self._is_blocked = True
            self._link.send(0, Method.CONNECTION_BLOCKED, reason)
