"""Arrival traces in CSV."""

import hashlib
import importlib
import re
import sys
from array import array
from collections.abc import Iterator
from itertools import chain, count, islice
from pathlib import Path
from typing import Protocol, TextIO

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from spillq.lab import _text
from spillq.lab._errors import InputError
from spillq.lab._workload import cells
from spillq.lab._workload.definition import MAX_MESSAGES, MAX_SECONDS, MIN_BODY, Phase, Workload
from spillq.lab._workload.layout import HEADER_WITHIN, Layout, find_layout
from spillq.lab._workload.replay import NEVER, Replay, Trace, TraceFacts

MAX_LINE = 1 << 17
MAX_LISTED = 20
# The modules are imported on use, since Python can be built without them.
DECOMPRESSORS = {
    ".gz": "gzip",
    ".bz2": "bz2",
    ".xz": "lzma",
    ".zst": "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd",
}
# The header of a recorded trace. Under these headings, in any order, no column needs to be named.
RECORDED = {
    "time": "time_ms",
    "queue": "queue",
    "size": "size_bytes",
    "priority": "priority",
    "ttl": "ttl_ms",
    "service": "service_ms",
}
FURTHER_COLUMNS = ("size", "queue", "priority", "ttl", "service")

# With no --speedup, a replay lasts this long, unless its mean rate would then pass this one.
DEFAULT_SECONDS = 3
DEFAULT_MAX_RATE = 20_000
CONSUMER_HEADROOM = 1.25
SHORTEST_TTL = 1000  # ns

Integers = NDArray[np.int64]


class _Reader(Protocol):
    def read(self, cell: str, line: int) -> int: ...
    def finish(self) -> None: ...


def read(trace: Trace) -> tuple[TraceFacts, Replay]:
    path = Path(trace.path)
    try:
        with _open(path) as file:
            table = _Table(_lines(file), trace)
        times = np.frombuffer(table.times, np.int64)
        span = int(np.ptp(times)) / _text.SECOND if len(times) else 0
        if not span:
            raise InputError("it needs at least two rows with different times")
        quickest = max(DEFAULT_SECONDS, len(times) / DEFAULT_MAX_RATE)
        speedup = trace.speedup or max(1, span / quickest)
        if span / speedup > MAX_SECONDS:
            raise InputError(f"its replay would last over {MAX_SECONDS:,} s. Raise --speedup")
    except FileNotFoundError:
        raise InputError(f"There is no trace {str(path)!r}.") from None
    except (InputError, ValueError) as error:
        raise InputError(f"Trace {str(path)!r}: {error}.") from None
    order = np.argsort(times, kind="stable")
    offsets = times[order] - times.min()
    found = {name: np.frombuffer(each, np.int64)[order] for name, each in table.columns.items()}
    digest = hashlib.sha256(offsets.data)
    for column in found.values():
        digest.update(column.data)
    sizes = found.get("size")
    facts = TraceFacts(
        file=_text.printable(path.name),
        rows=len(times),
        rows_out_of_order=int((np.diff(times) < 0).sum()),
        rows_skipped=table.skipped,
        first_skipped=table.first_skipped,
        seconds=span,
        times=table.kind_of_time,
        columns=tuple(found),
        body_bytes=None if sizes is None else int(sizes.sum()),
        size_unit=table.size_unit,
        sizes_raised=0 if sizes is None else int((sizes < MIN_BODY).sum()),
        speedup=speedup,
        arrivals_sha256=digest.hexdigest(),
        request=trace,
        rows_without_service=int((found["service"] == NEVER).sum()) if "service" in found else 0,
        not_read=tuple(map(_text.quoted, table.not_read[:MAX_LISTED])),
    )
    return facts, _replay(offsets, found, speedup)


def _replay(offsets: Integers, found: dict[str, Integers], speedup: float) -> Replay:
    def faster(durations: Integers, least: int) -> Integers:
        longest = MAX_SECONDS * _text.SECOND
        return np.rint(np.clip(durations / speedup, least, longest)).astype(np.int64)

    sizes, queues, priorities, ttls, services = (
        found.get(name, np.empty(0, np.int64)) for name in FURTHER_COLUMNS
    )
    # A message is known by its time, so those of one instant come a nanosecond apart.
    places = np.arange(len(offsets))
    return Replay(
        due=(np.maximum.accumulate(faster(offsets, 0) - places) + places).tobytes(),
        sizes=np.maximum(sizes, MIN_BODY).tobytes(),
        queues=np.unique(queues, return_inverse=True)[1].astype(np.int64).tobytes(),
        priorities=priorities.tobytes(),
        ttls=np.where(ttls == NEVER, NEVER, faster(ttls, SHORTEST_TTL)).tobytes()
        if (ttls != NEVER).any()
        else b"",
        services=faster(_filled_in(services, queues), 0).tobytes()
        if (services != NEVER).any()
        else b"",
    )


def _filled_in(services: Integers, queues: Integers) -> Integers:
    """Draws each missing service time from its queue's, or from all if that queue has none."""
    queues = queues if len(queues) else np.zeros_like(services)
    is_known = services != NEVER
    order = np.argsort(queues[is_known], kind="stable")
    known, owners = services[is_known][order], queues[is_known][order]
    first, last = (np.searchsorted(owners, queues[~is_known], side) for side in ("left", "right"))
    first, count = np.where(first < last, (first, last - first), [[0], [len(known)]])
    # Unlike the newer generators, this one gives the same numbers in every version of numpy.
    shares = np.random.RandomState(0).random_sample(len(first))
    filled = services.copy()
    filled[~is_known] = known[first + (shares * count).astype(np.int64)]
    return filled


def workload_for(trace: TraceFacts, replay: Replay, base: Workload | None) -> Workload:
    """`base` with the trace's columns in place of its own, or consumers that just keep up."""
    seconds = trace.seconds / trace.speedup
    queues = np.frombuffer(replay.queues or bytes(len(replay.due)), np.int64)
    consumers = trace.request.consumers or (base.consumers if base else 1)
    if base:
        *phases, last = (replace(phase, publish=0) for phase in base.phase)
        if base.seconds <= seconds:
            last = replace(last, seconds=last.seconds + seconds - base.seconds + 0.001)
        workload = replace(base, phase=(*phases, last))
    elif replay.services:
        work = np.bincount(queues, np.frombuffer(replay.services, np.int64)).max() / _text.SECOND
        workload = Workload(
            about=f"Each queue's messages are served for their times, {consumers:,} at once.",
            phase=(Phase(min(MAX_SECONDS, 2 * seconds + float(work)), consume="max"),),
        )
    else:
        rate = CONSUMER_HEADROOM * int(np.bincount(queues).max()) / seconds
        mean = "the busiest queue's mean" if queues.any() else "the trace's mean"
        workload = Workload(
            about=f"A queue's consumer takes up to {rate:,.0f} messages a second, "
            f"{CONSUMER_HEADROOM} times {mean}.",
            phase=(Phase(2 * seconds, consume=rate),),
        )
    name = workload.name or _uncompressed(Path(trace.file)).stem[:60]
    workload = replace(workload, name=name, consumers=consumers)
    if replay.queues:
        workload = replace(workload, queues=int(queues.max()) + 1, routing="spread")
    if replay.priorities:
        priorities = np.unique(np.frombuffer(replay.priorities, np.int64))
        workload = replace(workload, priority=tuple(priorities.tolist()))
    if replay.ttls:
        longest = int(np.frombuffer(replay.ttls, np.int64).max())
        workload = replace(workload, ttl=(longest / _text.SECOND,))
    elif "ttl" in trace.columns:
        workload = replace(workload, ttl=("never",))
    return workload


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


class _Table:
    """A trace's good rows, by column."""

    def __init__(self, lines: Iterator[str], trace: Trace) -> None:
        top = list(islice(lines, HEADER_WITHIN))
        if re.match(r'[\s\[]*\{\s*"', "".join(top)):
            raise InputError("it is JSON. Save the trace as CSV")
        layout = find_layout(top, trace.time_column, trace.time_format)
        clock = cells.TimeReader(layout.headings[layout.time], trace.time_format, layout.separator)
        readers = _readers(layout, trace)
        in_use = {layout.time, *(at for at, _ in readers.values())}
        self._skips, self.skipped = trace.skip_bad_rows, 0
        self.first_skipped: str | None = None
        self.times = array("q")
        self.columns = {name: array("q") for name in readers}
        for line, row in layout.rows(chain(top[layout.first_line :], lines), self._refuse):
            if len(self.times) == MAX_MESSAGES:
                raise InputError(f"line {line}: a trace may have at most {MAX_MESSAGES:,} rows")
            try:
                time = clock.read(layout.time_in(row), line)
                values = [reader.read(row[at], line) for at, reader in readers.values()]
            except ValueError as error:
                self._refuse(line, error)
                continue
            if not self.times:
                in_use.update(layout.time_columns(row))
            self.times.append(time)
            for column, value in zip(self.columns.values(), values, strict=True):
                column.append(value)
        if self.skipped >= max(1, len(self.times)):
            raise InputError(f"half of its rows or more are bad. The first is {self.first_skipped}")
        clock.finish()
        self.kind_of_time = clock.kind
        self.not_read = [x for at, x in enumerate(layout.headings) if x and at not in in_use]
        self.size_unit: int | None = None
        for _, reader in readers.values():
            reader.finish()
            if isinstance(reader, cells.SizeReader):
                self.size_unit = reader.unit

    def _refuse(self, line: int, error: ValueError) -> None:
        if not self._skips or isinstance(error, cells.SpreadingError):
            raise InputError(f"line {line}: {error}") from None
        self.skipped += 1
        self.first_skipped = self.first_skipped or f"line {line}: {error}"


def _readers(layout: Layout, trace: Trace) -> dict[str, tuple[int, _Reader]]:
    is_recorded = all(map(layout.has, RECORDED.values()))
    taken, readers = {layout.time: "time"}, dict[str, tuple[int, _Reader]]()
    for name in FURTHER_COLUMNS:
        asked = getattr(trace, f"{name}_column")
        if asked is None and not is_recorded:
            continue
        at = layout.column(RECORDED[name] if asked is None else asked)
        if at in taken:
            held = "priorities" if taken[at] == "priority" else f"{taken[at]}s"
            raise InputError(f"--{name}-column names column {at + 1}, which holds the {held}")
        taken[at] = name
        readers[name] = at, _reader_of(name, layout.headings[at], layout.separator)
    return readers


def _reader_of(name: str, heading: str, separator: str) -> _Reader:
    if name == "size":
        return cells.SizeReader(heading, separator)
    if name == "queue":
        return cells.QueueReader()
    if name == "priority":
        return cells.PriorityReader()
    if name == "ttl":
        return cells.DurationReader(heading, separator, "TTL", "never", "inf")
    return cells.DurationReader(heading, separator, "service time")
