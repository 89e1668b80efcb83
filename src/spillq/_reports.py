"""The read-only objects in which calls report."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Outcome:
    """What became of a message that was offered to several queues."""

    id: int
    accepted: int
    rejected: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class QueueStats:
    ready: int
    ready_bytes: int
    unacked: int
    damaged: int
    oldest_age: float | None
    enqueued: int
    delivered: int
    acked: int
    expired: int
    stages: None = None


@dataclass(frozen=True, slots=True)
class StoreStats:
    queues: int
    ready: int
    unacked: int
    segments: int
    live_bytes: int
    log_bytes: int
    index_bytes: int
    disk_bytes: int
    cache_bytes: int
    commits: int
    checkpoints: int
    replayed_frames: int
    appended_bytes: int
    repacked_bytes: int
    pages_read: int
    pages_written: int
    background_error: str | None
