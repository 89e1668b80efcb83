"""The requests that wait, as bytes. Each download slot has its own queues."""

from __future__ import annotations

import hashlib
import logging
from collections import OrderedDict
from collections.abc import Callable
from typing import Literal, NamedTuple

import spillq

logger = logging.getLogger("spillq.contrib.scrapy")

Order = Literal["fifo", "lifo"]

LOWEST, HIGHEST = -(1 << 31), (1 << 31) - 1
MAX_SLOT_IN_NAME = 200  # bytes


class Line(NamedTuple):
    """Which queue a request waits in. At equal priority, the lesser line of a slot goes first."""

    slot: str
    is_start: bool
    order: Order

    @property
    def name(self) -> str:
        encoded = self.slot.encode()
        fits = len(encoded) <= MAX_SLOT_IN_NAME
        slot = self.slot if fits else hashlib.sha256(encoded).hexdigest()
        return f"{'start' if self.is_start else 'requests'}:{self.order}:{slot}"


class Frontier:
    def __init__(self, store: spillq.Store) -> None:
        self._store = store
        # Only the queues that have a request ready. The slot whose turn is next comes first.
        self._slots: OrderedDict[str, dict[Line, spillq.Queue]] = OrderedDict()
        self.length = 0
        for queue in list(store.queues.values()):
            if (metadata := queue.options.metadata) and "slot" in metadata:
                line = Line(metadata["slot"], metadata["is_start"], queue.options.order)
                if ready := len(queue):
                    self._slots.setdefault(line.slot, {})[line] = queue
                    self.length += ready
                else:
                    self._delete_if_unused(queue)

    def push(self, transaction: spillq.Transaction, line: Line, body: bytes, priority: int) -> None:
        """Commits the transaction."""
        queue = self._slots.get(line.slot, {}).get(line)
        if queue is None:
            queue = self._store.declare_queue(
                line.name,
                max_priority=None,
                order=line.order,
                metadata={"slot": line.slot, "is_start": line.is_start},
            )
        transaction.enqueue(queue, body, priority=max(LOWEST, min(priority, HIGHEST)))
        transaction.commit()
        self._slots.setdefault(line.slot, {})[line] = queue
        self.length += 1

    def take(self, downloads_in: Callable[[str], int]) -> spillq.Delivery | None:
        """The next request of the slot that has the fewest downloads. Equal slots take turns."""
        while self._slots:
            slot = self._least_busy(downloads_in)
            lines = self._slots[slot]
            line = _first_line(lines)
            delivery = _fetch(lines[line])
            self.length -= 1
            self._slots.move_to_end(slot)
            if not lines[line]:
                del lines[line]
                if not lines:
                    del self._slots[slot]
            if delivery is not None:
                return delivery
        return None

    def next_priority(self, downloads_in: Callable[[str], int]) -> int | None:
        """Of the request that `take` would give."""
        if not self._slots:
            return None
        return max(map(_first_priority, self._slots[self._least_busy(downloads_in)].values()))

    def remove(self, delivery: spillq.Delivery) -> None:
        queue = self._store.queues[delivery.queue]
        queue.ack(delivery)
        self._delete_if_unused(queue)

    def _least_busy(self, downloads_in: Callable[[str], int]) -> str:
        """It stops at the first idle slot, so it looks at no more than there are downloads."""
        chosen, fewest = "", None
        for slot in self._slots:
            if not (downloads := downloads_in(slot)):
                return slot
            if fewest is None or downloads < fewest:
                chosen, fewest = slot, downloads
        return chosen

    def _delete_if_unused(self, queue: spillq.Queue) -> None:
        """A broad crawl would otherwise keep a queue in memory for each site that it has left."""
        if not queue and not (stats := queue.stats()).unacked and not stats.damaged:
            self._store.delete_queue(queue.name)


def _first_line(lines: dict[Line, spillq.Queue]) -> Line:
    if len(lines) == 1:
        return next(iter(lines))
    return min(lines, key=lambda line: (-_first_priority(lines[line]), line))


def _first_priority(queue: spillq.Queue) -> int:
    try:
        first = queue.peek()
    except spillq.CorruptionError:
        return HIGHEST  # so that a fetch reports it, and sets it aside
    return LOWEST if first is None else first.priority


def _fetch(queue: spillq.Queue) -> spillq.Delivery | None:
    try:
        return queue.fetch()
    except spillq.CorruptionError as error:
        if error.message_id is None:
            raise
        logger.error("A request is damaged, and the crawl goes on without it. %s", error)
        return None
