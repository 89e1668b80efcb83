"""A read-only mapping like `headers`, which can be hashed and pickled."""

from collections.abc import Iterator, Mapping
from typing import Any

from spillq import _core


class Table(Mapping[str, Any]):
    """Two are equal only if they are packed alike, so 1 differs from True and 1.0."""

    __slots__ = ("_items", "_packed")

    def __init__(self, packed: bytes) -> None:
        self._packed = packed
        self._items = _core.unpack_table(packed) if packed else {}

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
