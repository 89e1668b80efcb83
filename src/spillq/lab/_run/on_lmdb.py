"""The B-tree baseline: the lab's queues in LMDB, at spillq's durability.

Each call is one transaction, so it survives a kill. A thread syncs every 10 ms, or with
sync="always" each commit does. Which messages are unacked is kept only in memory.
"""

import ctypes
import heapq
import mmap
import os
import struct
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import lmdb

import spillq
from spillq.lab._errors import RunError
from spillq.lab._run.engine import UPKEEP_INTERVAL, QueueState, Usage
from spillq.lab._run.lmdb_tuning import open_lmdb
from spillq.lab._run.model import Figures, Job
from spillq.lab._workload.arrivals import EVERY_QUEUE

MAP_SIZE = 1 << 38
# A tree to itself lets a queue append, but every transaction pays for every open tree.
MAX_TREES = 16

_KEY = struct.Struct(">IQ")  # queue, id
_HEAD = struct.Struct(">QQ")  # before the body: when it was enqueued, and its deadline or 0, in µs
_DEADLINE = struct.Struct(">Q")  # followed by a key, in the tree of deadlines


class _Delivery(NamedTuple):
    key: bytes
    deadline: int
    body: bytes


@dataclass(slots=True)
class _Queue:
    tree: Any
    prefix: bytes
    unread: bytes  # No key from here on has been delivered.
    requeued: list[bytes] = field(default_factory=list)  # a heap of keys
    ready: int = 0
    ready_bytes: int = 0


class LmdbEngine:
    def __init__(self, job: Job, clock: spillq.ManualClock | None) -> None:
        workload = job.workload
        self._always = job.sync == "always" and workload.persistent
        self._directory = Path(os.fsdecode(job.directory)).resolve()
        self._env = open_lmdb(
            self._directory,
            map_size=MAP_SIZE,
            writemap=not workload.persistent,
            trees=MAX_TREES + 1,
            sync=self._always,
        )
        self._now = clock.now if clock else time.time
        self._persistent = workload.persistent
        self._appends = workload.queues <= MAX_TREES
        self._open_trees(workload.queues, workload.expires)
        self._unacked: set[bytes] = set()
        self._sync_error: lmdb.Error | None = None
        self._expired = self._commits = self._synced_commits = self._syncs = 0
        self._confirmed = self._last_id = self._recover()
        self._syncs_in_upkeep = workload.persistent and not self._always and clock is not None
        self.wants_upkeep = workload.expires or self._syncs_in_upkeep
        if workload.persistent and not self._always and clock is None:
            threading.Thread(target=self._keep_syncing, daemon=True).start()

    def _open_trees(self, queues: int, expires: bool) -> None:
        open_tree = self._env.open_db
        if queues == 1 and not expires:
            self._trees = [open_tree()]
        else:
            self._trees = [open_tree(b"%d" % n) for n in range(queues if self._appends else 1)]
        self._deadlines = open_tree(b"deadlines") if expires else None
        firsts = (_KEY.pack(number, 0) for number in range(queues))
        self._queues = [
            _Queue(self._trees[number % len(self._trees)], first[:4], first)
            for number, first in enumerate(firsts)
        ]

    def _recover(self) -> int:
        """Returns the last id in use. The depths are not counted again, which would take a scan."""
        last_id = 0
        with self._env.begin(write=not self._persistent) as transaction:
            if not self._persistent:
                for tree in filter(None, [*self._trees, self._deadlines]):
                    transaction.drop(tree, delete=False)
            for number, queue in enumerate(self._queues):
                cursor = transaction.cursor(queue.tree)
                if cursor.prev() if cursor.set_range(_KEY.pack(number + 1, 0)) else cursor.last():
                    last_id = max(last_id, _KEY.unpack(cursor.key())[1])
        return last_id

    def _micros(self) -> int:
        return round(self._now() * 1e6)

    def publish(self, queue: int, body: memoryview, ttl: float | None) -> int:
        message_id, now = self._last_id + 1, self._micros()
        deadline = now + round(ttl * 1e6) if ttl else 0
        value = _HEAD.pack(now, deadline) + body
        # Positional arguments, which py-lmdb parses faster.
        transaction = self._env.begin(None, None, True)
        for number in range(len(self._queues)) if queue == EVERY_QUEUE else (queue,):
            target, key = self._queues[number], _KEY.pack(number, message_id)
            transaction.put(key, value, True, True, self._appends, target.tree)
            if deadline:
                transaction.put(_DEADLINE.pack(deadline) + key, b"", db=self._deadlines)
            target.ready += 1
            target.ready_bytes += len(body)
        transaction.commit()
        self._last_id = message_id
        self._commits += 1
        return message_id

    def fetch(self, queue: int, count: int) -> Sequence[_Delivery]:
        source, now = self._queues[queue], self._micros()
        taken: list[_Delivery] = []
        expired: list[_Delivery] = []
        with self._env.begin() as transaction:
            cursor = transaction.cursor(source.tree)
            while len(taken) < count and self._seek_first(source, cursor):
                key, value = cursor.item()
                if source.requeued:
                    heapq.heappop(source.requeued)
                else:
                    source.unread = key + b"\0"
                delivery = _Delivery(key, _HEAD.unpack_from(value)[1], value[_HEAD.size :])
                (expired if 0 < delivery.deadline <= now else taken).append(delivery)
                self._unacked.add(key)
                source.ready -= 1
                source.ready_bytes -= len(delivery.body)
        if expired:
            self.ack(queue, expired)
            self._expired += len(expired)
        return taken

    @staticmethod
    def _seek_first(queue: _Queue, cursor: "lmdb.Cursor[bytes]") -> bool:
        while queue.requeued:
            if cursor.set_key(queue.requeued[0]):
                return True
            heapq.heappop(queue.requeued)  # It has expired.
        return cursor.set_range(queue.unread) and cursor.key().startswith(queue.prefix)

    def ack(self, queue: int, deliveries: Sequence[_Delivery]) -> None:
        tree = self._queues[queue].tree
        transaction = self._env.begin(None, None, True)
        for key, deadline, _ in deliveries:
            transaction.delete(key, b"", tree)
            if deadline:
                transaction.delete(_DEADLINE.pack(deadline) + key, b"", self._deadlines)
            self._unacked.remove(key)
        transaction.commit()
        self._commits += 1

    def requeue(self, queue: int, deliveries: Sequence[_Delivery]) -> None:
        target = self._queues[queue]
        for key, _, body in deliveries:
            self._unacked.remove(key)
            heapq.heappush(target.requeued, key)
            target.ready += 1
            target.ready_bytes += len(body)

    def length(self, queue: int) -> int:
        return self._queues[queue].ready

    def set_ram_target(self, count: int | None) -> None:
        """The kernel alone decides what stays in RAM."""

    def confirmed(self) -> int:
        return self._last_id if self._always else self._confirmed

    def upkeep(self) -> None:
        if self._deadlines is not None:
            self._expire()
        if self._syncs_in_upkeep:
            self.sync()

    def _expire(self) -> None:
        not_due, before = _DEADLINE.pack(self._micros() + 1), self._expired
        with self._env.begin(write=True) as transaction:
            cursor = transaction.cursor(self._deadlines)
            cursor.first()
            while b"" < cursor.key() < not_due:
                key = cursor.key()[_DEADLINE.size :]
                if key in self._unacked:
                    cursor.next()
                    continue
                queue = self._queues[_KEY.unpack(key)[0]]
                value = transaction.pop(key, queue.tree)
                assert value is not None
                queue.ready -= 1
                queue.ready_bytes -= len(value) - _HEAD.size
                self._expired += 1
                cursor.delete()
        self._commits += self._expired > before

    def _keep_syncing(self) -> None:
        try:
            while True:
                began = time.monotonic()
                self.sync()
                time.sleep(max(0, began + UPKEEP_INTERVAL - time.monotonic()))
        except lmdb.Error as error:
            self._sync_error = error

    def sync(self) -> None:
        commits, last_id = self._commits, self._last_id
        if self._persistent and not self._always and commits > self._synced_commits:
            self._env.sync(True)
            self._syncs += 1
            self._synced_commits = commits
            self._confirmed = max(self._confirmed, last_id)

    def unmap(self) -> None:
        madvise = ctypes.CDLL(None, use_errno=True).madvise
        madvise.argtypes = (ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)
        data_file = os.fsencode(self._directory / "data.mdb")
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            if line.endswith(data_file):
                start, end = (int(address, 16) for address in line.split()[0].split(b"-"))
                # The mapping is shared, so its dirty pages stay in the page cache.
                if madvise(start, end - start, mmap.MADV_DONTNEED):
                    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def queue_state(self, queue: int) -> QueueState:
        source, age = self._queues[queue], 0
        with self._env.begin() as transaction:
            cursor = transaction.cursor(source.tree)
            if self._seek_first(source, cursor):
                age = self._micros() - _HEAD.unpack_from(cursor.value())[0]
        return QueueState(source.ready, source.ready_bytes, age / 1e6, None)

    def usage(self) -> Usage:
        return Usage((self._env.info()["last_pgno"] + 1) * mmap.PAGESIZE, None, None)

    def counters(self) -> Figures:
        # A synchronous commit syncs its pages, and then writes its root through O_DSYNC.
        fsyncs = 2 * self._commits if self._always else self._syncs
        return {"fsyncs": fsyncs, "commits": self._commits}

    def census(self) -> tuple[int, int]:
        with self._env.begin() as transaction:
            return sum(transaction.stat(tree)["entries"] for tree in self._trees), self._expired

    def check(self) -> None:
        if self._sync_error:
            raise RunError(f"A background sync failed: {self._sync_error}")
