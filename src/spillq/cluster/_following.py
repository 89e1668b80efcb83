"""A node's log while it follows, and its end of the link from a leader."""

import contextlib
import logging
import threading
from collections.abc import Iterator

from spillq import _core
from spillq._data._errors import (
    ClusterError,
    CorruptionError,
    DamagedSourceError,
    NotFoundError,
    SpillqError,
)
from spillq.cluster import _messages as m
from spillq.cluster._copying import IncomingCopy
from spillq.cluster._directory import Directory, suppress_want_of_room
from spillq.cluster._link import Link, LinkError

log = logging.getLogger("spillq.cluster")


def holding_of(replica: _core.Replica, lineage: str) -> m.Holding:
    state = replica.state()
    return m.Holding(state.disk_id, lineage, state.epoch, state.end, state.confirmed)


class Following:
    """Only the latest link may touch the log, and none once a later term has begun."""

    def __init__(self, directory: Directory) -> None:
        self.holding = m.Holding()  # as of the last sync, for any thread to read
        self.lead: m.Lead | None = None  # the latest that it has accepted
        # Since this process began, which shows that its disk had not been rolled back before that.
        self.has_caught_up = False
        # The highest that it has heard of, whether or not there was room to save them.
        self.term, self.serial = directory.known.term, directory.known.serial
        self._directory = directory
        self._lock = threading.RLock()
        self._copying = threading.Lock()
        self._replica: _core.FollowerReplica | None = None
        self._link: Link | None = None
        self._is_lent = False

    # ---- The log ----

    def open(self) -> None:
        with self._lock:
            self._is_lent = False
            if self._replica or not (self._directory.known.lineage and self._directory.has_store):
                return
            try:
                self._replica = self._directory.follow()
            except CorruptionError as error:
                self.give_up_log(str(error))
            except NotFoundError:
                raise ClusterError(
                    f"The store in {str(self._directory.path)!r} has been opened outside its "
                    "cluster, so it may hold messages that the cluster lacks. Start the node with "
                    "an empty directory, or found the cluster again from this one."
                ) from None
            self._note_holding()

    def close(self) -> None:
        with self._lock:
            replica, self._replica = self._replica, None
            if replica:
                replica.close()

    def give_up_log(self, cause: str) -> None:
        log.error("this node's store is unfit, and will be copied from another: %s", cause)
        with self._lock:
            self._directory.update(lineage="")
            self.close()
            self._note_holding()

    def _note_holding(self) -> None:
        lineage = self._directory.known.lineage
        self.holding = holding_of(self._replica, lineage) if self._replica else m.Holding()

    # ---- Terms ----

    def hear_of(self, term: int = 0, serial: int = 0) -> None:
        """No earlier leader gets another answer. Once this returns, the term is on the disk.

        A full disk must still be drained, so the serial alone may wait for a call that finds room.
        """
        known = self._directory.known  # without the lock, which a checkpoint may hold
        if max(term, self.term) <= known.term and max(serial, self.serial) <= known.serial:
            return
        with self._lock:
            self.term, self.serial = max(term, self.term), max(serial, self.serial)
            if self.term > self._directory.known.term:
                self._end_link()
                self.save_what_is_heard()
            else:
                with suppress_want_of_room():
                    self.save_what_is_heard()

    def save_what_is_heard(self) -> None:
        with self._lock:
            self._directory.update(term=self.term, serial=self.serial)

    def _end_link(self) -> None:
        link, self._link = self._link, None
        if link:
            link.interrupt()

    def lend(self, term: int) -> _core.FollowerReplica | None:
        """Gives the log to the node's own leadership, until the next `open`."""
        with self._lock:
            self._end_link()
            if term != self.term or self._replica is None:
                return None
            self._replica.cut(self._replica.state().end)  # of a frame that has come only in part
            self._is_lent = True
            return self._replica

    # ---- A leader's link ----

    @contextlib.contextmanager
    def _turn_of(self, link: Link) -> Iterator[None]:
        with self._lock:
            if link is not self._link:
                raise LinkError("a later link has come")
            try:
                yield
                self._note_holding()
            except CorruptionError as error:
                self.give_up_log(str(error))
                raise
            except SpillqError:
                self.close()  # the next link starts with a recovery
                raise

    def serve(self, link: Link, lead: m.Lead) -> None:
        self.hear_of(lead.term)
        with self._lock:
            if lead.term < self.term or self._is_lent:
                link.send(m.Refused(f"this node is in term {self.term}"))
                return
            self._end_link()
            self._link, self.lead = link, lead
        try:
            with self._turn_of(link):
                self.open()
            link.send(self.holding)
            while True:
                self._obey(link, lead, link.receive())
        except DamagedSourceError as error:
            link.send(m.Refused(str(error), blames_damage=True))
        except (SpillqError, ValueError) as error:
            log.error("this node cannot follow: %s", error)
            link.send(m.Refused(str(error)))

    def _obey(self, link: Link, lead: m.Lead, message: m.Message) -> None:
        if isinstance(message, m.FilePart):
            self._take_copy(link, lead, message)
            return
        with self._turn_of(link):
            if (replica := self._replica) is None or self.holding.lineage != lead.lineage:
                raise LinkError("this node needs a copy first")
            match message:
                case m.Piece(segment, capacity, position, data):
                    replica.write(segment, capacity, position, data)
                case m.Sync(confirmed, now, serial):
                    self.hear_of(lead.term, serial)
                    replica.sync()
                    self._note_holding()
                    self.has_caught_up |= self.holding.end >= lead.end
                    link.send(m.Synced(self.holding.end))
                    replica.apply(confirmed, now)
                case m.Cut(position):
                    replica.cut(position)
                case m.BeginEpoch(epoch):
                    replica.begin_epoch(epoch)
                    link.send(m.Synced(self.holding.end))
                case _:
                    raise LinkError(f"a leader sends no {type(message).__name__}")

    def _take_copy(self, link: Link, lead: m.Lead, message: m.Message) -> None:
        with self._copying, IncomingCopy(self._directory) as copy:
            log.info("copying the store from the leader")
            while isinstance(message, m.FilePart):
                copy.write(message.name, message.data)
                message = link.receive()
            if not isinstance(message, m.EndOfCopy):
                raise LinkError("a copy has no end")
            copy.finish(message.root, lambda: link.send(m.Checking()))
            with self._turn_of(link):
                self.close()
                self.holding = m.Holding()
                self._directory.replace_store(copy.path)
                self._directory.update(lineage=lead.lineage)
                self.open()
        link.send(self.holding)
