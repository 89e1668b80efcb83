"""Sizes, durations and names, to and from text."""

import re
from fractions import Fraction

SECOND = 10**9  # The lab keeps time in nanoseconds.
MILLISECOND = 10**6
MIB = 1 << 20

_SIZE = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,9})?) *(?:([kmg])(ib|b|)|b?)", re.IGNORECASE)


def parse_size(text: str) -> int:
    """KiB and K are 1,024 bytes, and kB is 1,000."""
    match = _SIZE.fullmatch(text.strip().lower())
    if not match:
        raise ValueError(f"{quoted(text)} is not a size: write it as in 512, 4 KiB or 64 MiB")
    number, prefix, suffix = match.groups()
    power = "kmg".index(prefix) + 1 if prefix else 0
    unit: int = (1000 if suffix == "b" else 1024) ** power
    count = Fraction(number) * unit
    if not prefix and count.denominator != 1:
        raise ValueError(f"{quoted(text)} is not a whole number of bytes")
    return round(count)


def figure(value: float) -> str:
    """Three significant digits, or all of those before the point."""
    if abs(value) >= 99.95:
        return f"{value:,.0f}"
    return f"{value:.3g}" if abs(value) >= 0.1 else f"{value:.3f}".rstrip("0").rstrip(".")


def count(value: float) -> str:
    return f"{value:,.0f}"


def size(value: float) -> str:
    for unit, length in (("GiB", 1 << 30), ("MiB", MIB), ("KiB", 1 << 10)):
        if value >= length:
            return f"{figure(value / length)} {unit}"
    return f"{value:.0f} B"


def duration(seconds: float) -> str:
    if seconds >= 0.9995 or seconds == 0:
        return f"{figure(seconds)} s"
    if seconds >= 0.0009995:
        return f"{figure(seconds * 1e3)} ms"
    return f"{figure(seconds * 1e6)} \N{MICRO SIGN}s"


def quoted(text: str) -> str:
    return repr(text if len(text) <= 40 else f"{text[:40]}...")


def printable(text: str) -> str:
    """Every name passes through here on its way in, since it ends up in terminals and in SVG."""
    return "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in text)
