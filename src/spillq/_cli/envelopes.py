"""Finding the envelope of a payload whose entry, and so the size of whose body, is lost."""

import re

from spillq import CorruptionError, _core
from spillq._cli.schema import MAX_BODY
from spillq._data._facts import Envelope

MAX_ENVELOPE = 2 << 20
# A tag, and a size below 2 MiB.
FIELD_START = re.compile(rb"(?=[\x01-\x06]..[\x00-\x1f]\x00)", re.DOTALL)


def parse(data: bytes, *, of_row: bool = False) -> Envelope | None:
    """None unless the bytes are exactly the envelope that they decode to."""
    try:
        envelope = _core.unpack_envelope(data)
        if of_row and not isinstance(envelope.key, bytes):
            return None
        expected = Envelope(key=envelope.key) if of_row else envelope
        return envelope if _core.pack_envelope(expected) == data else None
    except (CorruptionError, OverflowError, TypeError, ValueError):
        return None


def guess_body_size(payload: bytes, *, of_row: bool = False) -> int:
    """The earliest place from which the rest is an envelope."""
    for match in FIELD_START.finditer(payload, max(0, len(payload) - MAX_ENVELOPE)):
        if parse(payload[match.start() :], of_row=of_row):
            return match.start()
    return min(len(payload), MAX_BODY)
