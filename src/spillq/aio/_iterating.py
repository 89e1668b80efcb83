"""Browsing what may have to be read from the disk."""

import functools
from collections.abc import AsyncIterator, Iterator

from spillq import _core
from spillq._data._errors import CorruptionError
from spillq.aio._runner import Runner

BATCH = 64
BATCH_BYTES = 1 << 20  # a batch ends with the message that reaches this


def _read_ahead(waiting: Iterator[_core.Delivery], batch: list[_core.Delivery]) -> bool:
    """Returns whether there may be more."""
    size = 0
    for delivery in waiting:
        batch.append(delivery)
        size += _core.payload_size(delivery)
        if len(batch) == BATCH or size >= BATCH_BYTES:
            return True
    return False


async def browse_in_thread(
    runner: Runner, waiting: Iterator[_core.Delivery]
) -> AsyncIterator[_core.Delivery]:
    has_more = True
    while has_more:
        batch: list[_core.Delivery] = []
        try:
            has_more = await runner.in_thread(functools.partial(_read_ahead, waiting, batch))
        except CorruptionError:
            for delivery in batch:
                yield delivery
            raise
        for delivery in batch:
            yield delivery
