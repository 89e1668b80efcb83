"""Becoming a member of a cluster, or founding it. All checks come before the first change."""

import contextlib
import logging
import secrets
import ssl
import time
from typing import NamedTuple

from msgspec import structs

from spillq._data._errors import ClusterError
from spillq.cluster._directory import Directory, Identity, new_disk_id
from spillq.cluster._etcd import OutageError
from spillq.cluster._link import Credentials
from spillq.cluster._record import Member, Record, Registry, View

DEFAULT_REPLICAS = 3
TERMS_SKIPPED = 1000  # by a new founding, to be past any that a node may have heard of
RETRY_DELAY = 0.25
MOST_LISTED = 10

log = logging.getLogger("spillq.cluster")


class Request(NamedTuple):
    """What a node joins with."""

    name: str
    member: Member
    replicas: int | None
    new_cluster: bool


def _check_identity(directory: Directory, cluster: str, name: str) -> None:
    known = directory.identity
    if known and (known.cluster, known.node) != (cluster, name):
        raise ClusterError(
            f"{str(directory.path)!r} belongs to node {known.node!r} of cluster "
            f"{known.cluster!r}, not to node {name!r} of {cluster!r}."
        )


def check_continuity(known: Identity, view: View | None) -> None:
    """Raises if etcd has forgotten what a node has heard from it."""
    if view and view.record.id != known.cluster_id:
        raise ClusterError(
            f"This directory is from another cluster that was also named {known.cluster!r}. "
            "Check the address of etcd."
        )
    if not view or view.record.term < known.term or view.record.serial < known.serial:
        raise ClusterError(
            f"etcd has {'an old' if view else 'no'} record of cluster {known.cluster!r}, in which "
            f"this node has reached term {known.term}. Check the address of etcd. If that has been "
            "wiped or restored, found the cluster again with `spillq cluster refound`."
        )


def check_secret(credentials: Credentials, cluster: str, record: Record) -> None:
    if credentials.secret_check(record.id) != record.secret_check:
        raise ClusterError(f"Cluster {cluster!r} was founded with another secret.")


def _check_credentials(credentials: Credentials, cluster: str, record: Record) -> None:
    check_secret(credentials, cluster, record)
    if credentials.has_tls != record.has_tls:
        how = "with" if record.has_tls else "without"
        raise ClusterError(f"Cluster {cluster!r} was founded {how} TLS between its nodes.")


def _check_room(record: Record, name: str, member: Member, replicas: int | None) -> None:
    if replicas not in (None, record.replicas):
        raise ClusterError(f"The cluster has {record.replicas} replicas, not {replicas}.")
    if name not in record.members and len(record.members) >= record.replicas:
        raise ClusterError(
            f"The cluster has all of its nodes: {', '.join(sorted(record.members))}. To put "
            f"{name!r} in the place of one, use `spillq cluster replace`."
        )
    for other, known in record.members.items():
        if other != name and known.peer_address == member.peer_address:
            raise ClusterError(f"Node {other!r} has the address {member.peer_address}.")


def _check_not_running(credentials: Credentials, record: Record, name: str, member: Member) -> None:
    if (address := record.members.get(name, member).peer_address) in ("", member.peer_address):
        return
    with contextlib.suppress(OSError):
        credentials.probe(record.id, name, address)
        raise ClusterError(f"Node {name!r} is running already, at {address}.")


def _check_certificate(credentials: Credentials, record: Record, name: str) -> None:
    """For a new node. One peer that accepts it is enough, since another's own may be at fault."""
    refusal = None
    for other, known in record.members.items():
        if other != name and known.peer_address:
            try:
                credentials.probe(record.id, other, known.peer_address)
            except ssl.SSLError as error:
                refusal = f"TLS with node {other!r} at {known.peer_address} fails: {error}"
            except OSError:
                continue
            else:
                return
    if refusal:
        raise ClusterError(refusal)


def _check_name_is_meant(registry: Registry) -> bool:
    """Beside other clusters, an unknown name is most likely misspelt. Returns if there are none."""
    unknown = f"etcd has no cluster named {registry.cluster!r}"
    remedy = "To found it, start its first node with --new-cluster, or new_cluster=True."
    try:
        names = registry.clusters()
    except OutageError:
        raise
    except ClusterError:
        raise ClusterError(f"{unknown}, and does not show this user its others. {remedy}") from None
    if names and registry.cluster not in names:
        listed = ", ".join(map(repr, names[:MOST_LISTED])) + ", ..." * (len(names) > MOST_LISTED)
        raise ClusterError(f"{unknown}, only {listed}. {remedy}")
    return not names


def _found(
    registry: Registry,
    directory: Directory,
    identity: Identity,
    record: Record,
    view: View | None,
    *,
    as_first: bool = False,
) -> View | None:
    """Until etcd has the record, the directory is still an ordinary store."""
    directory.set_identity(structs.replace(identity, etcd=tuple(registry.etcd.urls)))
    if written := registry.write(view, record, as_first=as_first):
        log.warning(
            "founded cluster %r, which waits for %d nodes", identity.cluster, record.majority
        )
    return written


def _first_record(
    credentials: Credentials, identity: Identity, member: Member, replicas: int
) -> Record:
    return Record(
        id=identity.cluster_id,
        lineage=identity.lineage,
        secret_check=credentials.secret_check(identity.cluster_id),
        has_tls=credentials.has_tls,
        replicas=replicas,
        serial=identity.serial + 1,
        term=identity.term,
        members={identity.node: member},
        in_sync={identity.node: identity.founding_disk_id},
    )


def _finish_founding(directory: Directory, view: View | None) -> None:
    if not directory.identity or not directory.identity.founding_disk_id:
        return
    if view and view.record.lineage == directory.identity.lineage:
        directory.adopt_store(directory.identity.founding_disk_id)
        directory.update(founding_disk_id=0)
    elif directory.identity.term == 0:  # another node was quicker, or etcd never got it
        directory.forget_identity()


def join(
    registry: Registry,
    credentials: Credentials,
    directory: Directory,
    request: Request,
    timeout: float | None,
) -> View:
    """A node waits for etcd only at an address with which it has joined before.

    It must not even follow meanwhile: a disk that was rolled back has forgotten the latest term.
    """
    _check_identity(directory, registry.cluster, request.name)
    was_there = directory.identity and {*directory.identity.etcd} & {*registry.etcd.urls}
    began, has_warned = time.monotonic(), False
    while True:
        try:
            return _join(registry, credentials, directory, request)
        except OutageError as error:
            if not was_there or (timeout is not None and time.monotonic() >= began + timeout):
                raise ClusterError(str(error)) from None
            if not has_warned:
                log.warning("this node waits to start, since %s", error)
            has_warned = True
        time.sleep(RETRY_DELAY)


def _join(
    registry: Registry, credentials: Credentials, directory: Directory, request: Request
) -> View:
    name, member, replicas, new_cluster = request
    while True:
        view = registry.read()
        _finish_founding(directory, view)
        if directory.identity:
            check_continuity(directory.identity, view)
        if view is None:
            as_first = not new_cluster and _check_name_is_meant(registry)
            if directory.has_store:
                directory.recover_store()
            ids = secrets.token_hex(16), name, secrets.token_hex(8)
            identity = Identity(registry.cluster, *ids, founding_disk_id=new_disk_id())
            record = _first_record(credentials, identity, member, replicas or DEFAULT_REPLICAS)
            _found(registry, directory, identity, record, None, as_first=as_first)
            continue
        record = view.record
        if directory.has_store and not directory.identity:
            raise ClusterError(
                f"{str(directory.path)!r} holds a store, but cluster {registry.cluster!r} has one "
                "already. Only the first node may bring a store: give this one an empty directory."
            )
        _check_credentials(credentials, registry.cluster, record)
        _check_room(record, name, member, replicas)
        _check_not_running(credentials, record, name, member)
        if record.has_tls and not directory.identity:
            _check_certificate(credentials, record, name)
        if record.members.get(name) != member:
            view = registry.write(
                view, structs.replace(record, members=record.members | {name: member})
            )
        if view:
            identity = directory.identity or Identity(registry.cluster, record.id, name)
            if identity.etcd != (urls := tuple(registry.etcd.urls)):
                directory.set_identity(structs.replace(identity, etcd=urls))
            return view


def refound(
    registry: Registry, credentials: Credentials, directory: Directory, replicas: int | None
) -> None:
    if not directory.identity or not directory.has_store:
        raise ClusterError(f"{str(directory.path)!r} is not the directory of a node with a store.")
    known = directory.identity
    _check_identity(directory, registry.cluster, known.node)
    if view := registry.read():
        if view.record.id != known.cluster_id:
            check_continuity(known, view)
        if view.is_leased:
            raise ClusterError(f"Node {view.record.leader!r} leads the cluster. Stop it first.")
    directory.recover_store()
    identity = structs.replace(
        known,
        lineage=secrets.token_hex(8),
        term=max(known.term, view.record.term if view else 0) + TERMS_SKIPPED,
        serial=max(known.serial, view.record.serial if view else 0) + TERMS_SKIPPED**2,
        founding_disk_id=new_disk_id(),
    )
    replicas = replicas or (view.record.replicas if view else DEFAULT_REPLICAS)
    record = _first_record(credentials, identity, Member(), replicas)
    if not (view := _found(registry, directory, identity, record, view)):
        raise ClusterError(
            "The cluster has changed meanwhile. Stop all of its nodes, and try again."
        )
    _finish_founding(directory, view)
