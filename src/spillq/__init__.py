"""A message-queue storage engine: one checksummed log, shared payloads and flat memory."""

from spillq import paging
from spillq._core import Delivery, Demand, ManualClock, Outcome, Queue
from spillq._data._errors import (
    ConflictError,
    CorruptionError,
    DiskFullError,
    NotFoundError,
    NotLeaderError,
    QueueFullError,
    SpillqError,
    StaleDeliveryError,
    StoreClosedError,
    StoreFailedError,
    StoreLockedError,
    UnroutableError,
)
from spillq._data._sizes import parse_size
from spillq._flow._alarms import Alarm
from spillq._flow._backoff import Backoff
from spillq._flow._consumer import Consumer
from spillq._flow._producer import Producer
from spillq._namespace import Namespace
from spillq._open import open
from spillq._settings._include import get_include
from spillq._settings._v1 import V1
from spillq._store import Store
from spillq._table import Table
from spillq._transaction import Transaction

__all__ = [
    "V1",
    "Alarm",
    "Backoff",
    "ConflictError",
    "Consumer",
    "CorruptionError",
    "Delivery",
    "Demand",
    "DiskFullError",
    "ManualClock",
    "Namespace",
    "NotFoundError",
    "NotLeaderError",
    "Outcome",
    "Producer",
    "Queue",
    "QueueFullError",
    "SpillqError",
    "StaleDeliveryError",
    "Store",
    "StoreClosedError",
    "StoreFailedError",
    "StoreLockedError",
    "Table",
    "Transaction",
    "UnroutableError",
    "get_include",
    "open",
    "paging",
    "parse_size",
]
