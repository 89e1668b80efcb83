"""The queues' figures, now and over the last minutes, at a bounded share of the server's time."""

import asyncio
import contextlib
import time
from array import array
from collections import deque
from collections.abc import Collection, Iterable
from typing import Any

from spillq import SpillqError, aio
from spillq.amqp._broker.broker import Broker

SAMPLES = 120
SAMPLE_INTERVAL = 5.0  # seconds, or longer if there are very many queues
FEW_QUEUES = 200  # whose figures are always read afresh
REUSE_FACTOR = 10  # beyond that, figures serve for so many times as long as they took to read
SAMPLING_FACTOR = 50
SERIES = ("ready", "unacked", "publish_rate", "ack_rate", "oldest_age")

Stats = dict[aio.Queue, Any]


def read_stats(queues: Iterable[aio.Queue]) -> Stats:
    """One that is deleted or damaged is left out."""
    found = {}
    for queue in queues:
        with contextlib.suppress(SpillqError):
            found[queue] = queue.blocking.stats()
    return found


def _point_of(stats: Any) -> tuple[float, ...]:
    rates = round(stats.enqueue_rate, 2), round(stats.completion_rate, 2)
    return stats.ready, stats.unacked, *rates, stats.oldest_age or 0


def _total_of(points: Collection[tuple[float, ...]]) -> tuple[float, ...]:
    *sums, ages = zip(*points, strict=True)
    return *map(sum, sums), max(ages)


class Figures:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._lock = asyncio.Lock()
        self._latest: Stats = {}
        self._good_until = self._cost = 0.0
        self._times: deque[float] = deque(maxlen=SAMPLES)
        # By queue, or by the name of a virtual host. Each ends with the latest sample.
        self._histories: dict[object, array[float]] = {}

    async def current(self) -> Stats:
        async with self._lock:
            vhosts = self._broker.vhosts.values()
            queues = [queue.stored for vhost in vhosts for queue in vhost.queues.table.values()]
            if len(queues) <= FEW_QUEUES or time.monotonic() >= self._good_until:
                self._latest, self._cost = await asyncio.to_thread(self._read, queues)
                self._good_until = time.monotonic() + REUSE_FACTOR * self._cost
            elif new := [queue for queue in queues if queue not in self._latest]:
                self._latest |= await asyncio.to_thread(read_stats, new)
            return self._latest

    @staticmethod
    def _read(queues: list[aio.Queue]) -> tuple[Stats, float]:
        began = time.thread_time()
        return read_stats(queues), time.thread_time() - began

    async def watch(self) -> None:
        while True:
            await self.sample()
            await asyncio.sleep(max(SAMPLE_INTERVAL, SAMPLING_FACTOR * self._cost))

    async def sample(self) -> None:
        """What has been idle for the whole time has no history, and takes no memory."""
        stats = await self.current()
        points: dict[object, tuple[float, ...]] = {}
        for name, vhost in self._broker.vhosts.items():
            queues = (queue.stored for queue in vhost.queues.table.values())
            if own := {queue: _point_of(stats[queue]) for queue in queues if queue in stats}:
                points.update(own.items())
                points[name] = _total_of(own.values())
        histories = {}
        for key, point in points.items():
            if any(point) or key in self._histories:
                history = self._histories.get(key) or array("f")
                history.extend(point)
                del history[: -SAMPLES * len(SERIES)]
                if any(history):
                    histories[key] = history
        self._histories = histories
        self._times.append(time.time())

    def history(self, keys: Iterable[object]) -> dict[str, list[float]]:
        """Of these queues or virtual hosts together."""
        count, width = len(self._times), len(SERIES)
        rows = [[(0.0,) * width] for _ in range(count)]
        for history in filter(None, map(self._histories.get, keys)):
            for row, end in zip(reversed(rows), range(len(history), 0, -width), strict=False):
                row.append(tuple(history[end - width : end]))
        totals = [*map(_total_of, rows)]
        series = {name: [each[place] for each in totals] for place, name in enumerate(SERIES)}
        return {"time": [*self._times], **series}
