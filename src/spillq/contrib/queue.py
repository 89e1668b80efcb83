"""The standard library's `queue.Queue`, with its items in a store."""

from __future__ import annotations

import os
import queue
import sys
import threading
from typing import Any, Protocol, Self, TypeVar

import spillq

__all__ = ["Queue"]

Item = TypeVar("Item")


class _Serializer(Protocol):
    def dumps(self, item: Any, /) -> bytes | str: ...
    def loads(self, data: bytes, /) -> Any: ...


class _Unfinished:
    """The items that one thread has taken and that are still stored, and how many are done."""

    __slots__ = ("deliveries", "done")

    def __init__(self) -> None:
        self.deliveries: list[spillq.Delivery] = []
        self.done = 0


class _OfThread(threading.local):
    def __init__(self) -> None:
        self.unfinished = _Unfinished()


class Queue(queue.Queue[Item]):
    """An item survives a kill from when `put` returns until `task_done` has been called for it.

    `task_done` names no item, so items are removed only once it is certain which are meant: when
    a thread has finished as many as it has taken, or when all threads together have.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        maxsize: int = 0,
        *,
        serializer: _Serializer | None = None,
        auto_ack: bool = False,
        **options: Any,
    ) -> None:
        if serializer is not None and not (
            hasattr(serializer, "dumps") and hasattr(serializer, "loads")
        ):
            raise TypeError("serializer must have dumps and loads, as json and pickle do")
        if options.get("shared"):
            raise ValueError("a Queue is for the threads of one process: use spillq.open to share")
        super().__init__(maxsize)
        self._serializer, self._auto_ack = serializer, auto_ack
        self._thread = _OfThread()
        self._holders: set[_Unfinished] = set()
        self._at_work = 0  # items taken and not yet done
        self._abandoned = False
        # Calls that are in the base class, where they may wait, and one for each shutdown. While
        # there are none, a call has nobody to wake, and saves most of its time by not trying.
        self._long_way = 0
        self._store = spillq.open(path, **options)
        try:
            self._items = self._store.declare_queue("items")
        except BaseException:
            self._store.close()
            raise
        self.unfinished_tasks = len(self._items)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def put(self, item: Item, block: bool = True, timeout: float | None = None) -> None:
        """Once this returns, the item survives a kill."""
        body = self._encode(item)
        with self.mutex:
            has_room = self.maxsize <= 0 or len(self._items) < self.maxsize
            if not self._long_way and (timeout is None or timeout >= 0) and has_room:
                self._items.enqueue(body)
                self.unfinished_tasks += 1
                return
            self._long_way += 1
        try:
            super().put(body, block, timeout)
        finally:
            with self.mutex:
                self._long_way -= 1

    def get(self, block: bool = True, timeout: float | None = None) -> Item:
        """The item stays stored until `task_done`."""
        with self.mutex:
            if not self._long_way and (timeout is None or timeout >= 0) and self._items:
                return self._get()
            self._long_way += 1
        try:
            return super().get(block, timeout)
        finally:
            with self.mutex:
                self._long_way -= 1

    def task_done(self) -> None:
        """Says that an item that `get` gave has been dealt with, so that it need not come back."""
        with self.mutex:
            if self.unfinished_tasks <= 0:
                raise ValueError("task_done() called too many times")
            try:
                if self._at_work:
                    self._remove_what_is_done()
            finally:
                self._count_finished(1)

    def join(self) -> None:
        """Waits until every item has been taken and is done, also those from before this open."""
        with self.all_tasks_done:
            while self.unfinished_tasks:
                len(self._items)  # which raises once the queue is closed
                self.all_tasks_done.wait()

    if sys.version_info >= (3, 13):

        def shutdown(self, immediate: bool = False) -> None:
            """With `immediate`, the items that are left stay in the store for the next open."""
            with self.mutex:
                self._long_way += 1
            super().shutdown()
            if immediate:
                with self.mutex:
                    self._count_finished(min(self._qsize(), self.unfinished_tasks))
                    self._abandoned = True

    def sync(self) -> None:
        """Returns when all that has been done so far would survive a power cut."""
        self._store.sync()

    def close(self) -> None:
        """Calls that are waiting raise StoreClosedError, as later ones do."""
        try:
            self._store.close()
        finally:
            with self.mutex:
                for waiters in (self.not_empty, self.not_full, self.all_tasks_done):
                    waiters.notify_all()

    def _encode(self, item: Item) -> Any:
        if self._serializer is not None:
            body = self._serializer.dumps(item)
            return body.encode() if isinstance(body, str) else body
        if not isinstance(item, (bytes, bytearray, memoryview)):
            raise TypeError(
                f"an item must be bytes, not {type(item).__name__}: "
                "to put other objects, give the Queue a serializer, such as json or pickle"
            )
        return item

    # ---- These run with the mutex held ----

    def _init(self, maxsize: int) -> None:
        pass

    def _qsize(self) -> int:
        return 0 if self._abandoned else len(self._items)

    def _put(self, item: Any) -> None:
        self._items.enqueue(item)

    def _get(self) -> Item:
        try:
            delivery = self._items.fetch()
        except spillq.CorruptionError as error:
            if error.message_id is not None:
                self._pass_over()
            raise
        assert delivery is not None
        item: Any = delivery.body
        if self._serializer is not None:
            try:
                item = self._serializer.loads(item)
            except BaseException:
                self._pass_over()
                raise
        if self._auto_ack:
            self._items.ack(delivery)
        else:
            delivery.drop_payload()
            mine = self._thread.unfinished
            mine.deliveries.append(delivery)
            self._holders.add(mine)
            self._at_work += 1
        return item  # type: ignore[no-any-return]

    def _pass_over(self) -> None:
        """An item that cannot be read is kept for the next open, and holds up nobody in this."""
        self._count_finished(1)
        self.not_full.notify()

    def _count_finished(self, count: int) -> None:
        self.unfinished_tasks -= count
        if self.unfinished_tasks <= 0:
            self.all_tasks_done.notify_all()

    def _remove_what_is_done(self) -> None:
        self._at_work -= 1
        if not self._at_work:
            while self._holders:
                self._remove(self._holders.pop())
        elif (mine := self._thread.unfinished).deliveries:
            mine.done += 1
            if mine.done == len(mine.deliveries):
                self._holders.remove(mine)
                self._remove(mine)

    def _remove(self, unfinished: _Unfinished) -> None:
        unfinished.done = 0
        while unfinished.deliveries:
            self._items.ack(unfinished.deliveries.pop())
