"""The same queue on four engines, each written as a tight loop over its own interface.

An engine is opened for one pattern of work, so that it can be tuned for it:

- `calls`: enqueue, fetch and ack are a call each, and each survives `kill -9`. The peers never
  sync, while spillq goes on committing in the background.
- `batches`: the same by the batch, and each enqueued batch is on disk before it is fetched.
- `producers`: threads enqueue single messages, each on disk before its call returns.

The peers keep the head and the tail of the queue in memory, and write nothing on a fetch, where
spillq logs the delivery. Every loop compares each body that it gets with the one that is due.

CONTENDER=FILE.py:CLASS in the environment adds any `spillq.lab.Contender` as a fifth engine.
"""

import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, Protocol

from bench.engines.on_a_contender import ContenderLoops
from bench.engines.on_lmdb import LmdbLoops
from bench.engines.on_rocksdict import RocksdictQueue
from bench.engines.on_spillq import SpillqQueue
from bench.engines.on_sqlite import SqliteQueue

Pattern = Literal["calls", "batches", "producers"]


class Engine(Protocol):
    def cycle_calls(self, bodies: list[bytes]) -> None: ...
    def store_batch(self, bodies: list[bytes]) -> None: ...
    def drain_batch(self, bodies: list[bytes]) -> None: ...
    def produce(self, bodies: list[bytes]) -> None: ...
    def fill(self, bodies: list[bytes]) -> None: ...
    def contents(self) -> Iterator[bytes]: ...
    def close(self) -> None: ...


ENGINES: dict[str, Callable[[Path, Pattern], Engine]] = {
    "spillq": SpillqQueue,
    "LMDB": LmdbLoops,
    "SQLite": SqliteQueue,
    "rocksdict": RocksdictQueue,
}
if spec := os.environ.get("CONTENDER"):
    ENGINES[spec.rpartition(":")[2]] = functools.partial(ContenderLoops, spec)
