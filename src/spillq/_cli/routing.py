"""A store's namespaces, exchanges and bindings, by name where its records have numbers."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

import msgspec

from spillq import CorruptionError, _core
from spillq._cli import terminal, values
from spillq._data import _facts
from spillq._routing import records
from spillq._routing.records import BindingRecord, ExchangeRecord, NamespaceRecord
from spillq._settings import _checks
from spillq._settings._options import Definition
from spillq._settings._table import unpack

DestinationType = Literal["queue", "exchange"]
Identity = tuple[str, str, str, DestinationType, str, bytes]
FullName = tuple[str, str]
"""A namespace, and the name of a queue or an exchange within it."""


def full_name(named: Definition | ExchangeRecord) -> FullName:
    return named.namespace, named.name


class Binding(msgspec.Struct, frozen=True):
    source: str
    destination: str
    destination_type: DestinationType
    key: str
    arguments: bytes | None
    namespace: str

    @property
    def table(self) -> dict[str, Any]:
        return unpack(self.arguments)

    @property
    def identity(self) -> Identity:
        arguments = _checks.canonical(self.table)
        ends = self.namespace, self.source, self.destination, self.destination_type
        return *ends, self.key, arguments


Declared = NamespaceRecord | ExchangeRecord | Binding


def check_exchange(exchange: ExchangeRecord) -> None:
    _checks.text(exchange.name, "an exchange's name", least=1)
    _checks.namespace_name(exchange.namespace)
    if exchange.alternate is not None:
        _checks.text(exchange.alternate, "alternate")
    _core.pack_table(unpack(exchange.metadata), "metadata")


def check_binding(binding: Binding, source: ExchangeRecord) -> None:
    _checks.text(binding.key, "a binding's key")
    _core.pack_table(binding.table, "arguments")
    if source.type == "headers":
        records.check_headers_arguments(binding.table)


def describe_exchange(exchange: ExchangeRecord) -> dict[str, Any]:
    described = {"name": exchange.name, "type": exchange.type, "alternate": exchange.alternate}
    described |= values.namespace_field(exchange.namespace)
    metadata = unpack(exchange.metadata)
    return described | ({"metadata": values.encode(metadata)} if metadata else {})


def describe_binding(binding: Binding) -> dict[str, Any]:
    described = msgspec.structs.asdict(binding) | {"arguments": values.encode(binding.table)}
    del described["namespace"]
    return described | values.namespace_field(binding.namespace)


def name_of(found: Declared) -> str:
    if isinstance(found, NamespaceRecord):
        return f"Namespace {found.name!r}"
    if isinstance(found, ExchangeRecord):
        return f"Exchange {_core.quoted(found.name, found.namespace)}"
    return (
        f"The binding from {found.source!r} to {found.destination_type} "
        f"{_core.quoted(found.destination, found.namespace)} with key {found.key!r}"
    )


def describe_unsure(found: Declared, declaration: _facts.Declaration) -> dict[str, Any]:
    caveats = {"doubtful": declaration.doubtful, "unchecked": declaration.unchecked}
    if isinstance(found, NamespaceRecord):
        return {"namespace": found.name, **caveats}
    if isinstance(found, ExchangeRecord):
        return {"exchange": describe_exchange(found), **caveats}
    return {"binding": describe_binding(found), **caveats}


def unsure_in_words(found: Declared, declaration: _facts.Declaration) -> str:
    doubts = {
        "is from an index page that no checksum vouches for": declaration.unchecked,
        "may have been removed already": declaration.doubtful,
    }
    return f"{name_of(found)} {', and '.join(d for d, holds in doubts.items() if holds)}."


def counts_in_words(exchanges: int, bindings: int, namespaces: int = 0) -> str:
    """To follow a count of queues."""
    parts = [terminal.counted(namespaces, "namespace")] if namespaces else []
    if exchanges:
        parts.append(
            f"{terminal.counted(exchanges, 'exchange')} and {terminal.counted(bindings, 'binding')}"
        )
    return f", with {', '.join(parts)}" if parts else ""


def counts_of(exchanges: int, bindings: int, namespaces: int) -> dict[str, int]:
    counts = {"exchanges": exchanges, "bindings": bindings}
    return counts | {"namespaces": namespaces} if namespaces else counts


def decode(text: bytes) -> records.Record | None:
    try:
        record = records.decode(text)
        if isinstance(record, ExchangeRecord):
            check_exchange(record)
        elif isinstance(record, NamespaceRecord):
            _checks.namespace_name(record.name)
    except (CorruptionError, TypeError, ValueError):
        return None
    return record


class Routing:
    def __init__(
        self,
        declarations: Iterable[_facts.Declaration] = (),
        queues: Mapping[int, Definition] | None = None,
        deletions: records.Deletions | None = None,
    ) -> None:
        """`declarations` are in order of number, and `queues` gives the definition for each id."""
        self.namespaces: dict[str, NamespaceRecord] = {}
        self.exchanges: dict[FullName, ExchangeRecord] = {}
        self.numbers: dict[FullName, int] = {}
        self.bindings: dict[Identity, Binding] = {}
        self.unsure: list[tuple[Declared, _facts.Declaration]] = []
        self.undecodable: list[int] = []
        self.orphans: list[tuple[str | None, str | None, str]] = []
        """The quoted source and destination, and the key, of each binding that lacks an end."""
        self._has_crossing = False
        self._queues = queues or {}
        self._by_number: dict[int, ExchangeRecord] = {}
        deleted = (deletions or records.Deletions()).cover
        decoded = [(decode(declaration.text), declaration) for declaration in declarations]
        # A deleted exchange that comes back must yield its name to its successor.
        latest = {
            full_name(record): declaration.number
            for record, declaration in decoded
            if isinstance(record, ExchangeRecord)
            and not record.revises
            and not deleted(record.namespace, declaration.number)
        }
        for record, declaration in decoded:
            number = declaration.number
            if record is None:
                self.undecodable.append(number)
            elif isinstance(record, BindingRecord):
                self._add_binding(record, declaration)
            elif isinstance(record, NamespaceRecord) and not deleted(record.name, number):
                self.namespaces[record.name] = record
                self._note_doubt(record, declaration)
            elif isinstance(record, ExchangeRecord) and latest.get(full_name(record)) == number:
                self.exchanges[full_name(record)] = self._by_number[number] = record
                self.numbers[full_name(record)] = number
                self._note_doubt(record, declaration)
            elif isinstance(record, ExchangeRecord) and (
                self.numbers.get(full_name(record)) == record.revises
            ):
                revised = msgspec.structs.replace(record, revises=0)
                self.exchanges[full_name(record)] = self._by_number[record.revises] = revised
                self._note_doubt(revised, declaration)
        members: list[Definition | ExchangeRecord] = [
            *self._queues.values(),
            *self.exchanges.values(),
        ]
        for member in members:  # whose namespace's own record may be lost
            if member.namespace:
                self.namespaces.setdefault(member.namespace, NamespaceRecord(member.namespace))

    def _add_binding(self, record: BindingRecord, declaration: _facts.Declaration) -> None:
        source, exchange = map(self._by_number.get, (record.source, record.destination))
        end = exchange or self._queues.get(record.destination)
        if isinstance(end, Definition) and end.table:
            end = None
        if source and end and source.namespace != end.namespace:  # as its definition is lost
            end, self._has_crossing = None, True
        if source is None or end is None:
            self.orphans.append((_quoted(source), _quoted(end), record.key))
            return
        kind: DestinationType = "exchange" if exchange else "queue"
        binding = Binding(source.name, end.name, kind, record.key, record.arguments, end.namespace)
        try:
            check_binding(binding, source)
        except (CorruptionError, TypeError, ValueError):
            self.undecodable.append(declaration.number)
            return
        if self.bindings.setdefault(binding.identity, binding) is binding:
            self._note_doubt(binding, declaration)

    def _note_doubt(self, found: Declared, declaration: _facts.Declaration) -> None:
        if declaration.doubtful or declaration.unchecked:
            self.unsure.append((found, declaration))

    def counts(self) -> dict[str, int]:
        return counts_of(len(self.exchanges), len(self.bindings), len(self.namespaces))

    def in_words(self) -> str:
        return counts_in_words(**self.counts())

    def findings(self, *, ends_may_be_lost: bool) -> Iterator[_facts.Finding]:
        """A binding without an end is garbage from a deletion, unless damage took that end."""
        for number in self.undecodable:
            yield _loss(f"exchange or binding number {number} cannot be decoded")
        for source, end, key in self.orphans if ends_may_be_lost or self._has_crossing else ():
            ends = [name or "an unknown end" for name in (source, end)]
            yield _loss(
                f"the binding from {ends[0]} to {ends[1]} with key {key!r} has lost an end, "
                "unless that was deleted"
            )


def _quoted(end: Definition | ExchangeRecord | None) -> str | None:
    return None if end is None else _core.quoted(end.name, end.namespace)


def _loss(what: str) -> _facts.Finding:
    return _facts.Finding(_facts.Harm.DECLARATIONS, "spillq.index", what)
