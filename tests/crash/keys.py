"""Keys. The model knows one by a number, which is also how its digest starts."""

import functools
import hashlib
import struct
import zlib

from crash.simulator import ffi, lib

FIELD = struct.Struct("<BI")  # the tag and the size of a field of an envelope


@functools.lru_cache(maxsize=256)
def digest_of(key):
    """It is NULL for 0, which stands for no key."""
    start = key.to_bytes(4, "little")
    digest = start + hashlib.sha256(start).digest()[:20]
    return ffi.new("sq_digest *", [digest]) if key else ffi.NULL


def key_of(text):
    return zlib.crc32(b"key" + text)


def envelope_of(text):
    return FIELD.pack(lib.SQ_ENVELOPE_KEY, len(text)) + text


def text_of(row):
    return row.payload[row.body_size + FIELD.size :]
