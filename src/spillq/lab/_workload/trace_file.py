"""Arrival traces in CSV."""

import hashlib
import importlib
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, count, islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
from msgspec.structs import replace

from spillq.lab import _text
from spillq.lab._errors import InputError
from spillq.lab._workload.cells import SizeReader, TimeReader
from spillq.lab._workload.definition import MAX_MESSAGES, MAX_SECONDS, MIN_BODY, Phase, Workload
from spillq.lab._workload.layout import HEADER_WITHIN, find_layout
from spillq.lab._workload.replay import Replay, TraceFacts

MAX_LINE = 1 << 17
# The modules are imported on use, since Python can be built without them.
DECOMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}

# With no --speedup, a replay lasts this long, unless its mean rate would then pass this one.
DEFAULT_SECONDS = 3
DEFAULT_MAX_RATE = 20_000
CONSUMER_HEADROOM = 1.25


@dataclass(frozen=True)
class Columns:
    """`time` and `size` are each a heading, or a position counted from 1."""

    time: str | None = None
    size: str | None = None
    time_format: str | None = None


class _Rows(NamedTuple):
    times: "array[int]"
    sizes: "array[int]"
    kind_of_time: str
    size_unit: int | None


def read(path: Path, columns: Columns, speedup: float | None) -> tuple[TraceFacts, Replay]:
    try:
        with _open(path) as file:
            times, sizes, kind, size_unit = _read_rows(_lines(file), columns)
        arrivals = np.frombuffer(times, np.int64)
        span = int(np.ptp(arrivals)) / _text.SECOND if len(times) else 0
        if not span:
            raise InputError("it needs at least two rows with different times")
        speedup = speedup or max(1, span / max(DEFAULT_SECONDS, len(times) / DEFAULT_MAX_RATE))
        if span / speedup > MAX_SECONDS:
            raise InputError(f"its replay would last over {MAX_SECONDS:,} s. Raise --speedup")
    except (InputError, ValueError) as error:
        raise InputError(f"Trace {str(path)!r}: {error}.") from None
    order = np.argsort(arrivals, kind="stable")
    offsets = arrivals[order] - arrivals.min()
    bodies = np.frombuffer(sizes, np.int64)[order] if sizes else np.empty(0, np.int64)
    digest = hashlib.sha256(offsets.data)
    digest.update(bodies.data)
    facts = TraceFacts(
        file=_text.printable(path.name),
        rows=len(times),
        rows_out_of_order=int((np.diff(arrivals) < 0).sum()),
        seconds=span,
        times=kind,
        body_bytes=int(bodies.sum()) if sizes else None,
        size_unit=size_unit,
        sizes_raised=int((bodies < MIN_BODY).sum()),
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
            name=_uncompressed(Path(trace.file)).stem,
            about=f"One consumer takes up to {rate:,.0f} messages a second, "
            f"{CONSUMER_HEADROOM} times the trace's mean.",
            phase=(Phase(2 * seconds, consume=rate),),
        )
    *phases, last = (replace(phase, publish=0) for phase in base.phase)
    if base.seconds <= seconds:
        last = replace(last, seconds=last.seconds + seconds - base.seconds + 0.001)
    return replace(base, phase=(*phases, last))


def _uncompressed(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in DECOMPRESSORS else path


def _open(path: Path) -> TextIO:
    name = DECOMPRESSORS.get(path.suffix.lower(), "io")
    try:
        module = importlib.import_module(name)
    except ImportError:
        raise InputError(f"this Python has no {name} module. Decompress the file first") from None
    # Bytes that are not UTF-8 can only matter in cells that then fail to parse.
    file: TextIO = module.open(path, "rt", encoding="utf-8-sig", errors="replace", newline="")
    return file


def _lines(file: TextIO) -> Iterator[str]:
    for number in count(1):
        try:
            line = file.readline(MAX_LINE + 1)
        except Exception as error:  # The decompressors' errors have no base class in common.
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            raise InputError(
                f"it cannot be decompressed ({error}). It is damaged, or its name has the wrong "
                "ending"
            ) from None
        if not line:
            return
        if "\0" in line:
            raise InputError(
                f"line {number} is not UTF-8 text. Save the trace as CSV in UTF-8. If it is "
                f"compressed, its name must end in one of {', '.join(DECOMPRESSORS)}; unpack any "
                "other archive first"
            )
        if len(line) > MAX_LINE:
            raise InputError(f"line {number} is longer than {MAX_LINE:,} characters")
        yield line


def _read_rows(lines: Iterator[str], columns: Columns) -> _Rows:
    top = list(islice(lines, HEADER_WITHIN))
    if re.match(r'[\s\[]*\{\s*"', "".join(top)):
        raise InputError("it is JSON. Save the trace as CSV")
    layout = find_layout(top, columns.time, columns.time_format)
    clock = TimeReader(layout.headings[layout.time], columns.time_format, layout.separator)
    size_at, scale = 0, None
    if columns.size is not None:
        size_at = layout.column(columns.size)
        if size_at == layout.time:
            raise InputError(f"--size-column names column {size_at + 1}, which holds the times")
        scale = SizeReader(layout.headings[size_at], layout.separator)
    times, sizes = array("q"), array("q")
    for line, cells in layout.rows(chain(top[layout.first_line :], lines)):
        try:
            if len(times) == MAX_MESSAGES:
                raise ValueError(f"a trace may have at most {MAX_MESSAGES:,} rows")
            times.append(clock.read(layout.time_in(cells), line))
            if scale:
                sizes.append(scale.read(cells[size_at], line))
        except ValueError as error:
            raise InputError(f"line {line}: {error}") from None
    clock.finish()
    if scale:
        scale.finish()
    return _Rows(times, sizes, clock.kind, scale.unit if scale else None)
