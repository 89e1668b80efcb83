"""How each type of exchange finds the bindings that a message matches."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import msgspec

from spillq import _checks
from spillq._routing.listing import ExchangeType
from spillq._routing.topics import Trie

if TYPE_CHECKING:
    from spillq._routing.router import Link

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")
Headers = Mapping[str, Any]
Condition = tuple[str, bytes | None]  # a header's name, and its value if that matters

MATCH_MODES = ("all", "any", "all-with-x", "any-with-x")


class Matcher(Protocol):
    """Adding or removing a second time finishes a first that was cut short, and does no more."""

    def add(self, link: Link) -> None: ...
    def remove(self, link: Link) -> None: ...
    def match(self, key: str, headers: Headers) -> list[Link]: ...


def discard(index: dict[Key, dict[Link, Value]], key: Key, link: Link) -> None:
    if (links := index.get(key)) is not None:
        links.pop(link, None)
        if not links:
            del index[key]


class _Fanout:
    def __init__(self) -> None:
        self._links: dict[Link, None] = {}

    def add(self, link: Link) -> None:
        self._links[link] = None

    def remove(self, link: Link) -> None:
        self._links.pop(link, None)

    def match(self, key: str, headers: Headers) -> list[Link]:
        return list(self._links)


class _Direct:
    def __init__(self) -> None:
        self._by_key: dict[str, dict[Link, None]] = {}

    def add(self, link: Link) -> None:
        self._by_key.setdefault(link.key, {})[link] = None

    def remove(self, link: Link) -> None:
        discard(self._by_key, link.key, link)

    def match(self, key: str, headers: Headers) -> list[Link]:
        return list(self._by_key.get(key, ()))


class _Topic:
    def __init__(self) -> None:
        self._trie: Trie[Link] = Trie()

    def add(self, link: Link) -> None:
        self._trie.add(link.key, link)

    def remove(self, link: Link) -> None:
        self._trie.remove(link.key, link)

    def match(self, key: str, headers: Headers) -> list[Link]:
        return self._trie.match(key)


def _value_of(value: object) -> bytes:
    """Equal only for values of one type, except that a header's text equals its bytes."""
    if isinstance(value, str):
        value = value.encode()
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
    """A binding is filed under each condition of an `any`, and under the rarest of an `all`. So a
    header that many bindings share does not make a message look at each of them."""

    def __init__(self) -> None:
        # With each binding are the conditions that must be met as well.
        self._filed: dict[Condition | None, dict[Link, tuple[Condition, ...]]] = {}

    def add(self, link: Link) -> None:
        arguments = link.table()
        conditions = _conditions(arguments)
        if match_mode(arguments).startswith("any"):
            for condition in conditions:
                self._filed.setdefault(condition, {})[link] = ()
        else:
            rarest = min(conditions, key=lambda each: len(self._filed.get(each, ())), default=None)
            rest = tuple(condition for condition in conditions if condition != rarest)
            self._filed.setdefault(rarest, {})[link] = rest

    def remove(self, link: Link) -> None:
        for condition in (None, *_conditions(link.table())):
            discard(self._filed, condition, link)

    def match(self, key: str, headers: Headers) -> list[Link]:
        met: dict[Condition | None, None] = {None: None}
        for name, value in headers.items():
            met[name, None] = met[name, _value_of(value)] = None
        return [
            link
            for condition in met
            if (links := self._filed.get(condition))
            for link, rest in links.copy().items()
            if all(map(met.__contains__, rest))
        ]


MATCHERS: dict[ExchangeType, type[Matcher]] = {
    "direct": _Direct,
    "fanout": _Fanout,
    "topic": _Topic,
    "headers": _Headers,
}
