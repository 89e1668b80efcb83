"""Declaring and removing exchanges and bindings: first in the log, and then in the tables.

The caller lets one thread in at a time. Wherever Ctrl-C comes, the tables end up as the log is.
"""

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from spillq import _checks, _core
from spillq._errors import ConflictError, DiskFullError, NotFoundError
from spillq._routing import matchers, records
from spillq._routing.listing import Binding, Exchange
from spillq._routing.router import Destination, Link, Node, Router, undeclared
from spillq._table import Table, checked_copy, unpack

REMOVALS_TO_A_FRAME = 1024

Part = TypeVar("Part", Node, Link)

log = logging.getLogger("spillq")


@dataclass(slots=True)
class _Orphan:
    number: int


def _own_name(name: object, action: str) -> str:
    if checked := _checks.exchange_name(name):
        return checked
    raise ValueError(f"the default exchange '' cannot be {action}: name another exchange")


def _alternate(name: str, alternate: object, arguments: object) -> str | None:
    named = None if alternate is None else _checks.text(alternate, "alternate")
    for argument, value in checked_copy(arguments, "arguments").items():
        if argument != "alternate-exchange":
            log.warning("Exchange %r: the argument %r is ignored.", name, argument)
        elif named in (None, value):
            named = _checks.text(value, argument)
        else:
            raise ValueError(f"alternate={named!r} contradicts the argument {argument}")
    return named


class Topology:
    def __init__(self, engine: _core.Engine, router: Router) -> None:
        self._engine, self._router = engine, router

    def load(self) -> None:
        """The queues must be in the tables. A record is always later than those that it names."""
        router = self._router
        ends: dict[int, Destination] = {origin.number: origin for origin in router.queues.values()}
        orphans = []
        for number, stored in _core.declarations(self._engine).items():
            record = records.decode(stored)
            if isinstance(record, records.ExchangeRecord):
                ends[number] = node = Node(_listed(record, durable=True), number)
                router.add_exchange(node)
            elif isinstance(source := ends.get(record.source), Node) and record.destination in ends:
                arguments = unpack(record.arguments)
                router.add_link(
                    Link(source, ends[record.destination], record.key, arguments, number)
                )
            else:
                orphans.append(_Orphan(number))
        self._discard(orphans)

    def _discard(self, orphans: Sequence[Link | _Orphan]) -> None:
        """Their records mean nothing now, so on a full disk they can wait for the next open."""
        stored = [orphan for orphan in orphans if orphan.number]
        with contextlib.suppress(DiskFullError):
            for start in range(0, len(stored), REMOVALS_TO_A_FRAME):
                _core.undeclare(self._engine, stored[start : start + REMOVALS_TO_A_FRAME])

    def forget_queue(self, origin: _core.Origin) -> None:
        self._discard(self._router.remove_queue(origin))

    def _add(self, part: Part, record: bytes | None, add: Callable[[Part], None]) -> None:
        try:
            if record:
                _core.declare(self._engine, part, record)
            add(part)
        except BaseException:
            if part.number or not record:
                add(part)
            raise

    def _remove(self, part: Part, remove: Callable[[Part], list[Link] | None]) -> None:
        try:
            if part.number:
                _core.undeclare(self._engine, [part])
            orphans = remove(part)
        except BaseException:
            if not part.number:
                remove(part)
            raise
        if orphans:
            self._discard(orphans)

    # ---- Exchanges ----

    def declare_exchange(
        self,
        name: object,
        type: object,
        durable: object,
        alternate: object,
        metadata: object,
        arguments: object,
    ) -> None:
        name = _own_name(name, "declared")
        record = records.ExchangeRecord(
            name,
            _checks.choice(type, "type", tuple(matchers.MATCHERS)),
            _alternate(name, alternate, arguments),
            records.pack_metadata(metadata),
        )
        wanted = _listed(record, _checks.flag(durable, "durable"))
        if existing := self._router.exchanges.get(name):
            _check_same(existing.declared, wanted)
            return
        self._add(
            Node(wanted), record.encode() if wanted.durable else None, self._router.add_exchange
        )

    def delete_exchange(self, name: object) -> None:
        if node := self._router.exchanges.get(_own_name(name, "deleted")):
            self._remove(node, self._router.remove_exchange)

    # ---- Bindings ----

    def _link(
        self, source: object, destination: object, to_exchange: bool, key: object, arguments: object
    ) -> Link:
        exchanges = self._router.exchanges
        source = _own_name(source, "bound")
        name = _own_name(destination, "bound") if to_exchange else _checks.queue_name(destination)
        key, table = _checks.text(key, "a binding's key"), checked_copy(arguments, "arguments")
        if source not in exchanges:
            raise undeclared("exchange", source)
        if (end := exchanges.get(name) if to_exchange else self._router.queues.get(name)) is None:
            raise undeclared("exchange" if to_exchange else "queue", name)
        return Link(exchanges[source], end, key, table)

    def bind(
        self, source: object, destination: object, to_exchange: bool, key: object, arguments: object
    ) -> None:
        link = self._link(source, destination, to_exchange, key, arguments)
        if link.source.declared.type == "headers":
            matchers.match_mode(link.table())
        if link.identity in link.source.links:
            return
        durable = link.source.durable and link.destination.durable
        self._add(link, _record_of(link) if durable else None, self._router.add_link)

    def unbind(
        self, source: object, destination: object, to_exchange: bool, key: object, arguments: object
    ) -> None:
        try:
            wanted = self._link(source, destination, to_exchange, key, arguments)
        except NotFoundError:
            return
        if link := wanted.source.links.get(wanted.identity):
            self._remove(link, self._router.remove_link)

    # ---- Listing ----

    def exchanges(self) -> dict[str, Exchange]:
        return {name: node.declared for name, node in self._router.exchanges.copy().items()}

    def bindings(self, exchange: object) -> Iterator[Binding]:
        nodes = self._router.exchanges.copy()
        if exchange is not None:
            if (name := _own_name(exchange, "listed")) not in nodes:
                raise undeclared("exchange", name)
            nodes = {name: nodes[name]}
        for node in nodes.values():
            for link in list(node.links.values()):
                yield Binding(
                    node.name,
                    link.destination.name,
                    "exchange" if isinstance(link.destination, Node) else "queue",
                    link.key,
                    Table(link.arguments),
                    link.number != 0,
                )


def _listed(record: records.ExchangeRecord, durable: bool) -> Exchange:
    metadata = Table(record.metadata) if record.metadata else None
    return Exchange(record.name, record.type, durable, record.alternate, metadata)


def _record_of(link: Link) -> bytes:
    return records.BindingRecord(
        link.source.number, link.destination.number, link.key, link.arguments or None
    ).encode()


def _check_same(declared: Exchange, wanted: Exchange) -> None:
    differences = [
        f"{option}={getattr(declared, option)!r}, not {getattr(wanted, option)!r}"
        for option in ("type", "durable", "alternate", "metadata")
        if getattr(declared, option) != getattr(wanted, option)
    ]
    if differences:
        raise ConflictError(
            f"Exchange {declared.name!r} exists with {'; '.join(differences)}. Declare it with the "
            "same options, or delete it first."
        )
