"""Mappings like `headers`: the arguments of a binding, and metadata."""

from collections.abc import Iterator, Mapping
from typing import Any

from spillq import _core


def unpack(packed: bytes | None) -> dict[str, Any]:
    return _core.unpack_table(packed) if packed else {}


def checked_copy(table: object, name: str) -> dict[str, Any]:
    """In plain types. None is empty."""
    return {} if table is None else unpack(_core.pack_table(table, name))


class Table(Mapping[str, Any]):
    """Read-only, and can be hashed and pickled.

    Two are equal only if they are packed alike, so 1 differs from True and 1.0.
    """

    __slots__ = ("_items", "_packed")

    def __init__(self, packed: bytes) -> None:
        self._packed = packed
        self._items = unpack(packed)

    def __getitem__(self, name: str) -> Any:
        return self._items[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Table):
            return self._packed == other._packed
        return self._items == other

    def __hash__(self) -> int:
        return hash(self._packed)

    def __repr__(self) -> str:
        return repr(self._items)
