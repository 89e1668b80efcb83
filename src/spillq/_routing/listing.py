"""The read-only objects in which a store lists its exchanges and bindings."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from spillq import _core

ExchangeType = Literal["direct", "fanout", "topic", "headers"]


class Table(Mapping[str, Any]):
    """A binding's arguments. Two are equal only if they would make the same binding."""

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


@dataclass(frozen=True, slots=True)
class Exchange:
    name: str
    type: ExchangeType
    durable: bool
    alternate: str | None


@dataclass(frozen=True, slots=True)
class Binding:
    source: str
    destination: str
    destination_type: Literal["queue", "exchange"]
    key: str
    arguments: Mapping[str, Any]
    durable: bool
