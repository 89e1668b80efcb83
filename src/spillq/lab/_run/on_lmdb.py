"""The B-tree baseline: queues in LMDB, at spillq's durability. The benchmarks use it too.

Each call is one transaction, so it survives a kill. A thread syncs as often as spillq's does, or
with sync="always" each commit does. Which messages are unacked is kept only in memory. It pays only
for what its setup asks: with one plain queue, a key is a counter and a value is the body.
"""

import ctypes
import heapq
import mmap
import os
import struct
import threading
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import lmdb

from spillq.lab._contender import Contender, Setup
from spillq.lab._errors import RunError
from spillq.lab._run.model import Figures
from spillq.lab._run.probe import UPKEEP_INTERVAL, Probe, QueueState, Usage

MAP_SIZE = 1 << 38
# A tree to itself lets a queue append, but every transaction pays for every open tree.
MAX_TREES = 16
LANES = 256

_KEY = struct.Struct(">II")  # queue * LANES + the distance from the top priority, and the id
_LANE = slice(4)
# In µs, or 0 for none. It comes before a body that may expire, and before a key in their tree.
_DEADLINE = struct.Struct(">Q")


def open_lmdb(
    directory: Path, *, map_size: int, writemap: bool, trees: int = 0, sync: bool = False
) -> lmdb.Environment:
    """It takes no locks, so the caller lets one thread write at a time.

    A writable map spares each commit its writes, but after every sync it takes page faults that
    cost more than those did. `trees` counts the named ones.
    """
    return lmdb.open(
        str(directory),
        map_size=map_size,
        max_dbs=trees,
        sync=sync,
        metasync=sync,
        lock=False,
        meminit=False,
        writemap=writemap,
    )


class _Delivery(NamedTuple):
    key: bytes
    deadline: int
    body: bytes


@dataclass(slots=True)
class _Queue:
    tree: Any
    # By lane, a key from which on none has been delivered.
    unread: dict[bytes, bytes] = field(default_factory=dict)
    requeued: list[bytes] = field(default_factory=list)  # a heap of keys
    ready: int = 0
    ready_bytes: int = 0


class LmdbEngine(Contender):
    has_ttl = has_priorities = True

    def __init__(
        self, setup: Setup, writemap: bool | None = None, map_size: int = MAP_SIZE
    ) -> None:
        super().__init__(setup)
        self.syncs_each_commit = setup.sync == "always" and setup.persistent
        is_plain = setup.queues == 1 and not setup.expires
        self.env = open_lmdb(
            setup.directory,
            map_size=map_size,
            writemap=not setup.persistent if writemap is None else writemap,
            trees=0 if is_plain else MAX_TREES + 1,
            sync=self.syncs_each_commit,
        )
        trees = range(setup.queues if setup.queues <= MAX_TREES else 1)
        self._trees = [self.env.open_db(None if is_plain else b"%d" % n) for n in trees]
        self._deadlines = self.env.open_db(b"deadlines") if setup.expires else None
        self._appends = setup.queues <= MAX_TREES and not setup.max_priority
        self.queues = [_Queue(self._trees[n % len(self._trees)]) for n in range(setup.queues)]
        self._now = setup.clock.now if setup.clock else time.time
        self._unacked: set[bytes] = set()
        self.sync_error: lmdb.Error | None = None
        self._expired = self.commits = self._synced_commits = self.syncs = 0
        self._confirmed = self._last_id = self._recover()
        self._is_counted = self._last_id == 0
        in_background = setup.persistent and setup.sync == "background"
        self._syncs_in_upkeep = in_background and setup.clock is not None
        self.wants_upkeep = setup.expires or self._syncs_in_upkeep
        if in_background and setup.clock is None:
            threading.Thread(target=self._keep_syncing, daemon=True).start()

    def _recover(self) -> int:
        """Returns the last id in use. The depths would take a scan, so they wait to be asked."""
        last_id = 0
        with self.env.begin(write=not self.setup.persistent) as transaction:
            if not self.setup.persistent:
                for tree in filter(None, [*self._trees, self._deadlines]):
                    transaction.drop(tree, delete=False)
            for tree in self._trees:
                cursor = transaction.cursor(tree)
                more = cursor.first()
                while more:
                    first = cursor.key()
                    lane, _ = _KEY.unpack(first)
                    self.queues[lane // LANES].unread[first[_LANE]] = first
                    more = cursor.set_range(_KEY.pack(lane + 1, 0))
                    _ = cursor.prev() if more else cursor.last()
                    last_id = max(last_id, _KEY.unpack(cursor.key())[1])
                    cursor.next()
        return last_id

    def _micros(self) -> int:
        return round(self._now() * 1e6)

    def enqueue(self, queue: int, body: memoryview, ttl: float | None, priority: int) -> int:
        return self._put((queue,), body, ttl, priority)

    def fanout(self, body: memoryview, ttl: float | None, priority: int) -> int:
        return self._put(range(len(self.queues)), body, ttl, priority)

    def _put(
        self, queues: Iterable[int], body: memoryview, ttl: float | None, priority: int
    ) -> int:
        message_id, lane = self._last_id + 1, self.setup.max_priority - priority
        deadline = _DEADLINE.pack(self._micros() + round(ttl * 1e6)) if ttl else None
        value: Any = (deadline or bytes(_DEADLINE.size)) + body if self.setup.expires else body
        # Positional arguments, which py-lmdb parses faster.
        transaction = self.env.begin(None, None, True)
        for number in queues:
            target, key = self.queues[number], _KEY.pack(number * LANES + lane, message_id)
            transaction.put(key, value, True, True, self._appends, target.tree)
            if deadline:
                transaction.put(deadline + key, b"", db=self._deadlines)
            target.unread.setdefault(key[_LANE], key)
            target.ready += 1
            target.ready_bytes += len(body)
        transaction.commit()
        self._last_id = message_id
        self.commits += 1
        return message_id

    def fetch(self, queue: int, count: int) -> Sequence[_Delivery]:
        source, expires = self.queues[queue], self.setup.expires
        taken: list[_Delivery] = []
        expired: list[_Delivery] = []
        with self.env.begin() as transaction:
            cursor = transaction.cursor(source.tree)
            while len(taken) < count and self._take_first(source, cursor):
                key, body = cursor.item()
                deadline = 0
                if expires:
                    (deadline,), body = _DEADLINE.unpack_from(body), body[_DEADLINE.size :]
                is_late = deadline and deadline <= self._micros()
                (expired if is_late else taken).append(_Delivery(key, deadline, body))
                self._unacked.add(key)
                source.ready -= 1
                source.ready_bytes -= len(body)
        if expired:
            self.ack(queue, expired)
            self._expired += len(expired)
        return taken

    @staticmethod
    def _take_first(queue: _Queue, cursor: "lmdb.Cursor[bytes]") -> bool:
        """Puts the cursor on the first ready message. Either kind of key may have expired."""
        unread, requeued = queue.unread, queue.requeued
        while unread or requeued:
            lane = min(unread, default=None)
            if lane is None or (requeued and requeued[0] < unread[lane]):
                if cursor.set_key(heapq.heappop(requeued)):
                    return True
            elif cursor.set_range(unread[lane]) and (key := cursor.key())[_LANE] == lane:
                unread[lane] = key + b"\0"
                return True
            else:
                del unread[lane]
        return False

    def ack(self, queue: int, deliveries: Sequence[_Delivery]) -> None:
        tree = self.queues[queue].tree
        transaction = self.env.begin(None, None, True)
        for key, deadline, _ in deliveries:
            transaction.delete(key, b"", tree)
            if deadline:
                transaction.delete(_DEADLINE.pack(deadline) + key, b"", self._deadlines)
            self._unacked.remove(key)
        transaction.commit()
        self.commits += 1

    def requeue(self, queue: int, deliveries: Sequence[_Delivery]) -> None:
        target = self.queues[queue]
        for key, _, body in deliveries:
            self._unacked.remove(key)
            heapq.heappush(target.requeued, key)
            target.ready += 1
            target.ready_bytes += len(body)

    def length(self, queue: int) -> int:
        if not self._is_counted:
            self._count()
        return self.queues[queue].ready

    def _count(self) -> None:
        for queue in self.queues:
            queue.ready = 0
        with self.env.begin() as transaction:
            for tree in self._trees:
                for key in transaction.cursor(tree).iternext(values=False):
                    self.queues[_KEY.unpack(key)[0] // LANES].ready += key not in self._unacked
        self._is_counted = True

    def confirmed(self) -> int:
        return self._last_id if self.syncs_each_commit else self._confirmed

    def expired(self) -> int:
        return self._expired

    def upkeep(self) -> None:
        if self._deadlines is not None:
            self._expire()
        if self._syncs_in_upkeep:
            self.sync()

    def _expire(self) -> None:
        not_due, before = _DEADLINE.pack(self._micros() + 1), self._expired
        with self.env.begin(write=True) as transaction:
            cursor = transaction.cursor(self._deadlines)
            cursor.first()
            while b"" < cursor.key() < not_due:
                key = cursor.key()[_DEADLINE.size :]
                if key in self._unacked:
                    cursor.next()
                    continue
                queue = self.queues[_KEY.unpack(key)[0] // LANES]
                value = transaction.pop(key, queue.tree)
                assert value is not None
                queue.ready -= 1
                queue.ready_bytes -= len(value) - _DEADLINE.size
                self._expired += 1
                cursor.delete()
        self.commits += self._expired > before

    def _keep_syncing(self) -> None:
        try:
            while True:
                began = time.monotonic()
                self.sync()
                time.sleep(max(0, began + UPKEEP_INTERVAL - time.monotonic()))
        except lmdb.Error as error:
            self.sync_error = error

    def sync(self) -> None:
        commits, last_id = self.commits, self._last_id
        if self.setup.persistent and not self.syncs_each_commit and commits > self._synced_commits:
            self.env.sync(True)
            self.syncs += 1
            self._synced_commits = commits
            self._confirmed = max(self._confirmed, last_id)

    def close(self) -> None:
        self.env.close()


class LmdbProbe(Probe):
    engine: LmdbEngine

    def queue_state(self, queue: int) -> QueueState:
        source = self.engine.queues[queue]
        return QueueState(source.ready, source.ready_bytes)

    def usage(self) -> Usage:
        return Usage((self.engine.env.info()["last_pgno"] + 1) * mmap.PAGESIZE)

    def counters(self) -> Figures:
        engine = self.engine
        # A synchronous commit syncs its pages, and then writes its root through O_DSYNC.
        fsyncs = 2 * engine.commits if engine.syncs_each_commit else engine.syncs
        return {"fsyncs": fsyncs, "commits": engine.commits}

    def unmap(self) -> None:
        madvise = ctypes.CDLL(None, use_errno=True).madvise
        madvise.argtypes = (ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)
        data_file = os.fsencode(self.engine.setup.directory.resolve() / "data.mdb")
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            if line.endswith(data_file):
                start, end = (int(address, 16) for address in line.split()[0].split(b"-"))
                # The mapping is shared, so its dirty pages stay in the page cache.
                if madvise(start, end - start, mmap.MADV_DONTNEED):
                    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def check(self) -> None:
        if self.engine.sync_error:
            raise RunError(f"A background sync failed: {self.engine.sync_error}")
