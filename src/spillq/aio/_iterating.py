"""Iterating over what may have to be read from the disk."""

import functools
import itertools
from collections.abc import AsyncIterator, Iterator
from typing import TypeVar

from spillq._data._errors import CorruptionError
from spillq.aio._runner import Runner

Item = TypeVar("Item")

BATCH = 64


async def iterate_in_thread(runner: Runner, items: Iterator[Item]) -> AsyncIterator[Item]:
    while True:
        batch: list[Item] = []
        try:
            await runner.in_thread(functools.partial(batch.extend, itertools.islice(items, BATCH)))
        except CorruptionError:
            for item in batch:
                yield item
            raise
        for item in batch:
            yield item
        if len(batch) < BATCH:
            return
