"""A queue's options: checking them, comparing them, and the definition that stores them."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, NamedTuple, cast, get_args

import msgspec

from spillq import _core
from spillq._data._errors import CorruptionError
from spillq._settings import _checks
from spillq._settings._strategy import Strategy
from spillq._settings._table import Table
from spillq._settings._v1 import V1

Preset = Literal["v2", "v1", "lazy", "trickle"]
Settings = V1 | Literal["trickle"] | None
Paging = Preset | V1
Expiry = Literal["anywhere", "head"]
DeadLetterStrategy = Literal["at-most-once", "at-least-once"]
Order = Literal["fifo", "lifo"]
Overflow = Literal["drop-head", "drop-lowest", "reject-publish", "reject-publish-dlx", "block"]

PRESETS: dict[Preset, Settings] = {
    "v2": None,
    "v1": V1(),
    "lazy": V1(lazy=True),
    "trickle": "trickle",
}

MAX_LIMIT = 2**63 - 1
MAX_PRIORITY = 255
MAX_DELIVERY_LIMIT = 2**31 - 1

Limit = Annotated[int, msgspec.Meta(ge=0, le=MAX_LIMIT)]


class _Unnamed(str):
    __slots__ = ()


# The default of `paging`. Unlike a "v2" that was written out, it does not switch a queue.
UNNAMED = cast(Preset, _Unnamed("v2"))


@dataclasses.dataclass(frozen=True, slots=True)
class QueueOptions:
    paging: Paging | Strategy
    durable: bool
    message_ttl: float | None
    expiry: Expiry
    max_length: int | None
    max_bytes: int | None
    overflow: Overflow
    max_wait: float | None
    max_priority: int | None
    order: Order
    dead_letter_exchange: str | None
    dead_letter_routing_key: str | None
    dead_letter_strategy: DeadLetterStrategy
    delivery_limit: int | None
    metadata: Mapping[str, Any] | None


class Plugin(NamedTuple):
    """A strategy of the user's, as the core takes it."""

    table_address: int
    settings_address: int
    table_owner: object  # must outlive the store
    settings_owner: object  # and this the queue's use of the strategy


class Definition(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What is stored with a durable queue. Defaults are left out, so that fields can be added."""

    name: str
    paging: Paging = "v2"
    durable: bool = True
    message_ttl_micros: Annotated[int, msgspec.Meta(ge=0, le=2**61)] | None = None
    expiry: Expiry = "anywhere"
    max_length: Limit | None = None
    max_bytes: Limit | None = None
    overflow: Overflow = "drop-head"
    max_wait_micros: Annotated[int, msgspec.Meta(gt=0, le=2**61)] | None = None
    max_priority: Annotated[int, msgspec.Meta(ge=0, le=MAX_PRIORITY)] | None = 0
    dead_letter_exchange: str | None = None
    dead_letter_routing_key: str | None = None
    delivery_limit: Annotated[int, msgspec.Meta(ge=0, le=MAX_DELIVERY_LIMIT)] | None = None
    metadata: bytes | None = None
    namespace: str = ""
    order: Order = "fifo"
    dead_letter_strategy: DeadLetterStrategy = "at-most-once"
    table: bool = False  # its messages are the rows of a table

    @property
    def quoted(self) -> str:
        return _core.quoted(self.name, self.namespace)

    def options(self) -> QueueOptions:
        fields = msgspec.structs.asdict(self)
        del fields["name"], fields["namespace"], fields["table"]
        for option in DURATIONS:
            micros = fields.pop(f"{option}_micros")
            fields[option] = None if micros is None else micros / 1e6
        if self.metadata is not None:
            fields["metadata"] = Table(self.metadata)
        return QueueOptions(**fields)

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)


def settings_of(paging: Paging) -> Settings:
    return paging if isinstance(paging, V1) else PRESETS[paging]


def _stored_paging(paging: object, name: str) -> Paging:
    """A strategy of the user's is not stored, so its queue reopens as v2."""
    if isinstance(paging, Strategy):
        return "v2"
    if isinstance(paging, V1):
        return V1(paging.lazy, paging.segment_entries, paging.embed_below)
    if isinstance(paging, str):
        return _checks.choice(paging, name, tuple(PRESETS))
    given = f"the class {paging.__name__}" if isinstance(paging, type) else type(paging).__name__
    raise TypeError(
        f"{name} must be 'v2', 'v1', 'lazy', 'trickle', or an instance of spillq.V1 or "
        f"spillq.paging.Strategy, not {given}"
    )


Check = Callable[[object, str], object]


def _or_none(check: Check) -> Check:
    return lambda value, name: None if value is None else check(value, name)


# Each takes a value and the name to blame, and gives what is stored.
CHECKS: dict[str, Check] = {
    "paging": _stored_paging,
    "durable": _checks.flag,
    "message_ttl": _core.duration,
    "expiry": lambda value, name: _checks.choice(value, name, get_args(Expiry)),
    "max_length": _or_none(lambda value, name: _checks.count(value, name, 0, MAX_LIMIT)),
    "max_bytes": _or_none(lambda value, name: _checks.size(value, name, 0, MAX_LIMIT)),
    "overflow": lambda value, name: _checks.choice(value, name, get_args(Overflow)),
    "max_wait": _checks.period,
    "max_priority": _or_none(lambda value, name: _checks.count(value, name, 0, MAX_PRIORITY)),
    "order": lambda value, name: _checks.choice(value, name, get_args(Order)),
    "dead_letter_exchange": _or_none(_checks.text),
    "dead_letter_routing_key": _or_none(_checks.text),
    "dead_letter_strategy": lambda value, name: _checks.choice(
        value, name, get_args(DeadLetterStrategy)
    ),
    "delivery_limit": _or_none(
        lambda value, name: _checks.count(value, name, 0, MAX_DELIVERY_LIMIT)
    ),
    "metadata": _or_none(_core.pack_table),
}
DURATIONS = ("message_ttl", "max_wait")


def revise(definition: Definition, options: Mapping[str, object]) -> Definition:
    """The definition with these options checked and put in."""
    fields = {}
    for option, value in options.items():
        if option not in CHECKS:
            raise TypeError(f"a queue has no option {option!r}; it has {', '.join(CHECKS)}")
        fields[f"{option}_micros" if option in DURATIONS else option] = CHECKS[option](
            value, option
        )
    revised = msgspec.structs.replace(definition, **fields)
    if revised.dead_letter_routing_key is not None and revised.dead_letter_exchange is None:
        raise ValueError("dead_letter_routing_key needs a dead_letter_exchange")
    _check_order(revised, options.get("paging", revised.paging))
    return revised


def _check_order(definition: Definition, paging: object) -> None:
    """Paging stages and the estimate of a wait take each priority's oldest to leave first."""
    is_lifo = definition.order == "lifo"
    if not is_lifo and definition.max_priority is not None:
        return
    cause = 'order="lifo"' if is_lifo else "max_priority=None"
    if paging != "v2":
        raise ValueError(f'{cause} needs paging="v2"')
    if definition.max_wait_micros is not None:
        raise ValueError(f"{cause} cannot go with max_wait")
    if is_lifo and definition.expiry == "head":
        raise ValueError(f'{cause} cannot go with expiry="head"')


def decode(stored: bytes) -> Definition:
    try:
        return msgspec.msgpack.decode(stored, type=Definition)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise CorruptionError(f"A queue's stored definition cannot be decoded: {error}") from None


def differences(declared: QueueOptions, wanted: QueueOptions) -> list[str]:
    """How two sets of options differ in effect. `paging` changes only what a queue costs."""
    found = [
        f"{option}={getattr(declared, option)!r}, not {getattr(wanted, option)!r}"
        for option in CHECKS
        if option not in ("paging", "metadata")
        and getattr(declared, option) != getattr(wanted, option)
    ]
    if _checks.canonical(declared.metadata) != _checks.canonical(wanted.metadata):
        found.append("other metadata")
    return found
