"""A leader's account of its followers: whose syncs a confirm waits for, and who should be in sync.

Any node of the in-sync set in etcd may be elected, so each must have all that is confirmed. Hence
the leader waits for every node that is in that set, or that may be by now, or is about to be.
"""

import dataclasses
import threading
import time
from collections.abc import Callable

from spillq.cluster._record import View

PATIENCE = 1.5  # seconds for an answer, before a follower is left out
NEARLY_THERE = 1 << 20  # bytes. Confirms wait for a follower that is this close.
EVERYTHING = 1 << 62

Disk = tuple[str, int]  # a node's name, and its disk id


@dataclasses.dataclass
class Progress:
    disk_id: int = 0  # 0 until it has said, and while it is being sent a copy
    synced: int = 0
    needs_from: int = 0  # the log
    asked_at: float | None = dataclasses.field(default_factory=time.monotonic)  # and not answered
    is_linked: bool | None = None  # None until the first try has ended

    def responds(self, now: float) -> bool:
        return self.is_linked is not False and now - (self.asked_at or now) < PATIENCE


class InSync:
    def __init__(self, leader: Disk, view: View, start: int, note: Callable[[int], None]) -> None:
        self.leader = leader
        self.replicated = start  # every follower that counts has synced this far
        self.followers: dict[str, Progress] = {}
        self._note = note
        self._lock = threading.RLock()
        self._view = view
        self._proposed: set[Disk] = set()  # to replace this very revision, with no answer
        self._joining: set[Disk] = set()

    def _has(self, disk: Disk) -> int:
        progress = self.followers.get(disk[0])
        return progress.synced if progress and progress.disk_id == disk[1] else 0

    def _awaited(self) -> set[Disk]:
        return {*self._view.record.in_sync.items(), *self._proposed, *self._joining} - {self.leader}

    def _confirm(self) -> None:
        position = min(map(self._has, self._awaited()), default=EVERYTHING)
        if position > self.replicated:
            self.replicated = position
            self._note(position)

    def observe(self, view: View) -> None:
        with self._lock:
            if view.revision != self._view.revision:
                self._proposed.clear()
            self._view, now = view, time.monotonic()
            self._joining = {
                (name, disk_id)
                for name, disk_id in self._joining
                if self.followers[name].disk_id == disk_id and self.followers[name].responds(now)
            }
            self._confirm()

    def advance(self, name: str, disk_id: int, synced: int) -> None:
        with self._lock:
            progress = self.followers[name]
            progress.disk_id, progress.synced, progress.needs_from = disk_id, synced, synced
            progress.asked_at, progress.is_linked = None, True
            if synced + NEARLY_THERE >= self.replicated:
                self._joining.add((name, disk_id))
            self._confirm()

    def _keeps_up(self, disk: Disk, now: float) -> bool:
        progress = self.followers.get(disk[0])
        if progress is None or disk[0] not in self._view.record.members:
            return False
        is_untried = progress.is_linked is None and disk in self._view.record.in_sync.items()
        is_there = progress.disk_id == disk[1] and progress.synced >= self.replicated
        return progress.responds(now) and (is_there or is_untried)

    def keeping_up(self) -> dict[str, int]:
        """The leader, and each follower that has all that is confirmed, and answers."""
        with self._lock:
            now = time.monotonic()
            return dict([self.leader, *(d for d in self._awaited() if self._keeps_up(d, now))])

    def propose(self) -> dict[str, int] | None:
        """The set to record, if that needs changing. Confirms wait for it from now on."""
        with self._lock:
            record, wanted = self._view.record, self.keeping_up()
            if len(wanted) < record.majority:
                wanted = record.in_sync | wanted
            if wanted == record.in_sync and not self._proposed:
                return None
            self._proposed |= set(wanted.items())
            return wanted
