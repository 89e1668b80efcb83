"""One term as the leader.

The winner of an election first has a majority sync exactly its own log, and records that set and
where the term starts. All before that is then confirmed. Only now does it open the store.
"""

import contextlib
import logging
import shutil
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from msgspec import structs

from spillq import _core
from spillq._data._errors import ClusterError, CorruptionError, SpillqError, StoreClosedError
from spillq._store import Store
from spillq.cluster import _messages as m
from spillq.cluster._directory import Directory
from spillq.cluster._following import Following, holding_of
from spillq.cluster._in_sync import EVERYTHING, Disk, InSync
from spillq.cluster._lease import Lease
from spillq.cluster._link import Credentials
from spillq.cluster._record import Record, Registry, View
from spillq.cluster._shipping import Sender, Source

TICK, GATHERING_TICK = 0.1, 0.01
WAIT_FOR_STRAGGLERS = 0.25
HOLD_WITHOUT_MAJORITY = 2.0  # seconds, after which others may do better
LAST_SYNC = 0.5
KEPT_FOR_ABSENT = 256 << 20  # bytes of log

log = logging.getLogger("spillq.cluster")


class Parts(NamedTuple):
    """Of the node."""

    registry: Registry
    credentials: Credentials
    directory: Directory
    following: Following
    read_view: Callable[[], View | None]  # None while etcd does not answer
    write_record: Callable[[View, Record], View | None]  # None if it has changed since the view
    closing: threading.Event
    offer: Callable[[Store | None], None]


class _DeposedError(Exception):
    """Carries the reason."""


class Leadership:
    def __init__(self, parts: Parts, view: View, replica: _core.FollowerReplica) -> None:
        self._parts, self._view = parts, view
        self._name = parts.directory.known.node
        self._start = replica.state()
        self._senders: dict[str, Sender] = {}
        self._keeping = threading.Lock()
        self._engine: _core.Engine | None = None
        self._store: Store | None = None
        self._loader: threading.Thread | None = None
        self._unfit_for = ""
        self._accusers: frozenset[Disk] = frozenset()
        self._failure: BaseException | None = None
        self._had_majority_at = time.monotonic()
        self.has_majority = True
        self._ship_from(replica, lambda _: None)

    # ---- For other threads ----

    @property
    def record(self) -> Record:
        return self._view.record

    def holding(self) -> m.Holding:
        """Once the store has closed or failed, it still shows all that has been confirmed."""
        source = self._source
        with contextlib.suppress(SpillqError):
            return holding_of(source.replica, self.record.lineage)
        before, end = self._parts.following.holding, source.in_sync.replicated
        if before.disk_id and isinstance(source.replica, _core.LeaderReplica):
            return structs.replace(before, epoch=self.record.term, end=end, confirmed=end)
        return before

    def lags(self) -> dict[str, int]:
        end, now = self._source.replica.state().end, time.monotonic()
        return {
            name: max(0, end - progress.synced) if progress.disk_id else end
            for name, progress in self._source.in_sync.followers.copy().items()
            if progress.is_linked and (progress.responds(now) or not progress.disk_id)
        }

    def _report_unfit(self, accuser: Disk, cause: str) -> None:
        self._accusers |= {accuser}
        self._unfit_for = cause

    def _keep_log(self) -> None:
        """For an absent follower only a little, and for none so much that it fills the disk."""
        with self._keeping:
            replica, limit = self._source.replica, self._parts.directory.options["disk_limit"]
            end, room = replica.state().end, shutil.disk_usage(replica.path).free
            room = min(room, limit // 2 or room)
            needed = [
                progress.needs_from
                for progress in self._source.in_sync.followers.copy().values()
                if end - progress.needs_from
                <= (room // 2 if progress.is_linked else min(KEPT_FOR_ABSENT, room // 8))
            ]
            replica.keep(min(needed, default=EVERYTHING))

    def _reaches_majority(self) -> bool:
        if len(self.lags()) + 1 >= self.record.majority:
            self._had_majority_at = time.monotonic()
        return time.monotonic() - self._had_majority_at < HOLD_WITHOUT_MAJORITY

    def _wants_lease(self) -> bool:
        try:
            return self._reaches_majority()
        except SpillqError:  # between the close of the follower and the open of the leader
            return True

    # ---- The term ----

    def run(self, lease_id: int) -> None:
        lease = Lease(self._parts.registry, lease_id, lambda: self._view, self._wants_lease)
        reason = "its node has failed"
        try:
            self._gather()
            self._open()
            while True:
                self._tend()
                self._parts.closing.wait(TICK)
        except (_DeposedError, SpillqError, OSError) as error:
            reason = (
                "its store has been closed" if isinstance(error, StoreClosedError) else str(error)
            )
            if isinstance(error, CorruptionError):
                self._parts.following.give_up_log(reason)
        finally:
            log.info("this node no longer leads: %s", reason)
            self._stop_senders()
            if isinstance(self._source.replica, _core.LeaderReplica):
                self._source.replica.depose(f"this node no longer leads, since {reason}")
            lease.give_up()
            if self._loader:
                self._loader.join()
            self._parts.offer(None)
            if closable := self._store or self._engine:
                with contextlib.suppress(SpillqError):
                    closable.close()

    def _ship_from(self, replica: _core.Replica, note: Callable[[int], None]) -> None:
        in_sync = InSync((self._name, self._start.disk_id), self._view, self._start.end, note)
        self._source = Source(
            replica,
            lambda: self.record,
            in_sync,
            self._parts.credentials,
            threading.Lock(),
            self._keep_log,
            self._report_unfit,
        )

    def _stop_senders(self) -> None:
        while self._senders:
            self._senders.popitem()[1].stop()

    def _refresh(self) -> bool:
        """Returns whether etcd has answered."""
        if self._parts.closing.is_set():
            self._resign("it is closing")
        view = self._parts.read_view()
        if (term := self._parts.following.term) > self.record.term:
            raise _DeposedError(f"term {term} has begun")
        self._view = view or self._view
        members = self.record.members.keys() - {self._name}
        for name in members - self._senders.keys():
            self._senders[name] = Sender(self._source, name, self._start.confirmed)
        for name in self._senders.keys() - members:
            self._senders.pop(name).stop()
        self._step_aside_if_unfit()
        return view is not None

    def _resign(self, reason: str) -> None:
        if isinstance(self._source.replica, _core.LeaderReplica):
            self._source.replica.sync(LAST_SYNC)
        raise _DeposedError(reason)

    def _step_aside_if_unfit(self) -> None:
        """Only for a node that can take over, since most of the store may still be served."""
        if self._source.replica.state().has_damage:
            self._unfit_for = "it has found damage"
        followers = self._source.in_sync.followers
        linked = {(name, each.disk_id) for name, each in followers.items() if each.is_linked}
        if self._unfit_for and (linked | self._accusers) & self.record.in_sync.items():
            self._parts.following.give_up_log(self._unfit_for)
            self._resign(self._unfit_for)

    def _write(self, record: Record) -> None:
        with contextlib.suppress(ClusterError):  # a later read will tell
            self._view = self._parts.write_record(self._view, record) or self._view

    # ---- Before the store opens ----

    def _gather(self) -> None:
        end, majority_at, read_at = self._start.end, None, 0.0
        while not self.record.has_begun:
            if time.monotonic() > read_at + TICK:
                self._refresh()
                read_at = time.monotonic()
                continue
            followers = self._source.in_sync.followers
            ready = {self._name: self._start.disk_id} | {
                name: each.disk_id
                for name, each in followers.items()
                if each.is_linked and each.disk_id and each.synced == end
            }
            if len(ready) >= self.record.majority:
                majority_at = majority_at or time.monotonic()
                awaited = [n for n, each in followers.items() if each.is_linked is not False]
                if (
                    ready.keys() >= {*awaited}
                    or time.monotonic() > majority_at + WAIT_FOR_STRAGGLERS
                ):
                    self._write(structs.replace(self.record.starting_term_at(end), in_sync=ready))
            self._parts.closing.wait(GATHERING_TICK)

    def _open(self) -> None:
        directory = self._parts.directory
        self._stop_senders()
        self._parts.following.close()
        self._engine = _core.Engine(
            str(directory.path),
            **directory.options,
            role=directory.role,
            term=self.record.term,
            keep_from=self._start.confirmed,
        )
        leader = _core.LeaderReplica(self._engine)
        self._ship_from(leader, leader.note)
        # Loading its queues may wait for a confirm, and so for this thread to mend the set.
        self._loader = threading.Thread(target=self._load, args=(self._engine,), daemon=True)
        self._loader.start()

    def _load(self, engine: _core.Engine) -> None:
        try:
            self._store = Store(engine)
            self._parts.offer(self._store)
            log.info("this node leads in term %d", self.record.term)
        except Exception as error:
            self._failure = error

    # ---- While it is open ----

    def _tend(self) -> None:
        in_sync = self._source.in_sync
        has_etcd = self._refresh()
        if self._failure:
            raise self._failure
        in_sync.observe(self._view)
        if has_etcd and (wanted := in_sync.propose()) is not None:
            self._write(structs.replace(self.record, in_sync=wanted))
            in_sync.observe(self._view)
            log.info("in sync: %s", ", ".join(sorted(self.record.in_sync)))
        self._keep_log()
        keeping_up = in_sync.keeping_up()
        self._tell_publishers(keeping_up.items() >= self.record.in_sync.items())
        successor = self.record.successor
        if successor in keeping_up.keys() & self.record.in_sync.keys() - {self._name}:
            self._resign(f"it has handed over to {successor}")

    def _tell_publishers(self, has_majority: bool) -> None:
        if has_majority != self.has_majority:
            self.has_majority = has_majority
            if has_majority:
                log.info("confirms go on")
            else:
                log.error("nothing is confirmed until enough nodes, or etcd, are back")
        if self._store:
            self._store._alarms.set_lacks_majority(not has_majority)
