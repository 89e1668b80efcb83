"""What nodes say to each other. Whoever has dialled asks, and the other answers."""

from typing import Annotated

from msgspec import Meta, Struct

VERSION = 1

Count = Annotated[int, Meta(ge=0, le=(1 << 63) - 1)]
Epoch = Annotated[int, Meta(ge=0, lt=(1 << 32) - 1)]


class _Message(Struct, frozen=True, tag=True):
    pass


class Refused(_Message, frozen=True):
    """In place of any answer. The link ends."""

    reason: str
    blames_damage: bool = False  # in what was sent


# ---- Proving the secret ----


class Challenge(_Message, frozen=True):
    version: int
    nonce: bytes


class Proof(_Message, frozen=True):
    nonce: bytes
    mac: bytes


# ---- Asking how a node is ----


class Probe(_Message, frozen=True):
    pass


class Holding(_Message, frozen=True):
    """The log that a node has synced. It has no usable one if `disk_id` is 0."""

    disk_id: Count = 0
    lineage: str = ""
    epoch: Epoch = 0
    end: Count = 0
    confirmed: Count = 0


class Report(_Message, frozen=True):
    holding: Holding
    may_stand: bool  # for election
    lags: dict[
        str, int
    ] = {}  # from a leader, in bytes, of itself and each follower that it can reach


# ---- Leading ----


class Lead(_Message, frozen=True):
    """Answered with a Holding."""

    term: Epoch
    lineage: str
    end: Count  # of the leader's log, once the link was there
    address: str | None  # for its clients


class Cut(_Message, frozen=True):
    position: Count


class Piece(_Message, frozen=True):
    segment: Count
    capacity: Count
    position: Count
    data: bytes


class Sync(_Message, frozen=True):
    """Answered with a Synced."""

    confirmed: Count
    now: Count
    serial: Count  # of the record, for a follower that cannot reach etcd


class BeginEpoch(_Message, frozen=True):
    """Answered with a Synced."""

    epoch: Epoch


class Synced(_Message, frozen=True):
    end: Count


class FilePart(_Message, frozen=True):
    """The next bytes of a copy of the store. Each file comes whole, before the next."""

    name: Annotated[str, Meta(pattern=r"^(spillq\.index|[0-9a-f]{16}\.seg)\Z")]
    data: bytes


class EndOfCopy(_Message, frozen=True):
    """Answered with a Holding, after any number of Checking."""

    root: bytes


class Checking(_Message, frozen=True):
    pass


Message = (
    Refused
    | Challenge
    | Proof
    | Probe
    | Holding
    | Report
    | Lead
    | Cut
    | Piece
    | Sync
    | BeginEpoch
    | Synced
    | FilePart
    | EndOfCopy
    | Checking
)
