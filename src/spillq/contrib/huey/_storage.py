"""huey's storage interface, on a namespace of a shared store."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from datetime import datetime
from pathlib import Path
from typing import Any

from huey.constants import EmptyData
from huey.storage import BaseStorage

import spillq
from spillq.contrib.huey._schedule import Schedule

Key = str | bytes

# The storage and the transaction that this thread's enqueues are to be steps of.
_gathering: ContextVar[tuple[SpillqStorage, spillq.Transaction] | None] = ContextVar(
    "gathering", default=None
)


class Ending:
    """What huey stores once a task has run: no revocation, and then any result or error."""

    __slots__ = ("has_begun", "result", "storage", "task")

    def __init__(self, storage: SpillqStorage, task: Any) -> None:
        self.storage, self.task = storage, task
        self.has_begun = False
        self.result: bytes | None = None

    def commit(self) -> None:
        """With the task's ack, in one round trip."""
        opened, task = self.storage._open(), self.task
        transaction = opened.namespace.transaction()
        transaction.delete(opened.results, task.revoke_id)
        if self.result is not None:
            transaction.put(opened.results, task.id, self.result)
        transaction.ack(task.receipt)
        transaction.commit()


# That of the task which this thread runs, if it is being gathered.
ending: ContextVar[Ending | None] = ContextVar("ending", default=None)


class Opened:
    """One huey's queues and tables."""

    def __init__(self, store: spillq.Store, name: str, delivery_limit: int | None) -> None:
        self.store, self.namespace = store, store.namespace(name)
        declare = self.namespace.declare_queue
        declare("dead")
        try:
            self.tasks = declare(
                "tasks",
                max_priority=None,
                delivery_limit=delivery_limit,
                dead_letter_exchange="",
                dead_letter_routing_key="dead",
            )
        except spillq.ConflictError:
            self.tasks = self.namespace.queues["tasks"]
            self.tasks.configure(delivery_limit=delivery_limit)
        self.schedule = Schedule(declare("schedule", max_priority=None))
        self.results = self.namespace.table("results")
        self.counters = self.namespace.table("counters")
        self.chords = self.namespace.table("chords")


class SpillqStorage(BaseStorage):  # type: ignore[misc]
    """It opens the store at its first use, and again at the first use after `close`."""

    def __init__(
        self,
        name: str,
        *,
        path: Path,
        blocking: bool,
        read_timeout: float,
        delivery_limit: int | None,
        **options: Any,
    ) -> None:
        # A misspelled option would otherwise show only at the first use, perhaps in a worker.
        inspect.signature(spillq.open).bind(path, shared=True, **options)
        super().__init__(name)
        self.blocking = blocking
        self._path = path
        self._read_timeout, self._delivery_limit = read_timeout, delivery_limit
        self._options = options
        self._opened: Opened | None = None
        self._opening = threading.Lock()

    def _open(self) -> Opened:
        if (opened := self._opened) is not None:
            return opened
        with self._opening, contextlib.ExitStack() as undo:
            if self._opened is None:
                store = undo.enter_context(spillq.open(self._path, shared=True, **self._options))
                self._opened = Opened(store, self.name, self._delivery_limit)
                undo.pop_all()
            return self._opened

    def close(self) -> bool:
        with self._opening:
            opened, self._opened = self._opened, None
        if opened is not None:
            opened.store.close()
        return opened is not None

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[spillq.Transaction]:
        """The tasks that this thread enqueues meanwhile are among its steps."""
        with self._open().namespace.transaction() as transaction:
            token = _gathering.set((self, transaction))
            try:
                yield transaction
            finally:
                _gathering.reset(token)

    # ---- Tasks ----

    def enqueue(self, data: bytes, priority: float | None = None) -> None:
        level = 0 if priority is None else int(priority)
        if priority and level != priority:
            raise ValueError(f"a task's priority must be a whole number, not {priority!r}")
        if (gathering := _gathering.get()) is not None and gathering[0] is self:
            gathering[1].enqueue(self._open().tasks, data, priority=level)
        else:
            self._open().tasks.enqueue(data, priority=level)

    def reserve(self) -> tuple[bytes, spillq.Delivery] | tuple[None, None]:
        task = self._open().tasks.fetch(self._read_timeout if self.blocking else 0)
        return (None, None) if task is None else (task.body, task)

    def ack(self, receipt: spillq.Delivery) -> None:
        self._open().tasks.ack(receipt)

    def dequeue(self) -> bytes | None:
        data, receipt = self.reserve()
        if receipt is not None:
            self.ack(receipt)
        return data

    def queue_size(self) -> int:
        return len(self._open().tasks)

    def enqueued_items(self, limit: int | None = None) -> list[bytes]:
        return [task.body for task in itertools.islice(self._open().tasks.browse(), limit)]

    def flush_queue(self) -> None:
        self._open().tasks.purge()
        self._open().tasks.purge(delayed=True)

    # ---- The schedule ----

    def add_to_schedule(self, data: bytes, ts: datetime) -> None:
        self._open().schedule.add(data, ts)

    def read_schedule(self, ts: datetime) -> list[bytes]:
        schedule = self._open().schedule
        due = schedule.take_due(ts)
        schedule.queue.ack_many(due)
        return [task.body for task in due]

    def schedule_size(self) -> int:
        return len(self._open().schedule.queue)

    def scheduled_items(self, limit: int | None = None) -> list[bytes]:
        return list(itertools.islice(self._open().schedule, limit))

    def flush_schedule(self) -> None:
        self._open().schedule.queue.purge()

    # ---- Results, revocations and locks ----

    def put_data(self, key: Key, value: bytes, is_result: bool = False) -> None:
        if is_result and (end := ending.get()) and end.has_begun and key == end.task.id:
            end.result = value
        else:
            self._open().results.put(key, value)

    def put_if_empty(self, key: Key, value: bytes, ttl: float | None = None) -> bool:
        return self._open().results.put(key, value, ttl=ttl, if_absent=True)

    def peek_data(self, key: Key) -> Any:
        value = self._open().results.get(key)
        return EmptyData if value is None else value

    def peek_many(self, keys: list[Key]) -> dict[Key, bytes]:
        results = self._open().results
        # Before each task huey asks for "r:<id>" and "rt:<name>". Mostly one look rules out both.
        is_pair = len(keys) == 2 and keys[0][:1] == keys[1][:1] == "r"
        if is_pair and next(results.keys("r"), None) is None:
            return {}
        return {key: value for key in keys if (value := results.get(key)) is not None}

    def pop_data(self, key: Key) -> Any:
        results = self._open().results
        while (value := results.get(key)) is not None:
            if results.delete(key, if_value=value):
                return value
        return EmptyData

    def delete_data(self, key: Key) -> bool:
        return self._open().results.delete(key)

    def has_data_for_key(self, key: Key) -> bool:
        return key in self._open().results

    def result_store_size(self) -> int:
        return len(self._open().results)

    def result_items(self) -> dict[str, bytes]:
        return dict(self._open().results.items())

    def flush_results(self) -> None:
        self._open().results.clear()

    # ---- Counters ----

    def incr(self, key: Key, amount: int = 1) -> int:
        counters = self._open().counters
        while True:
            old = counters.get(key)
            new = int(old or 0) + amount
            if counters.put(key, b"%d" % new, if_value=old):
                return new

    def delete_counter(self, key: Key) -> None:
        self._open().counters.delete(key)

    def flush_counters(self) -> None:
        self._open().counters.clear()
        self._open().chords.clear()
