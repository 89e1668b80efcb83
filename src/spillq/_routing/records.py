"""What is stored for an exchange or a binding. Defaults are left out, so fields can be added."""

from typing import Any

import msgspec

from spillq import _core
from spillq._data._errors import CorruptionError
from spillq._routing.listing import ExchangeType
from spillq._settings import _checks
from spillq._settings._table import checked_copy


class _Record(
    msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, tag_field="is"
):
    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)


class ExchangeRecord(_Record, frozen=True, tag="exchange"):
    name: str
    type: ExchangeType
    alternate: str | None = None
    metadata: bytes | None = None  # canonical, so that equal tables are equal bytes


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


class TransientExchangeRecord(_Record, frozen=True, tag="transient_exchange"):
    """Some queue sends its dead letters to this exchange, which had so many bindings."""

    name: str
    bindings: int


Note = MissingExchangeRecord | TransientExchangeRecord
Record = ExchangeRecord | BindingRecord | Note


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
