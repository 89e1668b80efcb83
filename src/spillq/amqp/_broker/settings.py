"""What an operator decides."""

import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from spillq.cluster import Node

MIN_FRAME_MAX = 4096  # the protocol's
MAX_ALARM = 1 << 62
MAX_HTTP_CONNECTIONS = 128  # on a port, and as many again in their TLS handshakes

_RANGES = {
    "port": (0, 65_535),
    "http_port": (0, 65_535),
    "metrics_port": (0, 65_535),
    "consumer_timeout": (0.001, 315_360_000),
    "heartbeat": (0, 65_535),
    "frame_max": (MIN_FRAME_MAX, 16 << 20),
    "max_message_size": (1, 512 << 20),
    "max_channels": (1, 65_535),
    "max_connections": (1, 1_000_000),
    "handshake_timeout": (0.001, 3600),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 5672
    http_port: int | None = None
    metrics_port: int | None = None
    users: Mapping[str, str] = field(default_factory=dict, repr=False)
    tls: ssl.SSLContext | None = None
    heartbeat: int = 60
    frame_max: int = 131_072
    max_message_size: int = 128 << 20
    max_channels: int = 2047
    max_connections: int = 4096
    handshake_timeout: float = 10
    consumer_timeout: float | None = None  # seconds, for a queue that has none of its own
    alarms: Mapping[Literal["memory", "store_size", "disk_free"], int] = field(default_factory=dict)
    expiry: Literal["anywhere", "head"] = "anywhere"  # of new queues
    node: "Node | None" = None  # in a cluster

    def __post_init__(self) -> None:
        if any(limit > MAX_ALARM for limit in self.alarms.values()):
            raise ValueError(f"an alarm's size must be at most {MAX_ALARM:,} bytes")
        for name, (least, most) in _RANGES.items():
            if (value := getattr(self, name)) is not None and not least <= value <= most:
                flag = name.replace("_", "-")
                raise ValueError(f"--{flag} must be from {least:,} to {most:,}, not {value:,}")
