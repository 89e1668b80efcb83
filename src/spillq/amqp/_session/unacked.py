"""A channel's unacked deliveries: their tags, and how they are settled."""

import contextlib
from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from enum import Enum, auto
from typing import Protocol

from spillq import Delivery, NotFoundError, StaleDeliveryError, aio
from spillq.amqp._wire.faults import precondition_failed

MAX_UNACKED = 1 << 18  # on a channel, whatever its prefetch


class Verdict(Enum):
    ACK = auto()
    REQUEUE = auto()
    REJECT = auto()


class Recipient(Protocol):
    def note_settled(self, count: int) -> None: ...


Entry = tuple[Delivery, aio.Queue, Recipient | None]  # basic.get has no consumer


class Unacked:
    def __init__(self) -> None:
        self.by_tag: OrderedDict[int, Entry] = OrderedDict()
        self.last_tag = 0

    def select(self, tag: int, multiple: bool) -> list[int]:
        """The tags that an ack, a nack or a reject stands for."""
        if multiple and not tag:
            return list(self.by_tag)
        if tag not in self.by_tag:
            raise precondition_failed(f"unknown delivery tag {tag}")
        if not multiple:
            return [tag]
        tags = []
        for each in self.by_tag:
            tags.append(each)
            if each == tag:
                break
        return tags

    async def settle(self, tags: list[int], verdict: Verdict) -> None:
        """If the store refuses, they stay unacked, and go back when the channel closes."""
        by_tag = self.by_tag
        await carry_out([by_tag[tag] for tag in tags], verdict)
        free_prefetch([by_tag.pop(tag) for tag in tags])


def free_prefetch(settled: Iterable[Entry]) -> None:
    counts: dict[Recipient, int] = {}
    for _, _, consumer in settled:
        if consumer:
            counts[consumer] = counts.get(consumer, 0) + 1
    for consumer, count in counts.items():
        consumer.note_settled(count)


async def carry_out(entries: list[Entry], verdict: Verdict) -> None:
    """A delivery whose queue is gone needs no verdict."""
    if verdict is not Verdict.REJECT and len(entries) > 1:
        batches: defaultdict[aio.Queue, list[Delivery]] = defaultdict(list)
        for delivery, queue, _ in entries:
            batches[queue].append(delivery)
        with contextlib.suppress(NotFoundError, StaleDeliveryError):
            for queue, batch in batches.items():
                await (queue.ack_many if verdict is Verdict.ACK else queue.requeue_many)(batch)
            return
    for delivery, queue, _ in entries:
        try:
            if verdict is Verdict.ACK:
                await queue.ack(delivery)
            elif verdict is Verdict.REQUEUE:
                await queue.requeue(delivery)
            else:
                await queue.reject(delivery)
        except (NotFoundError, StaleDeliveryError):
            continue
