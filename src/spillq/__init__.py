"""A message-queue storage engine: one checksummed log, shared payloads and flat memory."""

from spillq import paging
from spillq._core import Delivery, ManualClock, Outcome, Queue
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
from spillq._include import get_include
from spillq._open import open
from spillq._store import Store
from spillq._v1 import V1

__all__ = [
    "V1",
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
    "get_include",
    "open",
    "paging",
]
