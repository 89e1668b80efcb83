"""What an inspection of a store reports, as in spillq_inspect.h. Times are microseconds."""

from enum import IntEnum
from typing import Any

from msgspec import Struct


class Store(Struct, frozen=True):
    version: int
    next_id: int
    segment_size: int
    closed: bool
    has_ring: bool


class Queue(Struct, frozen=True):
    id: int
    definition: bytes
    messages: int
    body_bytes: int
    delayed: int
    dying: int
    oldest: int | None
    revived: int | None
    unchecked: bool
    outdated: bool
    is_wide: bool
    has_rows: bool


class Declaration(Struct, frozen=True):
    number: int
    text: bytes
    doubtful: bool
    unchecked: bool


class Window(Struct, frozen=True):
    queue: int
    key: bytes
    until: int


class Segment(Struct, frozen=True):
    file: str
    size: int
    capacity: int
    live_payloads: int
    live_bytes: int


class Frame(Struct, frozen=True):
    file: str
    offset: int
    position: int
    size: int
    synced: int
    payloads: int
    epoch: int


class Record(Struct, frozen=True):
    type: int
    object: int
    fields: list[int]
    text: bytes
    rows: list[int]


class Removal(IntEnum):
    ACK = 0
    REJECT = 1
    EXPIRY = 2
    CANCEL = 3
    OVERFLOW = 4
    DELIVERY_LIMIT = 5
    COALESCING = 6


class Placement(Struct, frozen=True):
    queue: int
    deadline: int | None = None
    deliveries: int = 0
    lane: int = 0
    due: int | None = None
    dying: Removal | None = None
    death_order: int = 0
    key: bytes | None = None
    rebuilt: bool = False
    doubtful: bool = False
    undercounted: bool = False
    key_unsure: bool = False
    order_lost: bool = False
    replaces: bool = False


class Details(IntEnum):
    EXACT = 0
    UNCHECKED = 1
    LOST = 2


class Envelope(Struct, frozen=True):
    headers: Any = None
    properties: bytes | None = None
    exchange: str = ""
    routing_key: str = ""
    ttl: int | None = None
    key: str | bytes | None = None
    coalesces: bool = False


class Message(Struct, frozen=True):
    id: int
    payload: bytes
    body_size: int
    priority: int
    enqueued_at: int
    placements: list[Placement]
    history: bytes = b""
    twin: int = 0
    has_later_twin: bool = False
    details: Details = Details.EXACT
    from_ring: bool = False
    history_lost: bool = False

    @property
    def body(self) -> bytes:
        return self.payload[: self.body_size]

    @property
    def envelope(self) -> bytes:
        return self.payload[self.body_size :]


class Harm(IntEnum):
    NONE = 0
    STRUCTURE = 1
    MESSAGES = 2
    HISTORY = 3
    DECLARATIONS = 4
    WINDOWS = 5


class Finding(Struct, frozen=True):
    harm: Harm
    file: str
    what: str
    offset: int = 0
    size: int = 0
    queue: int = 0
    count: int = 0
    first_id: int = 0
    last_id: int = 0
    key: bytes | None = None


class ReplicaState(Struct, frozen=True):
    """See sq_replica_state."""

    disk_id: int
    epoch: int
    end: int
    confirmed: int
    now: int
    has_damage: bool
