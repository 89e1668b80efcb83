"""How each type of exchange finds the bindings that a message matches."""

from __future__ import annotations

import collections
from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import msgspec

from spillq import _checks
from spillq._routing.listing import ExchangeType
from spillq._routing.topics import Trie

if TYPE_CHECKING:
    from spillq._routing.router import Link

Key = TypeVar("Key", bound=Hashable)
Headers = Mapping[str, Any]
Condition = tuple[str, bytes | None]  # a header's name, and its value if that matters

MATCH_MODES = ("all", "any", "all-with-x", "any-with-x")


class Matcher(Protocol):
    def add(self, link: Link) -> None: ...
    def remove(self, link: Link) -> None: ...
    def match(self, key: str, headers: Headers) -> Iterable[Link]: ...


def discard(index: dict[Key, dict[Link, None]], key: Key, link: Link) -> None:
    del index[key][link]
    if not index[key]:
        del index[key]


class _Fanout:
    def __init__(self) -> None:
        self._links: dict[Link, None] = {}

    def add(self, link: Link) -> None:
        self._links[link] = None

    def remove(self, link: Link) -> None:
        del self._links[link]

    def match(self, key: str, headers: Headers) -> Iterable[Link]:
        return self._links


class _Direct:
    def __init__(self) -> None:
        self._by_key: dict[str, dict[Link, None]] = {}

    def add(self, link: Link) -> None:
        self._by_key.setdefault(link.key, {})[link] = None

    def remove(self, link: Link) -> None:
        discard(self._by_key, link.key, link)

    def match(self, key: str, headers: Headers) -> Iterable[Link]:
        return self._by_key.get(key, ())


class _Topic:
    def __init__(self) -> None:
        self._trie: Trie[Link] = Trie()

    def add(self, link: Link) -> None:
        self._trie.add(link.key, link)

    def remove(self, link: Link) -> None:
        self._trie.remove(link.key, link)

    def match(self, key: str, headers: Headers) -> Iterable[Link]:
        return self._trie.match(key)


def _value_of(value: object) -> bytes:
    """Equal only for values of one type."""
    return msgspec.msgpack.encode(value, order="sorted")


def match_mode(arguments: Headers) -> str:
    return _checks.choice(arguments.get("x-match", "all"), "x-match", MATCH_MODES)


def _conditions(arguments: Headers) -> list[Condition]:
    with_x = match_mode(arguments).endswith("-with-x")
    return [
        (name, None if value is None else _value_of(value))
        for name, value in arguments.items()
        if name != "x-match" and (with_x or not name.startswith("x-"))
    ]


class _Headers:
    """Each header counts towards the bindings that ask for it, so the others cost nothing."""

    def __init__(self) -> None:
        self._by_condition: dict[Condition, dict[Link, None]] = {}
        self._needed: dict[Link, int] = {}
        self._unconditional: dict[Link, None] = {}

    def add(self, link: Link) -> None:
        conditions = _conditions(link.arguments)
        self._needed[link] = len(conditions) if match_mode(link.arguments).startswith("all") else 1
        if self._needed[link] == 0:
            self._unconditional[link] = None
        for condition in conditions:
            self._by_condition.setdefault(condition, {})[link] = None

    def remove(self, link: Link) -> None:
        del self._needed[link]
        self._unconditional.pop(link, None)
        for condition in _conditions(link.arguments):
            discard(self._by_condition, condition, link)

    def match(self, key: str, headers: Headers) -> Iterable[Link]:
        met: collections.Counter[Link] = collections.Counter()
        for name, value in headers.items():
            for condition in ((name, None), (name, _value_of(value))):
                if links := self._by_condition.get(condition):
                    met.update(links.keys())
        return [*self._unconditional, *(link for link in met if met[link] >= self._needed[link])]


MATCHERS: dict[ExchangeType, type[Matcher]] = {
    "direct": _Direct,
    "fanout": _Fanout,
    "topic": _Topic,
    "headers": _Headers,
}
