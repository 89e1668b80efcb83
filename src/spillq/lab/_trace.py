"""Arrival traces in CSV."""

import csv
import hashlib
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np
from msgspec.structs import replace

from spillq.lab import _text
from spillq.lab._cells import TimeReader, size_in
from spillq.lab._errors import InputError
from spillq.lab._model import Replay, TraceFacts
from spillq.lab._workload import MAX_MESSAGES, MAX_SECONDS, MIN_BODY, Phase, Workload

MAX_LINE = 1 << 17
HEADER_WITHIN = 100  # lines
SEPARATORS = ";\t|,"
TIME_HEADINGS = ("timestamp", "time", "arrival", "arrivaltime", "datetime", "date", "ts", "t")

# With no --speedup, a replay lasts this long, unless its mean rate would then pass this one.
DEFAULT_SECONDS = 3
DEFAULT_MAX_RATE = 20_000
CONSUMER_HEADROOM = 1.25


@dataclass(frozen=True)
class Columns:
    """Each is a heading, or a position counted from 1."""

    time: str | None = None
    size: str | None = None
    time_format: str | None = None


@dataclass(frozen=True)
class _Layout:
    first_line: int  # counted from 0
    separator: str
    headings: list[str]
    time: int


def read(path: Path, columns: Columns, speedup: float | None) -> tuple[TraceFacts, Replay]:
    digest = hashlib.sha256()
    try:
        # Bytes that are not UTF-8 can only matter in cells that then fail to parse.
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            times, sizes, kind = _read_rows(_lines(file), columns)
        arrivals = np.frombuffer(times, np.int64)
        span = int(np.ptp(arrivals)) / _text.SECOND if len(times) else 0
        if not span:
            raise InputError("it needs at least two rows with different times")
        speedup = speedup or max(1, span / max(DEFAULT_SECONDS, len(times) / DEFAULT_MAX_RATE))
        if span / speedup > MAX_SECONDS:
            raise InputError(f"its replay would last over {MAX_SECONDS:,} s. Raise --speedup")
    except InputError as error:
        raise InputError(f"Trace {str(path)!r}: {error}.") from None
    order = np.argsort(arrivals, kind="stable")
    offsets = arrivals[order] - arrivals.min()
    bodies = np.frombuffer(sizes, np.int64)[order] if sizes else np.empty(0, np.int64)
    digest.update(offsets.data)
    digest.update(bodies.data)
    facts = TraceFacts(
        file=_text.printable(path.name),
        rows=len(times),
        seconds=span,
        times=kind,
        body_bytes=int(bodies.sum()) if sizes else None,
        speedup=speedup,
        arrivals_sha256=digest.hexdigest(),
    )
    due = np.rint(offsets / speedup).astype(np.int64)
    return facts, Replay(due.tobytes(), np.maximum(bodies, MIN_BODY).tobytes())


def workload_for(trace: TraceFacts, base: Workload | None) -> Workload:
    """`base` with the trace's arrivals in place of its own, or one consumer that just keeps up."""
    seconds = trace.seconds / trace.speedup
    if base is None:
        rate = CONSUMER_HEADROOM * trace.rows / seconds
        return Workload(
            name=Path(trace.file).stem,
            about=f"One consumer takes up to {rate:,.0f} messages a second, "
            f"{CONSUMER_HEADROOM} times the trace's mean.",
            phase=(Phase(2 * seconds, consume=rate),),
        )
    *phases, last = (replace(phase, publish=0) for phase in base.phase)
    if base.seconds <= seconds:
        last = replace(last, seconds=last.seconds + seconds - base.seconds + 0.001)
    return replace(base, phase=(*phases, last))


def _lines(file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
        if len(line) > MAX_LINE:
            raise InputError(f"line {number} is longer than {MAX_LINE:,} characters")
        if "\0" in line:
            raise InputError(f"line {number} is not UTF-8 text. Save the file as CSV in UTF-8")
        yield line


def _read_rows(lines: Iterator[str], columns: Columns) -> tuple["array[int]", "array[int]", str]:
    top = list(islice(lines, HEADER_WITHIN))
    layout = _find_layout(top, columns)
    size_at = None if columns.size is None else _position(layout.headings, columns.size)
    if columns.size is not None and size_at is None:
        raise InputError(_no_column(columns.size, layout.first_line, layout.headings))
    decimal_comma = layout.separator == ";"
    clock = TimeReader(layout.headings[layout.time], columns.time_format, decimal_comma)
    times, sizes = array("q"), array("q")
    width, heading = len(layout.headings), _plain(layout.headings[layout.time])
    rows = csv.reader(
        chain(top[layout.first_line :], lines),
        delimiter=layout.separator,
        skipinitialspace=True,
        strict=True,
    )
    line = layout.first_line + 1
    try:
        for row in rows:
            cells = [cell.strip() for cell in row] + [""] * (width - len(row))
            is_header = heading and _plain(cells[layout.time]) == heading
            if any(cells) and not is_header and not cells[0].startswith("# "):
                if any(cells[width:]):
                    raise ValueError(f"it has {len(row)} cells, and the first row has {width}")
                if len(times) == MAX_MESSAGES:
                    raise ValueError(f"a trace may have at most {MAX_MESSAGES:,} rows")
                times.append(clock.read(cells[layout.time]))
                if size_at is not None:
                    sizes.append(size_in(cells[size_at], decimal_comma))
            line = layout.first_line + rows.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line}: its quotes do not pair up ({error})") from None
    except ValueError as error:
        raise InputError(f"line {line}: {error}") from None
    return times, sizes, clock.kind


def _split(line: str) -> tuple[str, list[str]]:
    """By the separator that gives the most cells. Commas lose a tie, as they may be decimal."""
    splits = (
        (separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
        for separator in SEPARATORS
        if separator in line or separator == ","
    )
    separator, cells = max(splits, key=lambda split: len(split[1]))
    return separator, [cell.strip() for cell in cells]


def _find_layout(top: list[str], columns: Columns) -> _Layout:
    rows = [(number, *_split(line)) for number, line in enumerate(top) if line.strip()]
    if not rows:
        raise InputError("it is empty")
    if columns.time is not None and columns.time.isdecimal():
        return _by_position(rows, columns)
    wanted = TIME_HEADINGS if columns.time is None else (columns.time,)
    layouts = (
        _Layout(number, separator, cells, time)
        for number, separator, cells in rows
        for name in wanted
        if (time := _position(cells, name, any_unit=columns.time is None)) is not None
    )
    layout = max(layouts, key=_likeness_to_a_header, default=None)
    if layout is None:
        number, _, cells = max(rows, key=lambda row: sum(map(bool, row[2])))
        raise InputError(_no_column(columns.time, number, cells))
    return layout


def _likeness_to_a_header(layout: _Layout) -> tuple[bool, int]:
    """A comment may mention the column too, and so may a title, which fills fewer cells."""
    return not layout.headings[0].startswith("# "), sum(map(bool, layout.headings))


def _by_position(rows: list[tuple[int, str, list[str]]], columns: Columns) -> _Layout:
    """The data begin where the column's cell starts with a digit. A header is optional."""
    assert columns.time is not None
    above: list[str] = []
    for number, separator, cells in rows:
        time = _position(cells, columns.time)
        if time is not None and re.match(r"[+-]?\.?\d", cells[time]):
            headings = above if len(above) == len(cells) else [""] * len(cells)
            return _Layout(number, separator, headings, time)
        above = cells
    raise InputError(f"column {columns.time} holds no times")


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).casefold()


def _position(headings: list[str], name: str, *, any_unit: bool = False) -> int | None:
    if name.isdecimal():
        return int(name) - 1 if len(name) < 9 and 1 <= int(name) <= len(headings) else None
    spellings = [
        _plain(name) + unit for unit in ("", "s", "ms", "us", "ns")[: 5 if any_unit else 1]
    ]
    found = [at for at, heading in enumerate(headings) if heading and _plain(heading) in spellings]
    if len(found) > 1:
        raise InputError(
            f"columns {found[0] + 1} and {found[1] + 1} could both be {name!r}. Give its number"
        )
    return found[0] if found else None


def _no_column(name: str | None, line: int, cells: list[str]) -> str:
    listed = ", ".join(map(_text.quoted, cells[:20]))
    if name is None:
        return f"name the column of times with --time-column. Line {line + 1} has {listed}"
    return f"there is no column {name!r}. Line {line + 1} has {listed}"
