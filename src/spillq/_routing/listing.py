"""The read-only objects in which a store lists its exchanges and bindings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

ExchangeType = Literal["direct", "fanout", "topic", "headers"]
DestinationType = Literal["queue", "exchange"]


@dataclass(frozen=True, slots=True)
class Exchange:
    name: str
    type: ExchangeType
    durable: bool
    alternate: str | None
    metadata: Mapping[str, Any] | None


@dataclass(frozen=True, slots=True)
class Binding:
    source: str
    destination: str
    destination_type: DestinationType
    key: str
    arguments: Mapping[str, Any]
    durable: bool
