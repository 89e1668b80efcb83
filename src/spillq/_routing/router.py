"""The routing tables, and the cache of routes that `publish` reads without a Python frame."""

from __future__ import annotations

import threading
from typing import Any

from spillq import _checks, _core
from spillq._errors import NotFoundError
from spillq._routing import matchers
from spillq._routing.listing import Exchange
from spillq._table import unpack

# The cache is emptied once it has taken this many routes, and one more for each queue and binding.
SPARE_ROUTES = 1 << 14
PLACES_TO_A_ROUTE = 16  # so many queues in a route weigh as much as another route


def undeclared(kind: str, name: str) -> NotFoundError:
    return NotFoundError(f"There is no {kind} {name!r}. Declare it first.")


class Node:
    """An exchange in the tables."""

    __slots__ = ("declared", "links", "matcher", "number")

    def __init__(self, declared: Exchange, number: int = 0) -> None:
        self.declared = declared
        self.number = number  # of its stored record, or 0
        self.matcher = matchers.MATCHERS[declared.type]()
        self.links: dict[tuple[Destination, str, bytes], Link] = {}  # by identity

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
        self.arguments = _checks.canonical(arguments) if arguments else b""
        self.identity = (destination, key, self.arguments)
        self.number = number

    def table(self) -> dict[str, Any]:
        return unpack(self.arguments)


class Router:
    """Its lock is held only for one lookup or one change in memory, never while the disk works.

    A change that Ctrl-C has cut short is finished by making it again.
    """

    def __init__(self) -> None:
        self.cache: dict[str, dict[str, _core.Route]] = {}
        self.exchanges: dict[str, Node] = {}
        self.queues: dict[str, _core.Origin] = {}
        self._inbound: dict[Destination, dict[Link, None]] = {}
        # By an exchange's name, declared or not: those whose cached routes passed through it.
        self._readers: dict[str, set[str]] = {}
        self._weight = self._link_count = self._changes = 0
        self._lock = threading.RLock()

    def route(
        self,
        exchange: object,
        key: object,
        packed_headers: bytes | None,
        death_headers: dict[str, str] | None = None,
    ) -> _core.Route:
        name, key = _checks.exchange_name(exchange), _checks.text(key, "a routing key")
        with self._lock:
            if cached := self.cache.get(name, {}).get(key):
                return cached
            if name and name not in self.exchanges:
                raise undeclared("exchange", name)
            changes = self._changes
            origins, passed, by_headers = self._walk(name, key, packed_headers, death_headers or {})
            route = _core.Route(origins, name, key)
            if not by_headers:
                self._remember(name, key, route, passed)
                if changes != self._changes:  # by a finalizer or a signal handler in this thread
                    self._forget_all()
            return route

    def _walk(
        self, start: str, key: str, packed_headers: bytes | None, death_headers: dict[str, str]
    ) -> tuple[dict[_core.Origin, None], list[str], bool]:
        """The queues, the exchanges on the way, and whether the answer depends on the headers."""
        origins: dict[_core.Origin, None] = {}
        headers: dict[str, Any] | None = None
        names, seen = [start], {start}
        for name in names:
            if not name and (origin := self.queues.get(key)):
                origins[origin] = None
            if (node := self.exchanges.get(name)) is None:
                continue
            if node.declared.type == "headers" and headers is None:
                headers = unpack(packed_headers) | death_headers
            links = node.matcher.match(key, headers or {})
            onward = [] if links or node.declared.alternate is None else [node.declared.alternate]
            for link in links:
                if isinstance(link.destination, Node):
                    onward.append(link.destination.name)
                else:
                    origins[link.destination] = None
            if onward:
                names += [name for name in dict.fromkeys(onward) if name not in seen]
                seen.update(onward)
        return origins, names, headers is not None

    # ---- The cache ----

    def _remember(self, exchange: str, key: str, route: _core.Route, passed: list[str]) -> None:
        weight = len(passed) + len(route.origins) // PLACES_TO_A_ROUTE
        if self._weight + weight > SPARE_ROUTES + len(self.queues) + self._link_count:
            self._forget_all()
        self._weight += weight
        for name in passed:
            self._readers.setdefault(name, set()).add(exchange)
        self.cache.setdefault(exchange, {})[key] = route

    def _forget_all(self) -> None:
        self.cache.clear()
        self._readers.clear()
        self._weight = 0

    def _forget(self, through: str, key: str | None = None) -> None:
        """The routes through this exchange with this key, or with any."""
        self._changes += 1
        for name in list(self._readers.get(through, ())):
            if key is None:
                self.cache.pop(name, None)
            else:
                self.cache.get(name, {}).pop(key, None)
        if key is None:
            self._readers.pop(through, None)

    def _forget_through(self, link: Link) -> None:
        source = link.source.declared
        self._forget(source.name, link.key if source.type == "direct" else None)

    # ---- Changes ----

    def add_queue(self, origin: _core.Origin) -> None:
        with self._lock:
            self.queues[origin.name] = origin
            self._forget("", origin.name)

    def remove_queue(self, origin: _core.Origin) -> list[Link]:
        """Returns the bindings that went with it."""
        with self._lock:
            self.queues.pop(origin.name, None)
            self._forget("", origin.name)
        return self._remove_links(list(self._inbound.get(origin, ())))

    def add_exchange(self, node: Node) -> None:
        with self._lock:
            self.exchanges[node.name] = node
            self._forget(node.name)

    def remove_exchange(self, node: Node) -> list[Link]:
        """Returns the bindings that went with it, from it and to it."""
        inbound = self._remove_links(list(self._inbound.get(node, ())))
        with self._lock:
            self.exchanges.pop(node.name, None)
            self._forget(node.name)
        return inbound + self._remove_links(list(node.links.values()))

    def add_link(self, link: Link) -> None:
        with self._lock:
            self._link_count += link.identity not in link.source.links
            link.source.links[link.identity] = link
            self._inbound.setdefault(link.destination, {})[link] = None
            link.source.matcher.add(link)
            self._forget_through(link)

    def remove_link(self, link: Link) -> None:
        with self._lock:
            link.source.matcher.remove(link)
            self._forget_through(link)
            self._link_count -= link.source.links.pop(link.identity, None) is not None
            matchers.discard(self._inbound, link.destination, link)

    def _remove_links(self, links: list[Link]) -> list[Link]:
        for link in links:
            self.remove_link(link)
        return links
