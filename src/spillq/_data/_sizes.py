"""Sizes as people write them, on a command line or in a file."""

import re
import reprlib
from fractions import Fraction

_SIZE = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,9})?) *(?:([kmg])(ib|b|)|b?)", re.IGNORECASE)


def parse_size(text: str) -> int:
    """KiB and K are 1,024 bytes, and kB is 1,000."""
    shown = reprlib.repr(text)
    match = _SIZE.fullmatch(text.strip().lower())
    if not match:
        raise ValueError(f"{shown} is not a size: write it as in 512, 4 KiB or 64 MiB")
    number, prefix, suffix = match.groups()
    power = "kmg".index(prefix) + 1 if prefix else 0
    unit: int = (1000 if suffix == "b" else 1024) ** power
    count = Fraction(number) * unit
    if not prefix and count.denominator != 1:
        raise ValueError(f"{shown} is not a whole number of bytes")
    return round(count)
