"""Declaring and removing exchanges and bindings: first in the log, and then in the router.

The caller lets one thread in at a time. Wherever Ctrl-C comes, the router ends up as the log is.
"""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, get_args

from spillq import _core
from spillq._data._errors import ConflictError, CorruptionError, DiskFullError, NotFoundError
from spillq._routing import records
from spillq._routing.dead_letters import DeadLetters
from spillq._routing.declared import DeclaredBinding, DeclaredExchange
from spillq._routing.listing import Binding, DestinationType, Exchange, ExchangeType
from spillq._settings import _checks
from spillq._settings._table import Table, checked_copy, unpack

REMOVALS_TO_A_FRAME = 1024

Part = TypeVar("Part", DeclaredExchange, DeclaredBinding)
End = _core.Origin | DeclaredExchange

log = logging.getLogger("spillq")


def undeclare_all(engine: _core.Engine, numbers: Iterable[int]) -> None:
    stored = [records.Stored(number) for number in numbers if number]
    for start in range(0, len(stored), REMOVALS_TO_A_FRAME):
        _core.undeclare(engine, stored[start : start + REMOVALS_TO_A_FRAME])


def _own_name(name: object, action: str) -> str:
    if checked := _checks.exchange_name(name):
        return checked
    raise ValueError(f"the default exchange '' cannot be {action}: name another exchange")


def _alternate(quoted: str, alternate: object, arguments: object) -> str | None:
    named = None if alternate is None else _checks.text(alternate, "alternate")
    for argument, value in checked_copy(arguments, "arguments").items():
        if argument != "alternate-exchange":
            log.warning("Exchange %s: the argument %r is ignored.", quoted, argument)
        elif named in (None, value):
            named = _checks.text(value, argument)
        else:
            raise ValueError(f"alternate={named!r} contradicts the argument {argument}")
    return named


class Topology:
    """That of one namespace."""

    def __init__(
        self,
        engine: _core.Engine,
        router: _core.Router,
        dead_letters: DeadLetters,
        share: Callable[[DeclaredExchange | DeclaredBinding], None] | None,
    ) -> None:
        """In a shared store, `share` is told of each part that the router gains."""
        self._share = share
        self._engine, self._router, self._dead_letters = engine, router, dead_letters
        self._namespace = router.namespace

    def load(self, stored: Iterable[tuple[int, records.RoutingRecord]]) -> None:
        """The queues must be in the router. A record is always later than those that it names."""
        ends: dict[int, End] = {origin.number: origin for origin in self._router.queues.values()}
        orphans = []
        notes = []
        bindings = []
        for number, record in stored:
            try:
                if isinstance(record, records.ExchangeRecord):
                    orphans += self._load_exchange(record, number, ends)
                elif isinstance(record, records.Note):
                    notes.append((record, number))
                elif binding := self._load_binding(record, number, ends):
                    bindings += [binding] if self._share else []
                else:
                    orphans.append(number)
            except ValueError as error:
                raise CorruptionError(f"A stored exchange or binding is invalid: {error}") from None
        self._discard(orphans)
        if self._share:
            for exchange in self._router.exchanges.values():
                self._share(exchange)
            for binding in bindings:
                if self._router.number_of(binding) == binding.number:
                    self._share(binding)
        self._dead_letters.load(self._engine, notes)

    # A declaration that ran out of memory after it was logged may have been made a second time.

    def _load_exchange(
        self, record: records.ExchangeRecord, number: int, ends: dict[int, End]
    ) -> list[int]:
        """Returns the number of any record that it takes the place of."""
        if record.revises:
            revised = ends.get(record.revises)
            if not isinstance(revised, DeclaredExchange) or revised.name != record.name:
                return [number]
            outdated = revised.revision
            revise(self._router, revised, record, number)
            return [outdated]
        if earlier := self._router.exchanges.get(record.name):
            self._router.remove_exchange(earlier)
            del ends[earlier.number]
        ends[number] = exchange = declared_exchange(record, number)
        self._router.add_exchange(exchange)
        return [earlier.number, earlier.revision] if earlier else []

    def _load_binding(
        self, record: records.BindingRecord, number: int, ends: dict[int, End]
    ) -> DeclaredBinding | None:
        """None if the record is no longer needed."""
        source, end = ends.get(record.source), ends.get(record.destination)
        if not isinstance(source, DeclaredExchange) or end is None:
            return None
        binding = declared_binding(source, end, record, number)
        self._router.bind(binding)
        return binding if self._router.number_of(binding) == number else None

    def _discard(self, numbers: list[int]) -> None:
        """These records mean nothing now, so on a full disk they can wait for the next open."""
        with contextlib.suppress(DiskFullError):
            undeclare_all(self._engine, numbers)

    def _discard_orphans(self) -> None:
        """The bindings that have lost an end go a few at a time, so other threads run meanwhile."""
        while numbers := self._router.free_orphans():
            self._discard(numbers)

    def forget_queue(self, origin: _core.Origin) -> None:
        self._router.remove_queue(origin)
        self._discard_orphans()

    def _add(self, part: Part, record: bytes, durable: bool, add: Callable[[Part], None]) -> None:
        """A shared store has a number for what is transient too."""
        try:
            if durable:
                _core.declare(self._engine, part, record)
            elif self._share:
                _core.declare_transient(self._engine, part, record)
            self._add_declared(part, add)
        except BaseException:
            if part.number or not (durable or self._share):
                self._add_declared(part, add)
            raise

    def _add_declared(self, part: Part, add: Callable[[Part], None]) -> None:
        add(part)
        if self._share:
            self._share(part)

    def _remove(self, part: Part, remove: Callable[[Part], None]) -> None:
        try:
            if part.number:
                _core.undeclare(self._engine, [part])
            remove(part)
        except BaseException:
            if not part.number:
                remove(part)
            raise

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
        quoted = _core.quoted(name, self._namespace)
        record = records.ExchangeRecord(
            name,
            _checks.choice(type, "type", get_args(ExchangeType)),
            _alternate(quoted, alternate, arguments),
            records.pack_metadata(metadata),
            self._namespace,
        )
        wanted = _listed(record, _checks.flag(durable, "durable"))
        if existing := self._router.exchanges.get(name):
            _check_same(quoted, existing.listed, wanted)
            return
        self._dead_letters.before_declaring(self._engine, name)
        self._add(
            DeclaredExchange(wanted), record.encode(), wanted.durable, self._router.add_exchange
        )
        self._dead_letters.after_declaring(self._engine, name)

    def configure_exchange(self, name: object, alternate: object, metadata: object) -> None:
        name = _own_name(name, "configured")
        if (exchange := self._router.exchanges.get(name)) is None:
            raise _core.undeclared("exchange", name, self._namespace)
        listed = exchange.listed
        alternate = listed.alternate if alternate is ... else alternate
        record = records.ExchangeRecord(
            name,
            listed.type,
            None if alternate is None else _checks.text(alternate, "alternate"),
            records.pack_metadata(listed.metadata if metadata is ... else metadata),
            self._namespace,
            exchange.number,
        )
        stored, outdated = records.Stored(), exchange.revision

        def take_effect() -> None:
            revise(self._router, exchange, record, stored.number)
            if self._share:
                self._share(exchange)

        try:
            if exchange.durable:
                _core.declare(self._engine, stored, record.encode())
            elif self._share:
                _core.declare_transient(self._engine, stored, record.encode())
            take_effect()
        except BaseException:
            if stored.number:
                take_effect()
            raise
        self._discard([outdated])
        _core.routes_changed(self._engine)

    def delete_exchange(self, name: object) -> None:
        name = _own_name(name, "deleted")
        if exchange := self._router.exchanges.get(name):
            self._remove(exchange, self._router.remove_exchange)
            self._discard([exchange.revision])
            self._discard_orphans()
        self._dead_letters.after_deleting(self._engine, name)

    def clear(self) -> None:
        """Removes all that is stored of the routing. The queues must have gone."""
        for exchange in list(self._router.exchanges.values()):
            self._remove(exchange, self._router.remove_exchange)
            self._discard([exchange.revision])
        self._discard_orphans()
        self._dead_letters.remove_notes(self._engine)

    # ---- Bindings ----

    def _find_ends(
        self, source: object, destination: object, to_exchange: bool
    ) -> tuple[DeclaredExchange, End]:
        exchanges = self._router.exchanges
        source = _own_name(source, "bound")
        name = _own_name(destination, "bound") if to_exchange else _checks.queue_name(destination)
        if source not in exchanges:
            raise _core.undeclared("exchange", source, self._namespace)
        if (end := exchanges.get(name) if to_exchange else self._router.queues.get(name)) is None:
            raise _core.undeclared("exchange" if to_exchange else "queue", name, self._namespace)
        return exchanges[source], end

    def bind(
        self, source: object, destination: object, to_exchange: bool, key: object, arguments: object
    ) -> None:
        key, table = _key_and_table(key, arguments)
        exchange, end = self._find_ends(source, destination, to_exchange)
        if exchange.listed.type == "headers":
            records.check_headers_arguments(table)
        binding = _binding_between(exchange, end, key, table)
        if self._router.number_of(binding) is not None:
            return
        record = records.BindingRecord(exchange.number, end.number, key, binding.arguments or None)
        durable = exchange.durable and end.durable
        self._add(binding, record.encode(), durable, self._router.bind)
        self._dead_letters.after_binding(self._engine, exchange.listed.name, 1)

    def unbind(
        self, source: object, destination: object, to_exchange: bool, key: object, arguments: object
    ) -> None:
        key, table = _key_and_table(key, arguments)
        try:
            exchange, end = self._find_ends(source, destination, to_exchange)
        except NotFoundError:
            return
        binding = _binding_between(exchange, end, key, table)
        if (number := self._router.number_of(binding)) is not None:
            binding.number = number
            self._remove(binding, self._router.unbind)
            self._dead_letters.after_binding(self._engine, exchange.listed.name, -1)

    # ---- Listing ----

    @property
    def exchanges(self) -> dict[str, DeclaredExchange]:
        return self._router.exchanges

    def bindings(self, exchange: object) -> Iterator[Binding]:
        self._engine.refresh()
        self._router.check()
        if exchange is None:
            sources = list(self._router.exchanges)
        elif (name := _own_name(exchange, "listed")) in self._router.exchanges:
            sources = [name]
        else:
            raise _core.undeclared("exchange", name, self._namespace)
        for source in sources:
            yield from _listed_bindings(self._router.bindings(source))

    def matching_bindings(
        self, exchange: object, key: object, headers: object
    ) -> Iterator[Binding]:
        self._engine.refresh()
        return _listed_bindings(self._router.matching_bindings(exchange, key, headers))


def _is_durable(number: int) -> bool:
    return 0 < number < _core.TRANSIENT_NUMBER


def declared_exchange(record: records.ExchangeRecord, number: int) -> DeclaredExchange:
    return DeclaredExchange(_listed(record, _is_durable(number)), number)


def revise(
    router: _core.Router, exchange: DeclaredExchange, record: records.ExchangeRecord, number: int
) -> None:
    router.set_alternate(exchange.name, record.alternate)
    exchange.listed, exchange.revision = _listed(record, exchange.durable), number


def declared_binding(
    source: DeclaredExchange, end: End, record: records.BindingRecord, number: int
) -> DeclaredBinding:
    binding = _binding_between(source, end, record.key, unpack(record.arguments))
    binding.number = number
    return binding


def _listed_bindings(rows: Iterable[tuple[str, str, bool, str, bytes, int]]) -> Iterator[Binding]:
    for source, destination, to_exchange, key, arguments, number in rows:
        kind: DestinationType = "exchange" if to_exchange else "queue"
        yield Binding(source, destination, kind, key, Table(arguments), _is_durable(number))


def _key_and_table(key: object, arguments: object) -> tuple[str, dict[str, Any]]:
    return _checks.text(key, "a binding's key"), checked_copy(arguments, "arguments")


def _binding_between(
    source: DeclaredExchange, end: End, key: str, table: dict[str, Any]
) -> DeclaredBinding:
    to_exchange = isinstance(end, DeclaredExchange)
    return DeclaredBinding(source.name, end.name, to_exchange, key, records.pack_arguments(table))


def _listed(record: records.ExchangeRecord, durable: bool) -> Exchange:
    metadata = Table(record.metadata) if record.metadata else None
    return Exchange(record.name, record.type, durable, record.alternate, metadata)


def _check_same(quoted: str, declared: Exchange, wanted: Exchange) -> None:
    differences = [
        f"{option}={getattr(declared, option)!r}, not {getattr(wanted, option)!r}"
        for option in ("type", "durable", "alternate", "metadata")
        if getattr(declared, option) != getattr(wanted, option)
    ]
    if differences:
        raise ConflictError(
            f"Exchange {quoted} exists with {'; '.join(differences)}. Declare it with the "
            "same options, or delete it first."
        )
