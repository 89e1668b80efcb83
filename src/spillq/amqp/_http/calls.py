"""One request to the API: who makes it, what it names, and what that user may see."""

import functools
import math
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from aiohttp import web

from spillq.amqp._broker.accounts import Access, Login
from spillq.amqp._broker.broker import Broker
from spillq.amqp._broker.patterns import Matcher, matcher
from spillq.amqp._broker.vhosts import VirtualHost
from spillq.amqp._management import forms
from spillq.amqp._management.figures import Figures
from spillq.amqp._management.views import Json
from spillq.amqp._session.declaring import Declaring
from spillq.amqp._session.sessions import Sessions

MAX_PAGE_SIZE = 500
MAX_FILTER_TIME = 1.0  # seconds of CPU for a pattern, during which no client is served

# The tags that have each role.
_ROLES = {
    "management": {"management", "policymaker", "monitoring", "administrator"},
    "policymaker": {"policymaker", "administrator"},
    "monitoring": {"monitoring", "administrator"},
    "administrator": {"administrator"},
}

Item = TypeVar("Item")


class Refusal(Exception):
    def __init__(self, status: int, error: str, reason: str) -> None:
        super().__init__(reason)
        self.status, self.error = status, error


def not_authorised(reason: str) -> Refusal:
    return Refusal(401, "not_authorised", reason)


def missing() -> Refusal:
    return Refusal(404, "Object Not Found", "Not Found")


def found(item: Item | None) -> Item:
    if item is None:
        raise missing()
    return item


def made(*, is_new: bool) -> web.Response:
    return web.Response(status=201 if is_new else 204)


@dataclass
class Node:
    broker: Broker
    sessions: Sessions
    figures: Figures
    ports: Mapping[str, int]  # by protocol
    started: float = field(default_factory=time.monotonic)


class Call:
    def __init__(self, node: Node, request: web.Request, login: Login) -> None:
        self.node = node
        self.broker = node.broker
        self.login = login
        self.path: Mapping[str, str] = request.match_info
        self.query = request.query
        self.headers = request.headers
        self._request = request
        self._columns = [name for name in self.query.get("columns", "").split(",") if name]
        self._is_listing = False

    def has_role(self, role: str) -> bool:
        return not _ROLES[role].isdisjoint(self.login.tags)

    def access_to(self, vhost: str) -> Access:
        return Access(self.broker.records, self.login, vhost)

    def vhost(self, *, unless: str | None = None) -> VirtualHost:
        """The one in the path. The user needs a permission in it, `unless` it has that role."""
        name = self.path["vhost"]
        if not self.access_to(name).permission and not (unless and self.has_role(unless)):
            raise not_authorised("User not authorised to access virtual host")
        return found(self.broker.vhosts.get(name))

    def vhosts(self, *, unless: str = "monitoring") -> list[VirtualHost]:
        """The one in the path, or else all that the user may see."""
        if "vhost" in self.path:
            return [self.vhost(unless=unless)]
        return [
            vhost
            for name, vhost in sorted(self.broker.vhosts.items())
            if self.has_role(unless) or self.access_to(name).permission
        ]

    def declaring(self) -> Declaring:
        vhost = self.vhost()
        return Declaring(vhost, self.access_to(vhost.name), None, lambda *_: None)

    def flag(self, name: str) -> bool:
        return self.query.get(name) == "true"

    async def body(self, **from_path: str) -> Json:
        """Whatever it says, the path decides what is meant."""
        try:
            return forms.parse_json(await self._request.read() or b"{}") | from_path
        except ValueError as error:
            raise ValueError(f"the body cannot be read: {error}") from None

    def chosen_from(self, answer: object) -> object:
        """The columns of a single object. A listing has chosen those of its items."""
        if self._columns and isinstance(answer, dict) and not self._is_listing:
            return _only(answer, self._columns)
        return answer

    def listing(self, rows: Sequence[Json]) -> object:
        return self.lazy_listing(rows, lambda row: row, {})

    def lazy_listing(
        self,
        items: Sequence[Item],
        describe: Callable[[Item], Json],
        keys: Mapping[str, Callable[[Item], Any]],
    ) -> object:
        """Filters, sorts and pages. If `keys` has the fields for that, only a page is described."""

        def getter(name: str) -> Callable[[Item], Any]:
            return keys.get(name) or (lambda item: _dig(describe(item), name))

        query, total = self.query, len(items)
        if text := query.get("name"):
            matches, name_of = _filter(text, is_pattern=self.flag("use_regex")), getter("name")
            items = [item for item in items if matches(name_of(item) or "")]
        key = getter(query.get("sort") or "name")
        items = sorted(items, key=lambda item: _rank(key(item)), reverse=self.flag("sort_reverse"))
        columns, self._is_listing = self._columns, True
        show = (lambda item: _only(describe(item), columns)) if columns else describe
        if "page" not in query:
            return [*map(show, items)]
        page, size = self._number("page", 1, 1 << 31), self._number("page_size", 100, MAX_PAGE_SIZE)
        pages = math.ceil(len(items) / size)
        if page > max(pages, 1):
            raise Refusal(400, "bad_request", "page_out_of_range")
        shown = [*map(show, items[(page - 1) * size : page * size])]
        return {
            "items": shown,
            "item_count": len(shown),
            "filtered_count": len(items),
            "total_count": total,
            "page": page,
            "page_size": size,
            "page_count": pages,
        }

    def _number(self, name: str, default: int, most: int) -> int:
        text = self.query.get(name, str(default))
        if not text.isdecimal() or not 1 <= int(text) <= most:
            raise ValueError(f"{name} must be from 1 to {most}")
        return int(text)


def _filter(text: str, *, is_pattern: bool) -> Matcher:
    if not is_pattern:
        return lambda name: text.lower() in name.lower()
    matches, deadline = matcher(text), time.thread_time() + MAX_FILTER_TIME

    def matches_in_time(name: str) -> bool:
        if time.thread_time() > deadline:
            raise ValueError("the pattern takes too long for so many names")
        return matches(name)

    return matches_in_time


def _dig(row: Json, path: str) -> Any:
    def step(value: Any, name: str) -> Any:
        return value.get(name) if isinstance(value, dict) else None

    return functools.reduce(step, path.split("."), row)


def _rank(value: object) -> tuple[int, Any]:
    """An order over values of any types."""
    if isinstance(value, int | float):
        return 1, value
    return (0, 0) if value is None else (2, str(value))


def _only(row: Json, columns: list[str]) -> Json:
    chosen: Json = {}
    for column in columns:
        if (value := _dig(row, column)) is not None:
            *outer, name = column.split(".")
            functools.reduce(lambda at, step: at.setdefault(step, {}), outer, chosen)[name] = value
    return chosen


Handler = Callable[[Call], Awaitable[object]]


class Route(NamedTuple):
    method: str
    path: str  # after /api/
    role: str
    handler: Handler


class Routes(list[Route]):
    def add(
        self, method: str, *paths: str, role: str = "management"
    ) -> Callable[[Handler], Handler]:
        """A handler returns what goes out as JSON, or None for 204, or a response."""

        def register(handler: Handler) -> Handler:
            self.extend(Route(method, path, role, handler) for path in paths)
            return handler

        return register
