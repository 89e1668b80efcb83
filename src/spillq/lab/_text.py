"""Sizes, durations and names, as text."""

SECOND = 10**9  # The lab keeps time in nanoseconds.
MILLISECOND = 10**6
MIB = 1 << 20


def figure(value: float) -> str:
    """Three significant digits, or all of those before the point."""
    if abs(value) >= 99.95:
        return f"{value:,.0f}"
    return f"{value:.3g}" if abs(value) >= 0.1 else f"{value:.3f}".rstrip("0").rstrip(".")


def count(value: float) -> str:
    return f"{value:,.0f}"


def share(value: float) -> str:
    return f"{figure(round(100 * value, 2))}%"


def times(value: float) -> str:
    return f"{figure(round(value, 2) + 0)}\N{MULTIPLICATION SIGN}"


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
