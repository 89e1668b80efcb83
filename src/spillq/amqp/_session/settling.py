"""How a channel's unacked deliveries are settled."""

import functools
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple, Protocol

from spillq import aio
from spillq.amqp._codec import Receipts, Unacked

MAX_UNACKED = 1 << 18  # on a channel, whatever its prefetch

Verdict = Callable[[Receipts, object], None]
ACK: Verdict = Receipts.ack
REQUEUE: Verdict = Receipts.requeue
REJECT: Verdict = Receipts.reject


class Holder(Protocol):
    @property
    def stored(self) -> aio.Queue: ...

    def note_settled(self, count: int) -> None: ...


class Getter(NamedTuple):
    """Holds what basic.get has taken from a queue, which counts against no prefetch."""

    stored: aio.Queue

    def note_settled(self, count: int) -> None:
        pass


Taken = dict[Holder, Receipts]


def take_all(unacked: Unacked) -> Taken:
    taken: Taken = {}
    unacked.take(0, True, taken)
    return taken


def by_queue(taken: Iterable[tuple[Holder, Receipts]]) -> dict[aio.Queue, Receipts]:
    """So that a queue's deliveries go back in one step, whichever consumers held them."""
    batches: defaultdict[aio.Queue, Receipts] = defaultdict(Receipts)
    for holder, receipts in taken:
        batches[holder.stored].join(receipts)
    return batches


def carry_out(queue: aio.Queue, receipts: Receipts, verdict: Verdict) -> Awaitable[None]:
    return queue.run_batch(functools.partial(verdict, receipts))


async def settle(unacked: Unacked, taken: Taken, verdict: Verdict) -> None:
    """If the store refuses, they stay unacked, and go back when the channel closes."""
    try:
        for queue, receipts in by_queue(taken.items()).items():
            await carry_out(queue, receipts, verdict)
    except BaseException:
        unacked.put_back([*taken.items()])
        raise
    for holder, receipts in taken.items():
        holder.note_settled(len(receipts))
