"""A transaction whose commit is awaited."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Self, Unpack

import spillq
from spillq import _core
from spillq._transaction import Message, Steps
from spillq.aio._queue import Duration, Queue, unwrap, unwrap_all
from spillq.aio._runner import Runner
from spillq.aio._table import Table, unwrap_table

if TYPE_CHECKING:
    from typing_extensions import Buffer


class Transaction(Steps):
    """From `aio.Store.transaction`, for `async with`. Its steps are not awaited."""

    def __init__(self, runner: Runner, router: _core.Router) -> None:
        runner.check()
        super().__init__(runner.engine, router)
        self._runner = runner

    async def __aenter__(self) -> Self:
        self._check_running()
        return self

    async def __aexit__(self, kind: object, *exception: object) -> None:
        if kind is None and not self._ended:
            await self.commit()
        self.abort()

    def enqueue(self, queue: Queue | _core.Queue, body: Buffer, **message: Unpack[Message]) -> None:
        super().enqueue(unwrap(queue), body, **message)

    def fanout(
        self, queues: Iterable[Queue | _core.Queue], body: Buffer, **message: Unpack[Message]
    ) -> None:
        super().fanout(unwrap_all(queues), body, **message)

    def ack(self, delivery: _core.Delivery | int, queue: Queue | _core.Queue | None = None) -> None:
        super().ack(delivery, unwrap(queue))

    def cancel(
        self, queue: Queue | _core.Queue, id: int | None = None, *, key: str | bytes | None = None
    ) -> None:
        super().cancel(unwrap(queue), id, key=key)

    def put(
        self,
        table: Table | spillq.Table,
        key: str | bytes,
        value: Buffer,
        *,
        ttl: Duration | None = None,
        if_absent: bool = False,
    ) -> None:
        super().put(unwrap_table(table), key, value, ttl=ttl, if_absent=if_absent)

    def delete(self, table: Table | spillq.Table, key: str | bytes) -> None:
        super().delete(unwrap_table(table), key)

    async def commit(self) -> tuple[_core.Outcome, ...]:
        self._outcomes = await self._runner.change(
            functools.partial(_core.commit, self._engine, *self._end()),
            self._runner.non_blocking,
            None,
        )
        return self._outcomes
