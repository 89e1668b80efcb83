"""Varints written independently of the core, and buffers and parsers to compare them through."""

from internals import core, ffi


def varints(*values):
    encoded = bytearray()
    for value in values:
        while value >= 0x80:
            encoded.append(value & 0x7F | 0x80)
            value >>= 7
        encoded.append(value)
    return bytes(encoded)


def written(write):
    """What `write` puts into an `sq_buffer`."""
    buffer = ffi.new("sq_buffer *")
    write(buffer)
    assert not buffer.failed
    data = bytes(ffi.buffer(buffer.data, buffer.size))
    core.sq_buffer_free(buffer)
    return data


class Input:
    """Bytes in an allocation of exactly their size, so that a sanitizer sees any overrun."""

    def __init__(self, data):
        self.memory = ffi.new("uint8_t[]", list(data))
        self.span = {"at": self.memory, "end": self.memory + len(data)}
        self.parser = ffi.new("sq_parser *", self.span)


def remaining(parser):
    return bytes(ffi.buffer(parser.at, parser.end - parser.at))
