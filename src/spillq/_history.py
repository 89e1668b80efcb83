"""A dead letter's history, which is stored apart from its payload."""

from typing import Literal

import msgspec

from spillq._errors import CorruptionError
from spillq._facts import Removal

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


encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(History).decode


def decode(stored: bytes) -> History:
    try:
        return _decode(stored)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise CorruptionError(f"A dead letter's history cannot be decoded: {error}") from None


def reason_of(removal: int) -> Reason:
    """As the death of a message that is dying for this will say."""
    return _REASONS.get(removal, "rejected")


def add_death(deaths: tuple[Death, ...], latest: Death) -> tuple[Death, ...]:
    for i, death in enumerate(deaths):
        if death.queue == latest.queue and death.reason == latest.reason:
            again = msgspec.structs.replace(death, count=death.count + 1)
            return (again, *deaths[:i], *deaths[i + 1 :])
    return (latest, *deaths[: MAX_DEATHS - 1])


def first_death(deaths: tuple[Death, ...]) -> Death:
    """A repeat moves a death to the front, so the first need not be at the end."""
    return min(reversed(deaths), key=lambda death: death.time)


def cycle_of(deaths: tuple[Death, ...]) -> set[str]:
    """The queues that it would go round for ever with no consumer having a say."""
    queues = set()
    for death in deaths:
        if death.reason == "rejected":
            break
        queues.add(death.queue)
    return queues
