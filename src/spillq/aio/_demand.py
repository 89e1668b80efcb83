"""A consumer's demand, for tasks."""

import functools
from typing import Self

from spillq import _core
from spillq._data._errors import WouldBlockError
from spillq.aio._runner import Runner


class Demand:
    """From `aio.Queue.demand`."""

    def __init__(self, runner: Runner, blocking: _core.Demand) -> None:
        self._runner, self._blocking = runner, blocking

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def room(self) -> int:
        """How many messages it could be sent now. Setting it never waits."""
        return self._blocking.room

    @room.setter
    def room(self, room: int) -> None:
        self._blocking.room = room

    def close(self) -> None:
        """Its room ends at once. If messages are to be made ready again, a thread does that."""
        try:
            _core.close_demand(self._blocking, self._runner.non_blocking)
        except WouldBlockError:
            self._runner.later(self._blocking.close)


async def open_demand(runner: Runner, queue: _core.Queue, room: int) -> Demand:
    origins = (_core.origin_of(queue),)
    return Demand(
        runner,
        await runner.call(functools.partial(_core.open_demand, runner.engine, origins, room)),
    )
