"""A queue's options: checking them, comparing them, and the definition that stores them."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Annotated, Any, Literal, NamedTuple, cast

import msgspec

from spillq import _checks, _core
from spillq._errors import CorruptionError
from spillq._v1 import V1
from spillq.paging import Strategy

Preset = Literal["v2", "v1", "lazy"]
Paging = Preset | V1
Expiry = Literal["anywhere", "head"]

PRESETS: dict[Preset, V1 | None] = {"v2": None, "v1": V1(), "lazy": V1(lazy=True)}


class _Unnamed(str):
    __slots__ = ()


# The default of `paging`. Unlike a "v2" that was written out, it does not switch a queue.
UNNAMED = cast(Preset, _Unnamed("v2"))


@dataclass(frozen=True, slots=True)
class QueueOptions:
    paging: Paging | Strategy
    durable: bool
    message_ttl: float | None
    expiry: Expiry
    metadata: Mapping[str, Any] | None


class Plugin(NamedTuple):
    """A strategy of the user's, as the core takes it."""

    table_address: int
    settings_address: int
    table_owner: object  # must outlive the store
    settings_owner: object  # and this the queue's use of the strategy


class Policy(NamedTuple):
    """What the core needs to know of the options."""

    message_ttl_micros: int | None
    expire_at_head_only: bool
    paging: V1 | None


class Definition(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What is stored with a durable queue. Defaults are left out, so that fields can be added."""

    name: str
    paging: Paging = "v2"
    durable: bool = True
    message_ttl_micros: Annotated[int, msgspec.Meta(ge=0, le=2**61)] | None = None
    expiry: Expiry = "anywhere"
    metadata: bytes | None = None

    def options(self) -> QueueOptions:
        ttl, packed = self.message_ttl_micros, self.metadata
        return QueueOptions(
            paging=self.paging,
            durable=self.durable,
            message_ttl=None if ttl is None else ttl / 1e6,
            expiry=self.expiry,
            metadata=None if packed is None else MappingProxyType(_core.unpack_table(packed)),
        )

    def policy(self) -> Policy:
        return Policy(self.message_ttl_micros, self.expiry == "head", settings_of(self.paging))

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)


def settings_of(paging: Paging) -> V1 | None:
    return paging if isinstance(paging, V1) else PRESETS[paging]


def _stored_paging(paging: object) -> Paging:
    """A strategy of the user's is not stored, so its queue reopens as v2."""
    if isinstance(paging, Strategy):
        return "v2"
    if isinstance(paging, V1):
        return V1(paging.lazy, paging.segment_entries, paging.embed_below)
    if isinstance(paging, str):
        return _checks.choice(paging, "paging", tuple(PRESETS))
    given = f"the class {paging.__name__}" if isinstance(paging, type) else type(paging).__name__
    raise TypeError(
        "paging must be 'v2', 'v1', 'lazy', or an instance of spillq.V1 or spillq.paging.Strategy, "
        f"not {given}"
    )


def define(
    name: object,
    *,
    paging: object,
    durable: object,
    message_ttl: object,
    expiry: object,
    metadata: object,
) -> Definition:
    expiries: tuple[Expiry, ...] = ("anywhere", "head")
    return Definition(
        name=_checks.queue_name(name),
        paging=_stored_paging(paging),
        durable=_checks.flag(durable, "durable"),
        message_ttl_micros=_core.duration(message_ttl, "message_ttl"),
        expiry=_checks.choice(expiry, "expiry", expiries),
        metadata=None if metadata is None else _core.pack_table(metadata, "metadata"),
    )


def decode(stored: bytes) -> tuple[str, QueueOptions, Policy]:
    try:
        definition = msgspec.msgpack.decode(stored, type=Definition)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise CorruptionError(f"A queue's stored definition cannot be decoded: {error}") from None
    return definition.name, definition.options(), definition.policy()


def differences(declared: QueueOptions, wanted: QueueOptions) -> list[str]:
    """How two sets of options differ in effect. `paging` changes only what a queue costs."""
    found = [
        f"{option}={getattr(declared, option)!r}, not {getattr(wanted, option)!r}"
        for option in ("durable", "message_ttl", "expiry")
        if getattr(declared, option) != getattr(wanted, option)
    ]
    if _canonical(declared.metadata) != _canonical(wanted.metadata):
        found.append("other metadata")
    return found


def _canonical(metadata: Mapping[str, Any] | None) -> bytes:
    """Unlike `==`, this tells 1 from True and 1.0, and takes NaN for itself."""
    return msgspec.msgpack.encode(dict(metadata or {}), order="sorted")
