"""Stores that are replicated on several machines. docs/cluster.md is the guide."""

from spillq._data._errors import ClusterError, NotLeaderError
from spillq.cluster._cluster import Cluster, log_end
from spillq.cluster._node import Node
from spillq.cluster._settings import Tls
from spillq.cluster._status import NodeStatus, Status

__all__ = [
    "Cluster",
    "ClusterError",
    "Node",
    "NodeStatus",
    "NotLeaderError",
    "Status",
    "Tls",
    "log_end",
]
