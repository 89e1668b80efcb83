"""The steps of huey that a kill could cut in two, made safe to repeat."""

from __future__ import annotations

import contextlib
import logging
import os
from contextvars import ContextVar
from datetime import datetime
from pathlib import Path
from typing import Any

from huey import Huey
from huey.constants import WORKER_PROCESS, WORKER_THREAD
from huey.signals import SIGNAL_COMPLETE

import spillq
from spillq.contrib.huey._storage import Ending, SpillqStorage, ending

logger = logging.getLogger("huey")

BACKOFF = spillq.Backoff()
CHORD_MEMORY = 7 * 86400  # seconds for which a member that runs again finds its chord ended

_ACKED = object()
_running: ContextVar[spillq.Delivery | None] = ContextVar("running", default=None)


class SpillqHuey(Huey):  # type: ignore[misc]
    """A `Huey` whose tasks stay stored until they have run. In immediate mode it is a plain one."""

    storage_class = SpillqStorage
    _gathers_endings = False

    def __init__(
        self,
        name: str = "huey",
        *,
        path: str | os.PathLike[str] = "huey.spillq",
        blocking: bool = True,
        read_timeout: float = 1,
        delivery_limit: int | None = 20,
        **options: Any,
    ) -> None:
        super().__init__(
            name,
            path=Path(path).absolute(),
            blocking=blocking,
            read_timeout=read_timeout,
            delivery_limit=delivery_limit,
            **options,
        )

    def create_consumer(self, **options: Any) -> Any:
        worker_type = options.get("worker_type", WORKER_THREAD)
        if worker_type not in (WORKER_THREAD, WORKER_PROCESS):
            self.storage.blocking = False  # since a wait in C would hold up every greenlet
        # In the process that owns the store, three calls cost less than a transaction.
        self._gathers_endings = worker_type == WORKER_PROCESS
        return super().create_consumer(**options)

    def execute(self, task: Any, timestamp: datetime | None = None) -> Any:
        receipt = task.receipt
        if receipt is None or receipt.queue != "tasks":
            return super().execute(task, timestamp)
        token = _running.set(receipt)
        try:
            if receipt.redelivered:
                self._free_locks_of(receipt)
            value = super().execute(task, timestamp)
        except BaseException:
            self._give_back(receipt, BACKOFF.delay(receipt.delivery_count))
            raise
        finally:
            _running.reset(token)
        if task.receipt is _ACKED:
            task.receipt = None
        elif task.receipt is None:
            # It was interrupted. If the consumer is stopping, no waiting worker must start it anew.
            self._give_back(receipt, self.storage._read_timeout + 1)
        return value

    def _give_back(self, receipt: spillq.Delivery, delay: float) -> None:
        """For a task that huey will not ack, which this process would hold as long as it lives."""
        with contextlib.suppress(spillq.SpillqError):
            self.storage._open().tasks.requeue(receipt, delay=delay)

    # ---- The end of a task: its result and its ack are one step, if nothing lies between ----

    def _execute(self, task: Any, timestamp: datetime) -> Any:
        if not (self._gathers_endings and self._ends_plainly(task)):
            return super()._execute(task, timestamp)
        token = ending.set(end := Ending(self.storage, task))
        try:
            value = super()._execute(task, timestamp)
        finally:
            ending.reset(token)
        if end.has_begun and task.receipt is not None:
            end.commit()
            task.receipt = _ACKED
        return value

    def _ends_plainly(self, task: Any) -> bool:
        """Whatever follows a task must find its result stored, and be done before its ack."""
        receivers = self._signal.receivers
        return (
            task.receipt is not None
            and task.receipt is _running.get()
            and not (task.on_complete or task.on_error or task.chord_config)
            and not (self._post_execute or receivers["any"] or receivers.get(SIGNAL_COMPLETE))
        )

    def restore(self, task: Any) -> Any:
        """Not through `delete`, since a task may restore itself."""
        return self.storage.delete_data(task.revoke_id)

    def delete(self, key: Any) -> Any:
        end = ending.get()
        if end is None or end.storage is not self.storage or key != end.task.revoke_id:
            return super().delete(key)
        end.has_begun = True
        return False

    # ---- Locks: a task that comes back must not be refused by the lock that it took before ----

    def put_if_empty(self, key: str, data: Any, ttl: float | None = None) -> Any:
        if (holder := _running.get()) is not None and str(key).startswith(f"{self.name}.lock."):
            data = f"message {holder.id}"
        return super().put_if_empty(key, data, ttl)

    def _free_locks_of(self, holder: spillq.Delivery) -> None:
        results = self.storage._open().results
        for key, value in results.items(f"{self.name}.lock."):
            if self.serializer.deserialize(value) == f"message {holder.id}":
                results.delete(key, if_value=value)

    # ---- The schedule: a task leaves it in the same step as it joins the queue ----

    def read_schedule(self, timestamp: datetime | None = None) -> Any:
        if not isinstance(self.storage, SpillqStorage):
            return super().read_schedule(timestamp)
        tasks = []
        for due in self.storage._open().schedule.take_due(timestamp or self._get_timestamp()):
            try:
                task = self.deserialize_task(due.body)
            except Exception:
                logger.exception("Unable to deserialize a task. It is kept for the next consumer.")
            else:
                task.receipt = due
                tasks.append(task)
        return tasks

    def enqueue(self, task: Any) -> Any:
        receipt = getattr(task, "receipt", None)
        if receipt is None or receipt.queue != "schedule":
            return super().enqueue(task)
        task.receipt = None
        try:
            with self.storage._transaction() as transaction:
                transaction.ack(receipt)
                return super().enqueue(task)
        except BaseException:
            with contextlib.suppress(spillq.SpillqError):
                self.storage._open().schedule.queue.requeue(receipt)
            raise

    # ---- Chords: huey counts the members that end, so one that ran twice would count as two ----

    def _check_chord(self, cc: Any, value: Any) -> None:
        if not isinstance(self.storage, SpillqStorage):
            super()._check_chord(cc, value)
            return
        members = self.storage._open().chords
        ended, keys = f"chord:{cc.cid}:ended", f"chord:{cc.cid}:%d"
        members.put(keys % cc.idx, self.serializer.serialize(value))
        if ended in members:
            members.delete(keys % cc.idx)
            return
        results = []
        for index in reversed(range(cc.size)):  # the last is the likeliest to be missing
            if (result := members.get(keys % index)) is None:
                return
            results.append(result)
        cc.callback.extend_data(([self.serializer.deserialize(each) for each in results[::-1]],))
        with contextlib.suppress(spillq.ConflictError), self.storage._transaction() as transaction:
            transaction.put(members, ended, b"", ttl=CHORD_MEMORY, if_absent=True)
            for index in range(cc.size):
                transaction.delete(members, keys % index)
            self.enqueue(cc.callback)
