"""How a cluster is."""

import dataclasses
from collections.abc import Mapping

from spillq.cluster._record import View


@dataclasses.dataclass(frozen=True)
class NodeStatus:
    name: str
    peer_address: str | None
    address: str | None
    lag: int | None
    """Bytes of the leader's log that it has yet to sync. None if that cannot be found out."""


@dataclasses.dataclass(frozen=True)
class Status:
    leader: str | None
    term: int
    replicas: int
    in_sync: tuple[str, ...]
    nodes: tuple[NodeStatus, ...]


def status_of(view: View, lags: Mapping[str, int]) -> Status:
    record = view.record
    leader = record.leader if view.is_leased and record.has_begun else None
    nodes = tuple(
        NodeStatus(name, member.peer_address or None, member.address, lags.get(name))
        for name, member in sorted(record.members.items())
    )
    return Status(leader, record.term, record.replicas, tuple(sorted(record.in_sync)), nodes)
