"""The routing tables, and the cache of routes that `publish` reads without a Python frame."""

from __future__ import annotations

import threading
from typing import Any

from spillq import _checks, _core
from spillq._errors import NotFoundError
from spillq._routing import matchers
from spillq._routing.listing import Exchange

# The cache is emptied once it has taken this many routes and places in them.
CACHE_WEIGHT = 1 << 17


class Node:
    """An exchange in the tables."""

    __slots__ = ("declared", "links", "matcher", "number", "readers")

    def __init__(self, declared: Exchange, number: int = 0) -> None:
        self.declared = declared
        self.number = number  # of its stored record, or 0
        self.matcher = matchers.MATCHERS[declared.type]()
        self.links: dict[tuple[Destination, str, bytes], Link] = {}  # by identity
        self.readers: set[str] = set()  # the exchanges whose cached routes passed through it

    @property
    def name(self) -> str:
        return self.declared.name

    @property
    def durable(self) -> bool:
        return self.declared.durable


Destination = _core.Origin | Node


class Link:
    """A binding in the tables."""

    __slots__ = ("arguments", "destination", "identity", "key", "number", "source")

    def __init__(
        self,
        source: Node,
        destination: Destination,
        key: str,
        arguments: dict[str, Any],
        number: int = 0,
    ) -> None:
        self.source, self.destination, self.key = source, destination, key
        self.arguments = arguments
        self.identity = (destination, key, _checks.canonical(arguments))
        self.number = number


class Router:
    """Its lock is held only for one lookup or one change in memory, never while the disk works."""

    def __init__(self) -> None:
        self.cache: dict[str, dict[str, _core.Route]] = {}
        self.exchanges: dict[str, Node] = {}
        self.queues: dict[str, _core.Origin] = {}
        self._inbound: dict[Destination, dict[Link, None]] = {}
        self._default_readers: set[str] = set()
        self._weight = 0
        self._lock = threading.RLock()

    def route(self, exchange: object, key: object, packed_headers: bytes | None) -> _core.Route:
        name, key = _checks.exchange_name(exchange), _checks.text(key, "a routing key")
        with self._lock:
            if name in self.cache and (cached := self.cache[name].get(key)):
                return cached
            if name and name not in self.exchanges:
                raise NotFoundError(f"There is no exchange {name!r}. Declare it first.")
            origins, by_headers = self._walk(name, key, packed_headers)
            route = _core.Route(origins, name, key)
            if not by_headers:
                self._remember(name, key, route)
            return route

    def _walk(
        self, start: str, key: str, packed_headers: bytes | None
    ) -> tuple[dict[_core.Origin, None], bool]:
        """Also says whether the answer depends on the headers."""
        origins: dict[_core.Origin, None] = {}
        headers: dict[str, Any] | None = None
        names, seen = [start], {start}
        for name in names:
            if not name:
                self._default_readers.add(start)
                if key in self.queues:
                    origins[self.queues[key]] = None
            if (node := self.exchanges.get(name)) is None:
                continue
            node.readers.add(start)
            if node.declared.type == "headers" and headers is None:
                headers = _core.unpack_table(packed_headers) if packed_headers else {}
            links = node.matcher.match(key, headers or {})
            onward = [] if links or node.declared.alternate is None else [node.declared.alternate]
            for link in links:
                if isinstance(link.destination, Node):
                    onward.append(link.destination.name)
                else:
                    origins[link.destination] = None
            names += [name for name in dict.fromkeys(onward) if name not in seen]
            seen.update(onward)
        return origins, headers is not None

    # ---- The cache ----

    def _remember(self, exchange: str, key: str, route: _core.Route) -> None:
        weight = 1 + len(route.origins) // 16
        if self._weight + weight > CACHE_WEIGHT:
            self._forget_all()
        self._weight += weight
        self.cache.setdefault(exchange, {})[key] = route

    def _forget_all(self) -> None:
        self.cache.clear()
        self._weight = 0

    def _forget(self, readers: set[str], key: str | None) -> None:
        """The routes from these exchanges with this key, or with any."""
        for name in readers:
            if key is None:
                self.cache.pop(name, None)
            elif name in self.cache:
                self.cache[name].pop(key, None)
        if key is None:
            readers.clear()

    def _forget_through(self, link: Link) -> None:
        source = link.source
        self._forget(source.readers, link.key if source.declared.type == "direct" else None)

    # ---- Changes ----

    def add_queue(self, origin: _core.Origin) -> None:
        with self._lock:
            self._forget(self._default_readers, origin.name)
            self.queues[origin.name] = origin

    def remove_queue(self, origin: _core.Origin) -> list[Link]:
        """Returns the bindings that went with it."""
        with self._lock:
            self._forget(self._default_readers, origin.name)
            self.queues.pop(origin.name, None)
        return self._remove_links(list(self._inbound.get(origin, ())))

    def add_exchange(self, node: Node) -> None:
        with self._lock:
            self._forget_all()  # it may be an alternate that was missing
            self.exchanges[node.name] = node

    def remove_exchange(self, node: Node) -> list[Link]:
        """Returns the bindings that went with it, from it and to it."""
        inbound = self._remove_links(list(self._inbound.get(node, ())))
        with self._lock:
            self._forget(node.readers, None)
            self._default_readers.discard(node.name)
            del self.exchanges[node.name]
        return inbound + self._remove_links(list(node.links.values()))

    def add_link(self, link: Link) -> None:
        with self._lock:
            self._forget_through(link)
            link.source.matcher.add(link)
            link.source.links[link.identity] = link
            self._inbound.setdefault(link.destination, {})[link] = None

    def remove_link(self, link: Link) -> None:
        with self._lock:
            self._forget_through(link)
            link.source.matcher.remove(link)
            del link.source.links[link.identity]
            matchers.discard(self._inbound, link.destination, link)

    def _remove_links(self, links: list[Link]) -> list[Link]:
        for link in links:
            self.remove_link(link)
        return links
