"""A dead letter's history, which is stored apart from its payload."""

from typing import Literal

import msgspec

from spillq._data._errors import CorruptionError
from spillq._data._facts import Removal

Reason = Literal["rejected", "expired", "maxlen", "delivery_limit"]

MAX_DEATHS = 1024
REMOVALS: dict[Reason, Removal] = {
    "rejected": Removal.REJECT,
    "expired": Removal.EXPIRY,
    "maxlen": Removal.OVERFLOW,
    "delivery_limit": Removal.DELIVERY_LIMIT,
}
_REASONS: dict[int, Reason] = {removal: reason for reason, removal in REMOVALS.items()}


class Death(msgspec.Struct, frozen=True, array_like=True):
    """How often a message has died in one queue for one reason. The rest is of the first time."""

    queue: str
    reason: Reason
    count: int
    exchange: str
    routing_key: str
    time: float
    original_ttl: float | None


class History(msgspec.Struct, frozen=True, array_like=True):
    exchange: str
    routing_key: str
    deaths: tuple[Death, ...]
    last_exchange: str | None = None  # by which it came to where it died last
    first_death: int | None = None  # the place in `deaths` of the one that came before all others


_decode = msgspec.msgpack.Decoder(History).decode


def encode(history: History) -> bytes:
    """As the core does, it leaves out the last two fields where they say nothing."""
    fields = msgspec.structs.astuple(history)
    return msgspec.msgpack.encode(fields[:3] if fields[3:] == (None, None) else fields)


def decode(stored: bytes) -> History:
    try:
        return _decode(stored)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise CorruptionError(f"A dead letter's history cannot be decoded: {error}") from None


def reason_of(removal: int) -> Reason:
    """As the death of a message that is dying for this will say."""
    return _REASONS.get(removal, "rejected")


def first_and_last(history: History) -> tuple[Death, Death]:
    """Where the history does not say, the first is the earliest, and the last came the same way as
    when it first died there."""
    deaths, place = history.deaths, history.first_death
    if place is not None and 0 <= place < len(deaths):
        first = deaths[place]
    else:
        first = min(reversed(deaths), key=lambda death: death.time)
    if history.last_exchange is None:
        return first, deaths[0]
    return first, msgspec.structs.replace(deaths[0], exchange=history.last_exchange)
