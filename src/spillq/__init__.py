"""A message-queue storage engine: one checksummed log, shared payloads and flat memory."""

from spillq._core import Delivery, ManualClock, Queue
from spillq._errors import (
    ConflictError,
    CorruptionError,
    DiskFullError,
    NotFoundError,
    QueueFullError,
    SpillqError,
    StaleDeliveryError,
    StoreClosedError,
    StoreFailedError,
    StoreLockedError,
    UnroutableError,
)
from spillq._open import open
from spillq._reports import Outcome
from spillq._store import Store

__all__ = [
    "ConflictError",
    "CorruptionError",
    "Delivery",
    "DiskFullError",
    "ManualClock",
    "NotFoundError",
    "Outcome",
    "Queue",
    "QueueFullError",
    "SpillqError",
    "StaleDeliveryError",
    "Store",
    "StoreClosedError",
    "StoreFailedError",
    "StoreLockedError",
    "UnroutableError",
    "open",
]
