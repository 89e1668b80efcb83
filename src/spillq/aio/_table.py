"""A table whose calls are awaited."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from datetime import timedelta
from types import EllipsisType
from typing import TYPE_CHECKING, Any, TypeVar, overload

import spillq
from spillq import _core
from spillq._table import rows_of
from spillq.aio._runner import Runner

if TYPE_CHECKING:
    from typing_extensions import Buffer

Result = TypeVar("Result")


class Table:
    """From `aio.Store.table`."""

    def __init__(self, runner: Runner, blocking: spillq.Table) -> None:
        self._runner, self._blocking = runner, blocking
        self._on_loop = spillq.Table(
            _core.non_blocking_twin(rows_of(blocking), runner.non_blocking)
        )

    def __repr__(self) -> str:
        return f"<spillq.aio.Table {_core.origin_of(rows_of(self._blocking)).quoted}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Table) and other._blocking == self._blocking

    def __hash__(self) -> int:
        return hash(self._blocking)

    @property
    def blocking(self) -> spillq.Table:
        """The same table, for threads."""
        return self._blocking

    @property
    def name(self) -> str:
        return self._blocking.name

    @property
    def namespace(self) -> str:
        return self._blocking.namespace

    async def _call(self, call: Callable[[spillq.Table], Result]) -> Result:
        if self._runner.non_blocking.should_give_way(1):
            await asyncio.sleep(0)
        return await self._runner.change(call, self._on_loop, self._blocking)

    async def get(self, key: str | bytes) -> bytes | None:
        return await self._call(lambda table: table.get(key))

    async def put(
        self,
        key: str | bytes,
        value: Buffer,
        *,
        ttl: float | timedelta | None = None,
        if_absent: bool = False,
        if_value: Buffer | EllipsisType | None = ...,
    ) -> bool:
        return await self._call(
            lambda table: table.put(key, value, ttl=ttl, if_absent=if_absent, if_value=if_value)
        )

    async def delete(
        self, key: str | bytes, *, if_value: Buffer | EllipsisType | None = ...
    ) -> bool:
        return await self._call(lambda table: table.delete(key, if_value=if_value))

    async def length(self) -> int:
        return await self._runner.in_thread(self._blocking.__len__)

    async def clear(self) -> None:
        await self._runner.in_thread(self._blocking.clear)

    @overload
    def keys(self, prefix: str = "") -> AsyncIterator[str]: ...
    @overload
    def keys(self, prefix: bytes) -> AsyncIterator[bytes]: ...
    def keys(self, prefix: Any = "") -> AsyncIterator[Any]:
        return self._keys(_core.RowKeys(rows_of(self._blocking), prefix))

    @overload
    def items(self, prefix: str = "") -> AsyncIterator[tuple[str, bytes]]: ...
    @overload
    def items(self, prefix: bytes) -> AsyncIterator[tuple[bytes, bytes]]: ...
    def items(self, prefix: Any = "") -> AsyncIterator[Any]:
        return self._items(self.keys(prefix))

    async def _keys(self, keys: _core.RowKeys) -> AsyncIterator[Any]:
        """Nothing is read ahead, since each step tells what is present by then."""
        while (key := await self._call(lambda table: keys.advance(rows_of(table)))) is not None:
            yield key

    async def _items(self, keys: AsyncIterator[Any]) -> AsyncIterator[Any]:
        async for key in keys:
            if (value := await self.get(key)) is not None:
                yield key, value


def unwrap_table(table: object) -> Any:
    """Anything else is left for the call to refuse."""
    return table.blocking if isinstance(table, Table) else table
