"""What becomes of two messages or rows with one key, when one is added where the other waits."""

from typing import NamedTuple

from spillq import _core


class Claim(NamedTuple):
    """What matters of one of the two."""

    enqueued_at: int
    delivered: bool
    coalesces: bool


class Outcome(NamedTuple):
    added_wins: bool
    """The key finds the one that is added."""
    loser_goes: bool


def claim_of(enqueued_at: int, deliveries: int, envelope: bytes) -> Claim:
    """A key without its text is from format 1, where every key coalesces."""
    fields = _core.unpack_envelope(envelope)
    return Claim(enqueued_at, deliveries > 0, fields.coalesces or fields.key is None)


def settle(added: Claim, there: Claim, *, same_source: bool, are_rows: bool = False) -> Outcome:
    """The newer wins, or at a tie the one that is added. Within one source the later is newer."""
    added_wins = same_source or added.enqueued_at >= there.enqueued_at
    coalesces = (added if added_wins else there).coalesces
    return Outcome(
        added_wins, are_rows or (coalesces and not added.delivered and not there.delivered)
    )


def digest_for_message(key: str | bytes | None) -> bytes | None:
    """None if no message can be found by it, as by a long key from a table whose name is lost."""
    try:
        return None if key is None else _core.digest_of(key)
    except ValueError:
        return None
