"""A store's exchanges and bindings, by name where its records have numbers."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

import msgspec

from spillq import CorruptionError, _core
from spillq._cli import terminal, values
from spillq._data import _facts
from spillq._routing import records
from spillq._routing.records import BindingRecord, ExchangeRecord
from spillq._settings import _checks
from spillq._settings._table import unpack

DestinationType = Literal["queue", "exchange"]
Identity = tuple[str, str, DestinationType, str, bytes]


class Binding(msgspec.Struct, frozen=True):
    source: str
    destination: str
    destination_type: DestinationType
    key: str
    arguments: bytes | None

    @property
    def table(self) -> dict[str, Any]:
        return unpack(self.arguments)

    @property
    def identity(self) -> Identity:
        arguments = _checks.canonical(self.table)
        return self.source, self.destination, self.destination_type, self.key, arguments


def check_exchange(exchange: ExchangeRecord) -> None:
    _checks.text(exchange.name, "an exchange's name", least=1)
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
    metadata = unpack(exchange.metadata)
    return described | ({"metadata": values.encode(metadata)} if metadata else {})


def describe_binding(binding: Binding) -> dict[str, Any]:
    return msgspec.structs.asdict(binding) | {"arguments": values.encode(binding.table)}


def name_of(found: ExchangeRecord | Binding) -> str:
    if isinstance(found, ExchangeRecord):
        return f"Exchange {found.name!r}"
    return (
        f"The binding from {found.source!r} to {found.destination_type} {found.destination!r} "
        f"with key {found.key!r}"
    )


def describe_unsure(
    found: ExchangeRecord | Binding, declaration: _facts.Declaration
) -> dict[str, Any]:
    caveats = {"doubtful": declaration.doubtful, "unchecked": declaration.unchecked}
    if isinstance(found, ExchangeRecord):
        return {"exchange": describe_exchange(found), **caveats}
    return {"binding": describe_binding(found), **caveats}


def unsure_in_words(found: ExchangeRecord | Binding, declaration: _facts.Declaration) -> str:
    doubts = {
        "is from an index page that no checksum vouches for": declaration.unchecked,
        "may have been removed already": declaration.doubtful,
    }
    return f"{name_of(found)} {', and '.join(d for d, holds in doubts.items() if holds)}."


def counts_in_words(exchanges: int, bindings: int) -> str:
    """To follow a count of queues."""
    counts = (
        f"{terminal.counted(exchanges, 'exchange')} and {terminal.counted(bindings, 'binding')}"
    )
    return f", with {counts}" if exchanges else ""


def decode(text: bytes) -> records.Record | None:
    try:
        record = records.decode(text)
        if isinstance(record, ExchangeRecord):
            check_exchange(record)
    except (CorruptionError, TypeError, ValueError):
        return None
    return record


class Routing:
    def __init__(
        self,
        declarations: Iterable[_facts.Declaration] = (),
        queues: Mapping[int, str] | None = None,
    ) -> None:
        """`declarations` are in order of number, and `queues` gives the name for each id."""
        self.exchanges: dict[str, ExchangeRecord] = {}
        self.numbers: dict[str, int] = {}
        self.bindings: dict[Identity, Binding] = {}
        self.unsure: list[tuple[ExchangeRecord | Binding, _facts.Declaration]] = []
        self.undecodable: list[int] = []
        self.orphans: list[tuple[str | None, str | None, str]] = []
        """The source, destination and key of each binding that lacks an end."""
        self._queues = queues or {}
        self._by_number: dict[int, ExchangeRecord] = {}
        decoded = [(decode(declaration.text), declaration) for declaration in declarations]
        # A deleted exchange that comes back must yield its name to its successor.
        latest = {
            record.name: declaration.number
            for record, declaration in decoded
            if isinstance(record, ExchangeRecord)
        }
        for record, declaration in decoded:
            if record is None:
                self.undecodable.append(declaration.number)
            elif isinstance(record, BindingRecord):
                self._add_binding(record, declaration)
            elif isinstance(record, ExchangeRecord) and latest[record.name] == declaration.number:
                self.exchanges[record.name] = self._by_number[declaration.number] = record
                self.numbers[record.name] = declaration.number
                self._note_doubt(record, declaration)

    def _add_binding(self, record: BindingRecord, declaration: _facts.Declaration) -> None:
        source, exchange = map(self._by_number.get, (record.source, record.destination))
        end = exchange.name if exchange else self._queues.get(record.destination)
        if source is None or end is None:
            self.orphans.append((source.name if source else None, end, record.key))
            return
        binding = Binding(
            source.name, end, "exchange" if exchange else "queue", record.key, record.arguments
        )
        try:
            check_binding(binding, source)
        except (CorruptionError, TypeError, ValueError):
            self.undecodable.append(declaration.number)
            return
        if self.bindings.setdefault(binding.identity, binding) is binding:
            self._note_doubt(binding, declaration)

    def _note_doubt(self, found: ExchangeRecord | Binding, declaration: _facts.Declaration) -> None:
        if declaration.doubtful or declaration.unchecked:
            self.unsure.append((found, declaration))

    def counts(self) -> dict[str, int]:
        return {"exchanges": len(self.exchanges), "bindings": len(self.bindings)}

    def in_words(self) -> str:
        return counts_in_words(len(self.exchanges), len(self.bindings))

    def findings(self, *, ends_may_be_lost: bool) -> Iterator[_facts.Finding]:
        """A binding without an end is garbage from a deletion, unless damage took that end."""
        for number in self.undecodable:
            yield _loss(f"exchange or binding number {number} cannot be decoded")
        for source, end, key in self.orphans if ends_may_be_lost else ():
            ends = ["an unknown end" if name is None else repr(name) for name in (source, end)]
            yield _loss(
                f"the binding from {ends[0]} to {ends[1]} with key {key!r} has lost an end, "
                "unless that was deleted"
            )


def _loss(what: str) -> _facts.Finding:
    return _facts.Finding(_facts.Harm.DECLARATIONS, "spillq.index", what)
