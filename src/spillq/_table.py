"""Small keyed state, which changes in one transaction with enqueues and acks."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import timedelta
from types import EllipsisType
from typing import TYPE_CHECKING, Generic, Self, TypeVar, overload

from spillq import _core

if TYPE_CHECKING:
    from typing_extensions import Buffer

Key = TypeVar("Key", str, bytes)


class Table:
    """From `Store.table`. It keeps the store open, and may be used from any thread."""

    __slots__ = ("_rows",)

    def __init__(self, rows: _core.Queue) -> None:
        if not isinstance(rows, _core.Queue) or not _core.origin_of(rows).definition.table:
            raise TypeError("a Table comes from Store.table()")
        self._rows = rows

    def __repr__(self) -> str:
        return f"<spillq.Table {_core.origin_of(self._rows).quoted}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Table) and other._rows is self._rows

    def __hash__(self) -> int:
        return hash(self._rows)

    @property
    def name(self) -> str:
        return self._rows.name

    @property
    def namespace(self) -> str:
        return self._rows.namespace

    def __len__(self) -> int:
        self._rows.sweep()
        return len(self._rows)

    def __contains__(self, key: str | bytes) -> bool:
        return self.get(key) is not None

    def __iter__(self) -> Iterator[str]:
        return self.keys()

    def get(self, key: str | bytes) -> bytes | None:
        return _core.get_row(self._rows, key)

    def put(
        self,
        key: str | bytes,
        value: Buffer,
        *,
        ttl: float | timedelta | None = None,
        if_absent: bool = False,
        if_value: Buffer | EllipsisType | None = ...,
    ) -> bool:
        """Returns whether it did, which it may not with `if_absent` or `if_value`."""
        if if_value is ...:
            return _core.put_row(self._rows, key, value, ttl, if_absent)
        if if_absent:
            raise ValueError("give one condition: either if_absent or if_value")
        if if_value is None:
            return _core.put_row(self._rows, key, value, ttl, True)
        return _core.put_row_if(self._rows, key, value, ttl, if_value)

    def delete(self, key: str | bytes, *, if_value: Buffer | EllipsisType | None = ...) -> bool:
        """Returns whether the key was there, and had `if_value` if that is given."""
        if if_value is ...:
            return _core.delete_row(self._rows, key)
        return if_value is not None and _core.delete_row_if(self._rows, key, if_value)

    def clear(self) -> None:
        self._rows.purge()

    @overload
    def keys(self, prefix: str = "") -> Iterator[str]: ...
    @overload
    def keys(self, prefix: bytes) -> Iterator[bytes]: ...
    def keys(self, prefix: str | bytes = "") -> Iterator[str | bytes]:
        """Those that start with `prefix`, as its type, and in the order of their bytes.

        A key that is not UTF-8 always comes as bytes.
        """
        return _core.RowKeys(self._rows, prefix)

    @overload
    def items(self, prefix: str = "") -> Iterator[tuple[str, bytes]]: ...
    @overload
    def items(self, prefix: bytes) -> Iterator[tuple[bytes, bytes]]: ...
    def items(self, prefix: str | bytes = "") -> Iterator[tuple[str | bytes, bytes]]:
        """The same, each with its value."""
        return _Items(self, _core.RowKeys(self._rows, prefix))


class _Items(Generic[Key]):
    """Not a generator, so that it can go on after it has reported a damaged value."""

    def __init__(self, table: Table, keys: Iterator[Key]) -> None:
        self._table = table
        self._keys: Iterator[Key] = keys

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> tuple[Key, bytes]:
        for key in self._keys:
            if (value := self._table.get(key)) is not None:
                return key, value
        raise StopIteration


def rows_of(table: object) -> _core.Queue:
    if not isinstance(table, Table):
        raise TypeError(f"table must be a Table, not {type(table).__name__}")
    return table._rows
