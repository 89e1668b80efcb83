"""The read-only objects in which calls report."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Stages:
    """How many ready messages each stage has. From head to tail they are q4, q3, delta, q2, q1."""

    q1: int
    q2: int
    delta: int
    q3: int
    q4: int


@dataclass(frozen=True, slots=True)
class Waits:
    """How long messages were ready before their first delivery.

    `counts[i]` of them waited up to `bounds[i]` seconds, and longer than the bound before it.
    """

    bounds: tuple[float, ...]
    counts: tuple[int, ...]
    total_seconds: float


@dataclass(frozen=True, slots=True)
class QueueStats:
    ready: int
    ready_bytes: int
    unacked: int
    delayed: int
    dying: int
    damaged: int
    oldest_age: float | None
    enqueue_rate: float
    completion_rate: float
    drain_time: float
    waits: Waits
    blocked_seconds: float
    enqueued: int
    rejected: int
    duplicates: int
    delivered: int
    acked: int
    nacked: int
    expired: int
    dropped: int
    exhausted: int
    cancelled: int
    coalesced: int
    purged: int
    dead_lettered: int
    dead_letters_lost: int
    page_ins: int
    page_outs: int
    misses: int
    kept_in_ram: int
    loaded_bytes: int
    from_ram_bytes: int
    resident_bytes: int
    ram_target: int | None
    stages: Stages | None
    paging_error: str | None


@dataclass(frozen=True, slots=True)
class StoreStats:
    queues: int
    ready: int
    unacked: int
    unconfirmed: int
    returned: int
    blocked_seconds: float
    alarms: tuple[str, ...]
    segments: int
    live_bytes: int
    log_bytes: int
    index_bytes: int
    disk_bytes: int
    cache_bytes: int
    ring_bytes: int
    commits: int
    checkpoints: int
    replayed_frames: int
    appended_bytes: int
    repacked_bytes: int
    pages_read: int
    pages_written: int
    page_ins: int
    page_outs: int
    fsyncs: int
    bytes_written: int
    bytes_read: int
    seeks: int
    background_error: str | None
