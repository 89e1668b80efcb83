"""The exceptions. A wrong argument is a plain TypeError or ValueError instead."""

from typing import NamedTuple


class SpillqError(Exception):
    """The base of spillq's errors. Raised itself when a system call fails, or for a newer store."""


class StoreLockedError(SpillqError):
    """The store is already open, in this process or another."""


class StoreClosedError(SpillqError):
    """The store is closed, or the handle was inherited through fork."""


class StoreFailedError(SpillqError):
    """The disk failed in a way that leaves its state unknown. Close the store and reopen it."""


class NotLeaderError(StoreFailedError):
    """The node no longer leads its cluster. What was not confirmed may or may not be kept."""


class ClusterError(SpillqError):
    """etcd does not answer, or the cluster refuses what was asked."""


class CorruptionError(SpillqError):
    """Stored bytes are damaged."""

    file: str | None = None
    """The damaged file's name in the store's directory."""
    offset: int | None = None
    queue: str | None = None
    """The queue that was being used, if any."""
    namespace: str | None = None
    """That queue's."""
    message_id: int | None = None
    """Set if the damage is to the body of this one message."""


class DiskFullError(SpillqError):
    """There is no room for more. The store can still be drained."""


class QueueFullError(SpillqError):
    """A queue refused the message, or a producer gave up waiting."""

    retry_after: float = 1.0
    """An estimate of how many seconds it will be until the same call succeeds."""


def refusal(cause: str, retry_after: float) -> QueueFullError:
    error = QueueFullError(f"{cause}. Try again in about {retry_after:.3g} s.")
    error.retry_after = retry_after
    return error


class UnroutableError(SpillqError):
    """A mandatory message matched no queue."""


class NotFoundError(SpillqError):
    """There is no such queue or exchange, or it has been deleted."""


class ConflictError(SpillqError):
    """The name is already declared with other options."""


class StaleDeliveryError(SpillqError):
    """The delivery is already settled, or its lease or its queue is gone."""


class WouldBlockError(Exception):
    """Within spillq.aio: the call has done nothing, and has to be made in a thread."""


class NoRoom(NamedTuple):
    """Within spillq: an enqueue of so many messages has to wait for at least this much room."""

    messages: int
    length: int
    size: int


class NoRoomError(Exception):
    """Within spillq.aio: the enqueue has to wait. It carries the attempt and a NoRoom."""


class DamagedSourceError(Exception):
    """Within spillq.cluster: what the leader has sent is damaged."""
