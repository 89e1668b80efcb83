"""What is stored for a namespace, an exchange or a binding.

Defaults are left out, so fields can be added.
"""

from dataclasses import dataclass
from typing import Annotated, Any

import msgspec

from spillq import _core
from spillq._data._errors import CorruptionError
from spillq._routing.listing import ExchangeType
from spillq._settings import _checks
from spillq._settings._table import checked_copy

NamespaceName = Annotated[str, msgspec.Meta(min_length=1)]


@dataclass(slots=True)
class Stored:
    """The number of a record in the log, or 0 while there is none."""

    number: int = 0


class _Record(
    msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, tag_field="is"
):
    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)


class NamespaceRecord(_Record, frozen=True, tag="namespace"):
    """It keeps a namespace that is empty. The members have the name too, so that damage to this
    record moves none of them."""

    name: NamespaceName


class DeletedNamespaceRecord(_Record, frozen=True, tag="deleted_namespace"):
    """Writing it deletes the namespace in one step. It stays until all that it covers has gone."""

    name: NamespaceName


class ExchangeRecord(_Record, frozen=True, tag="exchange"):
    name: str
    type: ExchangeType
    alternate: str | None = None
    metadata: bytes | None = None  # canonical, so that equal tables are equal bytes
    namespace: str = ""
    # The number of the record whose alternate and metadata this replaces. The bindings name that.
    revises: int = 0


class BindingRecord(_Record, frozen=True, tag="binding"):
    """It names its ends by number. So deleting either ends the binding in that same step, and a
    later queue or exchange of the same name does not inherit it."""

    source: int
    destination: int
    key: str = ""
    arguments: bytes | None = None


class MissingExchangeRecord(_Record, frozen=True, tag="missing_exchange"):
    """Some queue sends its dead letters to this exchange, which does not exist."""

    name: str
    namespace: str = ""


class TransientExchangeRecord(_Record, frozen=True, tag="transient_exchange"):
    """Some queue sends its dead letters to this exchange, which had so many bindings."""

    name: str
    bindings: int
    namespace: str = ""


Note = MissingExchangeRecord | TransientExchangeRecord
RoutingRecord = ExchangeRecord | BindingRecord | Note
Record = NamespaceRecord | DeletedNamespaceRecord | RoutingRecord


class Deletions:
    """The namespaces that have been deleted, but whose members may still be stored."""

    def __init__(self) -> None:
        self._latest: dict[str, int] = {}

    def add(self, number: int, record: Record | None) -> bool:
        """Give it the records oldest first. Returns whether this one is a deletion."""
        if not isinstance(record, DeletedNamespaceRecord):
            return False
        self._latest[record.name] = number
        return True

    def cover(self, namespace: str, number: int) -> bool:
        """Queues and records are numbered in order, so a later namespace of that name is spared."""
        return number < self._latest.get(namespace, 0)


def pack_metadata(metadata: object) -> bytes | None:
    table = checked_copy(metadata, "metadata")
    return _checks.canonical(table) if table else None


def pack_arguments(table: dict[str, Any]) -> bytes:
    """Canonical, since a binding is known by these bytes."""
    return _checks.canonical(table) if table else b""


def check_headers_arguments(table: dict[str, Any]) -> None:
    _checks.text(table.get("x-match", ""), "x-match")
    _core.check_headers_arguments(pack_arguments(table))


_decode = msgspec.msgpack.Decoder(Record).decode


def decode(stored: bytes) -> Record:
    try:
        record: Record = _decode(stored)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise CorruptionError(f"A stored exchange or binding cannot be decoded: {error}") from None
    return record
