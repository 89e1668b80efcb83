"""A cluster, as its nodes and its operators reach it."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from msgspec import structs

from spillq import _open
from spillq._data._errors import ClusterError
from spillq._settings import _checks
from spillq.cluster import _joining
from spillq.cluster._directory import Directory
from spillq.cluster._etcd import Etcd
from spillq.cluster._link import Credentials
from spillq.cluster._node import Node
from spillq.cluster._peers import PeerPort
from spillq.cluster._record import Member, Record, Registry, View
from spillq.cluster._settings import MAX_REPLICAS, Tls, check_name
from spillq.cluster._status import Status, status_of

POLL = 0.05


def _directory_at(path: _checks.AnyPath, **options: Any) -> Directory:
    return Directory(Path(_checks.directory(path)), _open.engine_options(**options))


def _check_replicas(replicas: int | None) -> int | None:
    return None if replicas is None else _checks.size(replicas, "replicas", 1, MAX_REPLICAS)


def log_end(path: _checks.AnyPath) -> tuple[int, int]:
    """The term and the position that the log of a stopped node reaches. Higher is better."""
    with contextlib.closing(_directory_at(path)) as directory:
        if not (directory.identity and directory.identity.lineage and directory.has_store):
            raise ClusterError(
                f"{str(directory.path)!r} holds no log of a node that is fit to use."
            )
        with contextlib.closing(directory.follow()) as replica:
            state = replica.state()
    return state.epoch, state.end


class Cluster:
    """Says where a cluster's etcd is, and how to prove that one belongs. It connects to nothing."""

    def __init__(
        self,
        name: str,
        etcd: str | Sequence[str],
        *,
        secret: str | None = None,
        tls: Tls | None = None,
        etcd_tls: Tls | None = None,
        etcd_login: tuple[str, str] | None = None,
    ) -> None:
        if not isinstance(secret, str | None):
            raise TypeError(f"secret must be a str or None, not {type(secret).__name__}")
        urls = [etcd] if isinstance(etcd, str) else list(etcd)
        self._registry = Registry(Etcd(urls, etcd_tls, etcd_login), check_name(name, "a cluster"))
        self._credentials = Credentials((secret or "").encode(), tls)

    def __repr__(self) -> str:
        return f"<spillq.cluster.Cluster {self._registry.cluster!r}>"

    def join(
        self,
        path: _checks.AnyPath,
        *,
        node: str,
        peer_address: str,
        address: str | None = None,
        replicas: int | None = None,
        new_cluster: bool = False,
        shared: bool = False,
        timeout: float | None = None,
        **options: Any,
    ) -> Node:
        """Runs a node in the directory `path`. The first to join founds the cluster.

        If etcd has other clusters, that one needs `new_cluster`. A node that has joined before
        waits up to `timeout` for an etcd that is down. `address` is where its own clients reach it.
        The `options` are those of `spillq.open`.
        """
        name, replicas = check_name(node, "a node"), _check_replicas(replicas)
        if address is not None and not (isinstance(address, str) and address.isprintable()):
            raise TypeError(f"address must be printable text or None, not {address!r}")
        new_cluster = _checks.flag(new_cluster, "new_cluster")
        timeout = None if timeout is None else _checks.number(timeout, "timeout", 0, math.inf)
        with contextlib.ExitStack() as stack:
            directory = _directory_at(path, **options)
            stack.callback(directory.close)
            directory.role = "server" if _checks.flag(shared, "shared") else None
            port = PeerPort(peer_address, self._credentials)
            stack.callback(port.close)
            request = _joining.Request(name, Member(port.address, address), replicas, new_cluster)
            view = _joining.join(self._registry, self._credentials, directory, request, timeout)
            started = Node(self._registry, self._credentials, directory, port, view)
            stack.pop_all()
        return started

    def _read(self) -> View:
        """An operator needs no secret, since etcd says who may read and write."""
        view = self._registry.require()
        if self._credentials.has_secret:
            _joining.check_secret(self._credentials, self._registry.cluster, view.record)
        return view

    def status(self) -> Status:
        view, lags = self._read(), {}
        leader, members = view.record.leader, view.record.members
        if view.is_leased and leader in members:
            with contextlib.suppress(OSError):
                where = members[leader].peer_address
                lags = self._credentials.probe(view.record.id, leader, where).lags
        return status_of(view, lags)

    def _change(self, change: Callable[[Record], Record]) -> Record:
        while True:
            view = self._read()
            if written := self._registry.write(view, change(view.record)):
                return written.record

    def hand_over(self, to: str | None = None, timeout: float = 10) -> str:
        """Has the leader step down for a node that is in sync, and returns the new leader."""

        def name_successor(record: Record) -> Record:
            others = sorted((record.in_sync.keys() & record.members.keys()) - {record.leader})
            if not others or to not in (None, *others):
                wanted = "No other node is" if to is None else f"Node {to!r} is not"
                raise ClusterError(f"{wanted} a follower that is in sync.")
            return structs.replace(record, successor=to or others[0])

        if to is not None and self.status().leader == check_name(to, "a node"):
            return to
        asked, deadline = self._change(name_successor), time.monotonic() + timeout
        while time.monotonic() < deadline:
            record = self._registry.require().record
            if record.leader and record.has_begun and record.term > asked.term:
                return record.leader
            time.sleep(POLL)
        self._change(lambda record: structs.replace(record, successor=None))
        raise ClusterError(f"Node {asked.successor!r} has not taken over within {timeout:g} s.")

    def replace(self, old: str, new: str) -> None:
        """Gives a node's place to one with another name, which may then join."""
        check_name(new, "a node")

        def swap(record: Record) -> Record:
            if old not in record.members:
                raise ClusterError(f"The cluster has no node {old!r}.")
            if new in record.members:
                raise ClusterError(f"The cluster has a node {new!r} already.")
            if old == self.status().leader:
                raise ClusterError(f"Node {old!r} leads the cluster. Hand over first.")
            if record.in_sync.keys() & record.members.keys() <= {old}:
                raise ClusterError(f"Node {old!r} is the only one with all confirmed messages.")
            others = {name: each for name, each in record.members.items() if name != old}
            return structs.replace(record, members=others | {new: Member()})

        self._change(swap)

    def refound(self, path: _checks.AnyPath, *, replicas: int | None = None) -> None:
        """Founds the cluster again from the directory of one of its nodes, which is not running.

        The stores of the other nodes are replaced as they join.
        """
        with contextlib.closing(_directory_at(path)) as directory:
            _joining.refound(
                self._registry, self._credentials, directory, _check_replicas(replicas)
            )
