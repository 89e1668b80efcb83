"""The field tables that the server writes itself."""

import struct
from collections.abc import Iterable, Mapping

from spillq.amqp._wire.faults import shortened


class Timestamp(int):
    """Unix seconds."""


def encode_table(table: Mapping[str, object]) -> bytes:
    return join_fields(encode_field(name, value) for name, value in table.items())


def join_fields(fields: Iterable[bytes]) -> bytes:
    return _sized(b"".join(fields))


def encode_field(name: str, value: object) -> bytes:
    encoded = shortened(name).encode()
    return bytes([len(encoded)]) + encoded + _encode_value(value)


def _sized(content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + content


def _encode_value(value: object) -> bytes:
    match value:
        case None:
            return b"V"
        case bool():
            return struct.pack(">c?", b"t", value)
        case Timestamp():
            return struct.pack(">cQ", b"T", value)
        case int() if -(1 << 63) <= value < 1 << 63:
            return struct.pack(">cq", b"l", value)
        case float():
            return struct.pack(">cd", b"d", value)
        case bytes():
            return b"x" + _sized(value)
        case list():
            return b"A" + _sized(b"".join(map(_encode_value, value)))
        case dict():
            return b"F" + encode_table(value)
    # Text, or the digits of an integer that no field holds.
    return b"S" + _sized(str(value).encode())
