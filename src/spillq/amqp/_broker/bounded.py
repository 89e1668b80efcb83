"""Keeps a burst of publishes from overflowing a queue whose consumers have room for it."""

import math

from spillq import SpillqError
from spillq.amqp._broker.dispatch import Dispatcher


def _rounded_down(limit: int | None) -> float:
    """To a power of two, so that there are few groups."""
    return math.inf if limit is None else 1 << limit.bit_length() >> 1


class _Group:
    """Queues with about the same limits, and what was published since they were last fed."""

    def __init__(self, max_length: float, max_bytes: float) -> None:
        self.limits = (max_length, max_bytes)
        self.dispatchers: set[Dispatcher] = set()
        self._length = self._bytes = 0

    def count(self, size: int) -> bool:
        """Whether this message might not fit."""
        self._length += 1
        self._bytes += size
        if self._length <= self.limits[0] and self._bytes <= self.limits[1]:
            return False
        self._length, self._bytes = 1, size
        return True


class BoundedQueues:
    """Those with a length limit and consumers.

    A burst is read in one turn of the loop, so they are fed from within it. The store does not
    say where it will route a message, so one for a named exchange counts against them all.
    """

    def __init__(self) -> None:
        self.members: dict[str, _Group] = {}  # by the queue's name
        self._groups: dict[tuple[float, float], _Group] = {}

    def add(self, dispatcher: Dispatcher) -> None:
        options = dispatcher.queue.options
        if options.max_length is None and options.max_bytes is None:
            return
        limits = (_rounded_down(options.max_length), _rounded_down(options.max_bytes))
        group = self.members[dispatcher.queue.name] = self._groups.setdefault(
            limits, _Group(*limits)
        )
        group.dispatchers.add(dispatcher)

    def discard(self, dispatcher: Dispatcher) -> None:
        if group := self.members.pop(dispatcher.queue.name, None):
            group.dispatchers.discard(dispatcher)
            if not group.dispatchers:
                del self._groups[group.limits]

    async def make_room(self, exchange: str, routing_key: str, size: int) -> None:
        if exchange:
            due = [group for group in self._groups.values() if group.count(size)]
        elif (only := self.members.get(routing_key)) and only.count(size):
            due = [only]
        else:
            return
        for group in due:
            for dispatcher in list(group.dispatchers):
                try:
                    while await dispatcher.queue.length() and await dispatcher.feed():
                        pass
                except (SpillqError, OSError):
                    continue  # no fault of the publisher's: the dispatcher meets and reports it
