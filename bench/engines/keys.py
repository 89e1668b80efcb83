"""Numbers as keys, whose bytes sort in the same order."""

import struct

to_key = struct.Struct(">Q").pack
to_place = struct.Struct(">IQ").pack  # a queue, and a number in it
