"""spillq for asyncio: the same calls, awaitable.

A call is made on the loop if it needs no wait for the disk, and otherwise in a thread.
"""

from spillq.aio._consumer import Consumer
from spillq.aio._demand import Demand
from spillq.aio._namespace import Namespace
from spillq.aio._producer import Producer
from spillq.aio._queue import Queue
from spillq.aio._store import Store, open
from spillq.aio._table import Table
from spillq.aio._transaction import Transaction

__all__ = [
    "Consumer",
    "Demand",
    "Namespace",
    "Producer",
    "Queue",
    "Store",
    "Table",
    "Transaction",
    "open",
]
