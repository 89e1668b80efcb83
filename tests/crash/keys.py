"""Keys. The model knows one by a number, which its digest has after the first 8 bytes."""

import functools
import hashlib
import struct
import zlib

from crash.simulator import ffi, lib

FIELD = struct.Struct("<BI")  # the tag and the size of a field of an envelope


@functools.lru_cache(maxsize=256)
def digest_of(key):
    """It is NULL for 0, which stands for no key. Keys 2n and 2n + 1 share those 8: one slot."""
    start = hashlib.sha256(b"%d" % (key // 2)).digest()[:8]
    digest = start + key.to_bytes(16, "little")
    return ffi.new("sq_digest *", [digest]) if key else ffi.NULL


def key_of(text):
    return zlib.crc32(b"key" + text)


def envelope_of(text):
    return FIELD.pack(lib.SQ_ENVELOPE_KEY, len(text)) + text


def text_of(row):
    return row.payload[row.body_size + FIELD.size :]
