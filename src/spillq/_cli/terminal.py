"""All that the command prints passes through here, so that no stored byte can drive a terminal."""

import json
import sys
import time
import unicodedata
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import Any, Self

import click

SHOW_BAR_AFTER = 0.3  # seconds
BAR_STEPS = 1000


def escape(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def show(line: str = "", *, err: bool = False) -> None:
    stream = sys.stderr if err else sys.stdout
    encoding = stream.encoding or "ascii"
    stream.write(escape(line).encode(encoding, "backslashreplace").decode(encoding) + "\n")


def to_json(value: object) -> str:
    """One line of printable ASCII."""
    return _ENCODER.encode(value)


_ENCODER = json.JSONEncoder(allow_nan=False, separators=(",", ":"))


def show_json(value: object, *, err: bool = False) -> None:
    print(to_json(value), file=sys.stderr if err else sys.stdout)


def _columns(text: str) -> int:
    """How many a terminal gives it."""
    spacing = (c for c in text if unicodedata.category(c) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)


def show_table(rows: Sequence[Sequence[str]]) -> None:
    """The first and last columns are text, and those between are figures."""
    cells = [[escape(cell) for cell in row] for row in rows]
    widths = [max(map(_columns, column)) for column in zip(*cells, strict=True)]
    for first, *figures, last in cells:
        padded = (cell.rjust(width) for cell, width in zip(figures, widths[1:], strict=False))
        name = first + " " * (widths[0] - _columns(first))
        show("  ".join([name, *padded, last]).rstrip())


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if count < 1024 or unit == "TiB":
            break
        count /= 1024
    return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"


def duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.1f} s"


def instant(seconds: float) -> str:
    try:
        return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    except (OverflowError, ValueError, OSError):
        return f"{seconds:.0f}"


class Progress:
    """A bar for each stage of long work, on stderr if that is a terminal."""

    def __init__(self, *, beside_stdout: bool = False) -> None:
        """`beside_stdout`: the work prints as it goes, and a bar must not mix with that."""
        self._wanted = sys.stderr.isatty() and not (beside_stdout and sys.stdout.isatty())
        self._show_at = time.monotonic() + SHOW_BAR_AFTER
        self._stack = ExitStack()
        self._stage: str | None = None
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.clear()

    def update(self, stage: str, done: int, total: int) -> None:
        if not self._wanted or time.monotonic() < self._show_at:
            return
        if stage != self._stage:
            self.clear()
            self._stage = stage
            bar = click.progressbar(length=BAR_STEPS, label=f"{stage:<10}", file=sys.stderr)
            self._bar = self._stack.enter_context(bar)
        steps = min(done, total) * BAR_STEPS // max(total, 1) - self._bar.pos
        if steps > 0:
            self._bar.update(steps)

    def clear(self) -> None:
        """Erases the bar, so that a line can be printed."""
        if self._stage is not None:
            self._stack.close()
            click.echo("\x1b[A\x1b[2K", file=sys.stderr, nl=False)
            self._stage = None
            self._show_at = time.monotonic() + SHOW_BAR_AFTER
