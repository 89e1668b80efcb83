"""A consumer for threads."""

import threading
import weakref
from collections.abc import Iterator
from datetime import timedelta
from typing import Self

from spillq import _core
from spillq._data._errors import NotFoundError
from spillq._flow._consuming import LONGEST_PAUSE, Parts
from spillq._flow._deadline import Deadline
from spillq._flow._forks import renew_in_children


class Consumer:
    """From `Store.consumer`. Several threads may share one, as a pool of workers does."""

    def __init__(self, engine: _core.Engine, parts: Parts) -> None:
        self._engine = engine
        self._closed = False
        self._begin(parts)
        renew_in_children(engine, self)

    def _begin(self, parts: Parts) -> None:
        self._parts = parts
        self._changed = threading.Condition()
        self._listening = False  # one thread waits for the pipe, and the others for that one
        self._pause = 0.0  # why the last attempt was not made, or 0
        self._abandon = weakref.finalize(self, parts.abandon)
        self._abandon.atexit = False

    def _after_fork(self) -> None:
        self._abandon.detach()
        self._begin(self._parts.afresh())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[_core.Delivery]:
        """Waits for each message, and ends when the consumer is closed."""
        while delivery := self.fetch(None):
            yield delivery

    @property
    def unacked(self) -> int:
        return len(self._parts.window)

    def fetch(self, timeout: float | timedelta | None = 0) -> _core.Delivery | None:
        """The next message, or None if there is none in time or the consumer is closed."""
        deadline = Deadline(timeout)
        self._engine.check_owner()
        with self._changed:
            try:
                return self._take_if_allowed() or self._wait_and_take(deadline)
            finally:
                self._changed.notify()

    def _wait_and_take(self, deadline: Deadline) -> _core.Delivery | None:
        with self._parts.waiting():
            while not self._closed:
                self._engine.check()
                if deadline.has_passed:  # the check brings a shared store's watches up to date
                    self._parts.rotation.leave_line()
                    return self._take_if_allowed() if self._engine.is_shared else None
                self._parts.subscribe()
                self._parts.offer_room()
                self._wait(deadline.at_most(self._pause or LONGEST_PAUSE))
                if delivery := self._take_if_allowed():
                    return delivery
        return None

    def _take_if_allowed(self) -> _core.Delivery | None:
        self._pause = self._parts.pause()
        return None if self._pause or self._closed else self._take()

    def _take(self) -> _core.Delivery | None:
        rotation = self._parts.rotation
        while (queue := rotation.next()) is not None and not self._closed:
            try:
                delivery = queue.fetch(lease=self._parts.window.lease)
            except NotFoundError:
                rotation.drop()
                continue
            if delivery and self._closed:  # by a signal handler
                queue._take_back([delivery])
            elif delivery:
                self._parts.took(queue, delivery)
                return delivery
            else:
                watch = rotation.rest(queue)
                try:
                    watch.start(self._engine)
                except BaseException:
                    rotation.wake(watch)
                    raise
        return None

    def _wait(self, seconds: float) -> None:
        if self._listening:
            self._changed.wait(seconds)
            return
        self._listening = True
        self._changed.release()
        try:
            self._parts.pipe.wait(seconds)
        finally:
            self._changed.acquire()
            self._listening = False

    def ack(self, delivery: _core.Delivery | int) -> None:
        held = self._parts.held(delivery)
        held.queue.ack(held.delivery)

    def requeue(
        self, delivery: _core.Delivery | int, *, delay: float | timedelta | None = None
    ) -> None:
        held = self._parts.held(delivery)
        held.queue.requeue(held.delivery, delay=delay)

    def reject(self, delivery: _core.Delivery | int) -> None:
        held = self._parts.held(delivery)
        held.queue.reject(held.delivery)

    def extend_lease(self, delivery: _core.Delivery | int, lease: float | timedelta | None) -> None:
        held = self._parts.held(delivery)
        held.queue.extend_lease(held.delivery, lease)

    def close(self) -> None:
        """Requeues what it holds, and ends every fetch and iteration."""
        if self._engine.is_inherited:
            return
        with self._changed:
            self._closed = True
            self._parts.pipe.notify()
            self._changed.notify_all()
            self._parts.close()
