"""A running member of a cluster. Its thread follows etcd, stands for election, and leads."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Self

from msgspec import structs

from spillq._data._errors import ClusterError, SpillqError, StoreLockedError
from spillq._store import Store
from spillq.cluster import _election, _joining
from spillq.cluster import _messages as m
from spillq.cluster._copying import remove_copy
from spillq.cluster._directory import Directory, is_for_want_of_room, suppress_want_of_room
from spillq.cluster._following import Following
from spillq.cluster._leading import TICK, Leadership, Parts
from spillq.cluster._link import Credentials, Link
from spillq.cluster._peers import PeerPort
from spillq.cluster._record import LEASE_SECONDS, Record, Registry, View
from spillq.cluster._status import Status, status_of

if TYPE_CHECKING:
    from prometheus_client import Metric

YIELD_FOR = 1.5  # seconds, to a successor or after leading, so that another node gets a turn
ETCD_IS_RECENT = 1.0

log = logging.getLogger("spillq.cluster")


class _StopError(Exception):
    """The node must not go on."""


class Node:
    """From `Cluster.join`. Any thread may use it."""

    def __init__(
        self,
        registry: Registry,
        credentials: Credentials,
        directory: Directory,
        port: PeerPort,
        view: View,
    ) -> None:
        self._registry, self._credentials = registry, credentials
        self._directory, self._port, self._view = directory, port, view
        self._following = Following(directory)
        self._leadership: Leadership | None = None
        self._store: Store | None = None
        self._failure: Exception | None = None
        self._changed = threading.Condition()
        self._closing = threading.Event()
        self._heard_etcd_at, self._has_etcd = time.monotonic(), True
        self._yields_until, self._yielded_in, self._objection = 0.0, -1, ""
        self._has_room = True
        remove_copy(directory)
        self._following.open()
        with suppress_want_of_room():  # which its thread reports
            self._following.hear_of(view.record.term, view.record.serial)
        port.start(view.record.id, self.name, self._serve)
        self._thread = threading.Thread(target=self._run, name="spillq-node", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<spillq.cluster.Node {self.name!r} of {self._registry.cluster!r}>"

    @property
    def name(self) -> str:
        return self._directory.known.node

    @property
    def leader_address(self) -> str | None:
        """The `address` with which the latest term's leader joined, if that is another node.

        That node is known to have heard of its term, so no chain of these addresses is a loop.
        """
        record, lead, term = self._view.record, self._following.lead, self._following.term
        if record.term >= term and record.has_begun:
            member = record.members.get(record.leader or "")
            return member.address if member and record.leader != self.name else None
        return lead.address if lead and lead.term == term else None

    @property
    def has_majority(self) -> bool:
        """Whether it leads, and has the followers that a confirm needs."""
        leadership = self._leadership
        return bool(self._store and leadership and leadership.has_majority)

    def wait_to_lead(self, timeout: float | None = None) -> Store | None:
        """The store, for as long as this node leads; or None if it does not by the timeout."""
        deadline = None if timeout is None else time.monotonic() + timeout
        with self._changed:
            while not self._closing.is_set():
                with contextlib.suppress(SpillqError):
                    if self._store:
                        self._store._engine.check()
                        return self._store
                left = None if deadline is None else deadline - time.monotonic()
                if left is not None and left <= 0:
                    return None
                self._changed.wait(left)
        raise self._failure or ClusterError(f"Node {self.name!r} is closed.")

    def status(self) -> Status:
        """As it last heard from etcd, without waiting. Only a leader knows the lags."""
        return status_of(self._view, self._report().lags)

    def close(self) -> None:
        """Leaves the cluster for now. A leader first lets another node take over."""
        self._stop()
        self._thread.join()

    def collect(self) -> "Iterator[Metric]":
        """So that it can be registered with prometheus_client."""
        from prometheus_client.core import GaugeMetricFamily as Gauge

        record, prefix = self._view.record, "spillq_cluster"
        yield Gauge(f"{prefix}_leads", "Whether this node leads.", self._store is not None)
        yield Gauge(f"{prefix}_has_majority", "Whether it can confirm.", self.has_majority)
        yield Gauge(f"{prefix}_has_etcd", "Whether etcd answers it.", self._has_etcd)
        yield Gauge(f"{prefix}_term", "The latest term.", record.term)
        yield Gauge(f"{prefix}_in_sync", "Nodes in the in-sync set.", len(record.in_sync))
        lags = Gauge(f"{prefix}_lag_bytes", "Log that a follower has yet to sync.", labels=["node"])
        for name, lag in sorted(self._report().lags.items()):
            lags.add_metric([name], lag)
        yield lags

    # ---- Links from the others ----

    def _report(self) -> m.Report:
        if leadership := self._leadership:
            lags = {}
            with contextlib.suppress(SpillqError):
                lags = leadership.lags() | {self.name: 0}
            return m.Report(leadership.holding(), False, lags)
        now = time.monotonic()
        may_stand = now - self._heard_etcd_at < ETCD_IS_RECENT and now >= self._yields_until
        return m.Report(self._following.holding, may_stand)

    def _serve(self, link: Link) -> None:
        if isinstance(message := link.receive(), m.Lead):
            self._following.serve(link, message)
        elif isinstance(message, m.Probe):
            link.send(self._report())

    # ---- Its thread ----

    def _stop(self) -> None:
        with self._changed:
            self._closing.set()
            self._changed.notify_all()

    def _offer(self, store: Store | None) -> None:
        with self._changed:
            self._store = store
            self._changed.notify_all()

    def _run(self) -> None:
        try:
            while not self._closing.is_set():
                self._take_turn()
                self._closing.wait(TICK)
        except Exception as error:
            self._failure = ClusterError(str(error)) if isinstance(error, _StopError) else error
            log.error("this node stops: %s", error)
        finally:
            self._stop()
            self._port.close()
            self._following.close()
            self._directory.close()

    def _take_turn(self) -> None:
        try:
            if (view := self._read_view()) and not view.is_leased:
                self._stand(view)
        except (ClusterError, StoreLockedError):
            pass  # another process may take the store's lock for a moment, as this changes roles
        except Exception as error:
            if not is_for_want_of_room(error):
                raise
            if self._has_room:
                log.error("this node takes no part in elections until its disk has room: %s", error)
            # So that the others do not wait for it, even if it has the longest log.
            self._has_room, self._yields_until = False, time.monotonic() + YIELD_FOR

    def _read_view(self) -> View | None:
        # As of before the read, which a leader's link may overtake.
        heard = self._following
        known = structs.replace(self._directory.known, term=heard.term, serial=heard.serial)
        try:
            view = self._registry.read()
        except ClusterError as error:
            if self._has_etcd:
                log.warning("%s", error)
            self._has_etcd = False
            self._following.hear_of()  # in case there is room by now
            return None
        try:
            _joining.check_continuity(known, view)
        except ClusterError as error:
            raise _StopError(error) from None
        assert view
        if self.name not in view.record.members:
            raise _StopError(f"Node {self.name!r} has been replaced.")
        self._view, self._heard_etcd_at, self._has_etcd = view, time.monotonic(), True
        self._following.hear_of(view.record.term, view.record.serial)
        return view

    def _write_record(self, view: View, record: Record, lease: int = 0) -> View | None:
        """It counts as heard from etcd, so the next read shows a restore that has undone it."""
        if written := self._registry.write(view, record, lease):
            self._view = written
            self._following.hear_of(written.record.term, written.record.serial)
        return written

    def _is_opposed(self, view: View) -> bool:
        record, caught_up = view.record, self._following.has_caught_up
        reports = _election.canvass(self._credentials, record, self.name, has_caught_up=caught_up)
        own = self._following.holding
        objection = _election.objection(record, self.name, own, reports, has_caught_up=caught_up)
        if objection and objection != self._objection:
            log.warning("the cluster has no leader, and %s", objection)
        self._objection = objection or ""
        return bool(objection)

    def _stand(self, view: View) -> None:
        record = view.record
        if record.successor not in (None, self.name) and self._yielded_in != record.term:
            self._yielded_in, self._yields_until = record.term, time.monotonic() + YIELD_FOR
        if time.monotonic() < self._yields_until:
            return
        self._open_log()
        if not _election.may_lead(record, self.name, self._following.holding) or self._is_opposed(
            view
        ):
            return
        self._following.save_what_is_heard()  # a win that it cannot save would only depose a leader
        term = max(record.term, self._following.holding.epoch) + 1
        lease = self._registry.etcd.grant(LEASE_SECONDS)
        elected = structs.replace(record, term=term, leader=self.name, successor=None)
        won, has_led = None, False
        try:
            if won := self._write_record(view, elected, lease):
                self._has_room = True
                has_led = self._lead(won, lease)
        finally:
            if not has_led:  # a try that got no answer may have won, even if the next was refused
                with contextlib.suppress(ClusterError):  # it runs out anyway
                    self._registry.etcd.revoke(lease)
            if won and not self._closing.is_set():
                self._open_log()

    def _open_log(self) -> None:
        try:
            self._following.open()
        except ClusterError as error:
            raise _StopError(error) from None

    def _lead(self, view: View, lease: int) -> bool:
        """Returns whether it has, and so has given up the lease."""
        replica = self._following.lend(view.record.term)
        if not (replica and _election.may_lead(view.record, self.name, self._following.holding)):
            return False
        parts = Parts(
            self._registry,
            self._credentials,
            self._directory,
            self._following,
            self._read_view,
            self._write_record,
            self._closing,
            self._offer,
        )
        self._leadership = leadership = Leadership(parts, view, replica)
        try:
            leadership.run(lease)
        finally:
            self._following.holding = leadership.holding()  # until the log is open again
            self._leadership = None
        self._yields_until = time.monotonic() + YIELD_FOR
        return True
