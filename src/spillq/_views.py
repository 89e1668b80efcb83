"""Read-only mappings of what a store holds, by name."""

from collections.abc import Callable, ItemsView, Iterator, Mapping, ValuesView
from typing import Generic, TypeVar

Member = TypeVar("Member")
Inner = TypeVar("Inner")


class View(Mapping[str, Member]):
    """Read-only. It iterates over snapshots, so other threads may declare and delete meanwhile."""

    def __init__(self, members: dict[str, Member]) -> None:
        self._members = members

    def __getitem__(self, name: str) -> Member:
        return self._members[name]

    def __len__(self) -> int:
        return len(self._members)

    def __iter__(self) -> Iterator[str]:
        return iter(self._members.copy())

    def items(self) -> ItemsView[str, Member]:
        return self._members.copy().items()

    def values(self) -> ValuesView[Member]:
        return self._members.copy().values()

    def __repr__(self) -> str:
        return repr(self._members.copy())


class RefreshingView(View[Member]):
    """Of members that another process may change."""

    def __init__(self, members: dict[str, Member], refresh: Callable[[], object]) -> None:
        self._latest, self._refresh = members, refresh

    @property
    def _members(self) -> dict[str, Member]:  # type: ignore[override]
        self._refresh()
        return self._latest


class WrappedView(Mapping[str, Member], Generic[Inner, Member]):
    """Of a View, and it wraps only the members that are asked for."""

    def __init__(self, members: Mapping[str, Inner], wrap: Callable[[Inner], Member]) -> None:
        self._members, self._wrap = members, wrap

    def __getitem__(self, name: str) -> Member:
        return self._wrap(self._members[name])

    def __len__(self) -> int:
        return len(self._members)

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def items(self) -> ItemsView[str, Member]:
        return self._snapshot().items()

    def values(self) -> ValuesView[Member]:
        return self._snapshot().values()

    def __repr__(self) -> str:
        return repr(self._snapshot())

    def _snapshot(self) -> dict[str, Member]:
        return {name: self._wrap(member) for name, member in self._members.items()}
