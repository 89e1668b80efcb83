"""The leader's end of a link: a thread that brings one follower up to date, and keeps it so."""

import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from spillq import _core
from spillq._data._errors import StoreClosedError, StoreFailedError
from spillq.cluster import _messages as m
from spillq.cluster._in_sync import Disk, InSync, Progress
from spillq.cluster._link import Credentials, Link, LinkError, RefusedError
from spillq.cluster._record import Record

HEARTBEAT = 0.2
REDIAL_DELAY = 0.1
REFUSED_DELAY = 0.5
COPY_TIMEOUT = 30.0
ROUND_BYTES = 4 << 20  # between syncs, while a follower catches up
PART_BYTES = 1 << 20

log = logging.getLogger("spillq.cluster")


class Source(NamedTuple):
    """What the senders of one leader share."""

    replica: _core.Replica
    record: Callable[[], Record]  # the latest of the leader's own term
    in_sync: InSync
    credentials: Credentials
    copying: threading.Lock  # a store makes one copy at a time
    keep_log: Callable[[], None]
    report_unfit: Callable[[Disk, str], None]  # which follower shows it, and how


class _LogIsGoneError(Exception):
    """The follower needs a part that has been reclaimed."""


class Sender:
    def __init__(self, source: Source, name: str, needs_from: int) -> None:
        self._source, self._name = source, name
        self._progress = source.in_sync.followers[name] = Progress(needs_from=needs_from)
        self._stopped = threading.Event()
        self._link: Link | None = None
        self._disk: Disk = name, 0  # as the follower last said
        self._has_begun_copy = False
        threading.Thread(target=self._run, name=f"spillq-send-{name}", daemon=True).start()

    def stop(self) -> None:
        """The thread may outlast this, but the store that it reads is closed or deposed next."""
        self._stopped.set()
        if link := self._link:
            link.interrupt()

    def _run(self) -> None:
        delay = 0.0
        while not self._stopped.wait(delay):
            delay = REDIAL_DELAY
            try:
                self._dial_and_lead()
            except (StoreClosedError, StoreFailedError):
                return  # the term is over
            except Exception as error:  # with no thread, confirms would wait for the node for ever
                self._note_failure(error)
                if isinstance(error, RefusedError) or self._has_begun_copy:
                    delay = REFUSED_DELAY
            self._progress.is_linked = self._has_begun_copy = False

    def _note_failure(self, error: Exception) -> None:
        if isinstance(error, RefusedError) and error.blames_damage:
            self._source.report_unfit(self._disk, f"node {self._name} was sent damage: {error}")
        if not self._stopped.is_set() and self._progress.is_linked is not False:
            cause = str(error) or type(error).__name__
            log.warning("node %s does not follow: %s", self._name, cause)

    def _dial_and_lead(self) -> None:
        record = self._source.record()
        if not (member := record.members.get(self._name)) or not member.peer_address:
            return
        with self._source.credentials.dial(record.id, self._name, member.peer_address) as link:
            self._link = link
            end, (leader, _) = self._source.replica.state().end, self._source.in_sync.leader
            link.send(m.Lead(record.term, record.lineage, end, record.members[leader].address))
            holding = link.expect(m.Holding)
            if holding.lineage != record.lineage or holding.epoch < record.oldest_epoch:
                holding = self._copy(link)
            while not self._stopped.is_set():
                try:
                    self._stream(link, holding)
                except _LogIsGoneError:
                    holding = self._copy(link)

    # ---- The log ----

    def _cut(self, link: Link, holding: m.Holding) -> int:
        """What it has not applied is of one epoch, and is the leader's up to where that ended."""
        later = self._source.record().term_after(holding.epoch)
        end = min(holding.end, later[1] if later else self._source.replica.state().end)
        if end < holding.confirmed:
            cause = f"node {self._name} has confirmed messages that this one lacks"
            self._source.report_unfit(self._disk, cause)
            raise LinkError(cause)
        link.send(m.Cut(end))
        return end

    def _ask(self, link: Link, disk_id: int, *messages: m.Message) -> None:
        self._progress.asked_at = self._progress.asked_at or time.monotonic()
        link.send(*messages)
        self._source.in_sync.advance(self._name, disk_id, link.expect(m.Synced).end)

    def _stream(self, link: Link, holding: m.Holding) -> None:
        replica, epoch = self._source.replica, holding.epoch
        self._disk, self._has_begun_copy = (self._name, holding.disk_id), False
        sent, wait = self._cut(link, holding), 0.0
        while not self._stopped.is_set():
            later = self._source.record().term_after(epoch)
            if later and sent == later[1]:
                epoch = later[0]
                self._ask(link, holding.disk_id, m.BeginEpoch(epoch))
                continue
            state = replica.state(sent, 0 if later else wait)
            until = min(later[1] if later else state.end, sent + ROUND_BYTES)
            self._progress.asked_at = self._progress.asked_at or time.monotonic()
            unsent: list[m.Piece] = []  # the last goes with the Sync, in one write
            while sent < until:
                segment, capacity, data = replica.read(sent, until)
                if not data:
                    raise _LogIsGoneError
                if unsent:
                    link.send(*unsent)
                unsent = [m.Piece(segment, capacity, sent, data)]
                sent += len(data)
            sync = m.Sync(state.confirmed, state.now, self._source.record().serial)
            self._ask(link, holding.disk_id, *unsent, sync)
            wait = HEARTBEAT

    # ---- A copy ----

    def _copy(self, link: Link) -> m.Holding:
        replica, usual = self._source.replica, link.socket.gettimeout()
        self._progress.disk_id, self._progress.is_linked = 0, True
        self._disk, self._has_begun_copy = (self._name, 0), True
        link.socket.settimeout(COPY_TIMEOUT)
        with self._source.copying:
            root, self._progress.needs_from, sizes = replica.begin_copy()
            try:
                self._source.keep_log()
                log.info("sending node %s a copy of %d bytes", self._name, sum(sizes.values()))
                for name, size in sizes.items():
                    self._send_file(link, Path(replica.path, name), size)
                replica.state()  # which raises if a close has let the files change
            finally:
                replica.end_copy()
        link.send(m.EndOfCopy(root))
        holding = link.expect(m.Holding)
        link.socket.settimeout(usual)
        return holding

    def _send_file(self, link: Link, path: Path, size: int) -> None:
        with path.open("rb", buffering=0) as file:
            for offset in range(0, size or 1, PART_BYTES):
                link.send(m.FilePart(path.name, file.read(min(PART_BYTES, size - offset))))
