"""Which figures are shown, under which headings. The terminal and the report share this."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from spillq.lab import _text
from spillq.lab._report.summary import Comparison, Spread
from spillq.lab._run.latency import PERCENTILES
from spillq.lab._run.machine import IN_MEMORY
from spillq.lab._run.model import Results
from spillq.lab._workload.definition import MIN_BODY
from spillq.lab._workload.replay import TraceFacts

ABSENT = "-"
NAMING_COLUMNS = 2  # The strategy and the budget.


@dataclass(frozen=True)
class Column:
    heading: str
    figure: str
    show: Callable[[float], str]


@dataclass(frozen=True)
class Cell:
    value: str
    spread: str = ""


@dataclass(frozen=True)
class Table:
    title: str
    headings: list[str]
    groups: list[list[list[Cell]]]  # The rows, by budget.


def _latency(name: str) -> list[Column]:
    return [Column(label, f"{name}_{label}", _text.duration) for label in (*PERCENTILES, "max")]


def _times(value: float) -> str:
    return f"{_text.figure(round(value, 2))}\N{MULTIPLICATION SIGN}"


_LAYOUT = {
    "Enqueue latency, from the intended time": [
        *_latency("enqueue"),
        Column("confirm\np99", "confirm_p99", _text.duration),
    ],
    "Fetch latency, from the intended time": [
        *_latency("fetch"),
        Column("end to\nend p99", "end_to_end_p99", _text.duration),
    ],
    "Throughput, and the generator's own lag": [
        Column("sent\n/s", "published_per_second", _text.count),
        Column("acked\n/s", "acked_per_second", _text.count),
        Column("in calls\n/message", "busy_per_message", _text.duration),
        Column("longest\ncall", "longest_call", _text.duration),
        Column("lag\np99", "enqueue_lag_p99", _text.duration),
        Column("lag\nmax", "enqueue_lag_max", _text.duration),
    ],
    "Memory and paging": [
        Column("peak\nRSS", "peak_rss_bytes", _text.size),
        Column("of it\nanonymous", "peak_anonymous_bytes", _text.size),
        Column("page-\nins", "page_ins", _text.count),
        Column("page-\nouts", "page_outs", _text.count),
        Column("oldest\nage", "peak_oldest_age", _text.duration),
        Column("recovery", "recovery_seconds", _text.duration),
    ],
    "Disk: syncs and amplification": [
        Column("fsyncs", "fsyncs", _text.count),
        Column("write,\ncalls", "write_amplification", _times),
        Column("write,\ndevice", "device_write_amplification", _times),
        Column("read,\ncalls", "read_amplification", _times),
        Column("read,\ndevice", "device_read_amplification", _times),
        Column("space", "space_amplification", _times),
    ],
}
# Calls take no virtual time, so only the wait in the queue is left to show.
_VIRTUAL_LAYOUT = {"End-to-end latency, in virtual time": _latency("end_to_end")} | {
    title: _LAYOUT[title] for title in ("Memory and paging", "Disk: syncs and amplification")
}
_OUTCOMES = ("acked", "requeued", "expired", "rejected", "abandoned", "left")


def tables_of(comparison: Comparison, virtual: bool) -> list[Table]:
    contenders = comparison.contenders
    layout = dict(_VIRTUAL_LAYOUT if virtual else _LAYOUT)
    happened = [name for name in _OUTCOMES if any(c.figures[name].highest for c in contenders)]
    if happened != ["acked"]:
        layout["What became of the messages"] = [Column(n, n, _text.count) for n in happened]
    tables = []
    for title, wanted in layout.items():
        columns = [x for x in wanted if any(x.figure in c.figures for c in contenders)]
        if columns:
            groups: dict[int | None, list[list[Cell]]] = {}
            for c in contenders:
                names = [Cell(c.strategy), Cell(_text.size(c.budget) if c.budget else ABSENT)]
                cells = [_cell(c.figures.get(column.figure), column) for column in columns]
                groups.setdefault(c.budget, []).append(names + cells)
            headings = ["strategy", "budget", *(column.heading for column in columns)]
            tables.append(Table(title, headings, list(groups.values())))
    return tables


def _cell(spread: Spread | None, column: Column) -> Cell:
    if spread is None:
        return Cell(ABSENT)
    lowest, highest = column.show(spread.lowest), column.show(spread.highest)
    if lowest == highest:
        return Cell(column.show(spread.value))
    return Cell(column.show(spread.value), f"{lowest} \N{EN DASH} {highest}")


def conditions(results: Results) -> list[str]:
    """In a few sentences."""
    settings, machine = results.settings, results.machine
    last_seed = settings.seed + settings.repeats - 1
    parts = [
        "Virtual time" if settings.virtual else "Real time",
        f"sync={settings.sync}",
        "cold page cache" if settings.cold else "warm page cache",
        f"{settings.repeats} runs each, with seeds {settings.seed} to {last_seed}"
        if settings.repeats > 1
        else f"one run each, with seed {settings.seed}",
    ]
    lines = [
        ", ".join(parts) + ".",
        f"{machine['cpu']}, {machine['cores']} cores, {machine['file_system']}, "
        f"{machine['kernel']}.",
    ]
    if results.interrupted:
        lines.append(f"Interrupted after {len(results.runs):,} of {results.planned_runs:,} runs.")
    if machine["file_system"] in IN_MEMORY and not settings.virtual:
        lines.append("The stores were in RAM, where a sync costs nothing. Name a disk with --dir.")
    if trace := settings.trace:
        lines.append(
            f"Arrivals from {trace.file}: {trace.rows:,} rows over {_text.duration(trace.seconds)} "
            f"({trace.times}), at {_text.figure(trace.speedup)} times their speed."
        )
        lines += _changes_to(trace)
    return lines


def _changes_to(trace: TraceFacts) -> Iterator[str]:
    if trace.rows_out_of_order:
        yield f"Rows that were out of order, and were sorted: {trace.rows_out_of_order:,}."
    if trace.size_unit:
        unit = "bytes" if trace.size_unit == 1 else f"units of {trace.size_unit:,} bytes"
        yield f"The sizes were read as {unit}, and come to {_text.size(trace.body_bytes or 0)}."
    if trace.sizes_raised:
        yield f"Sizes raised to the least of {MIN_BODY} bytes: {trace.sizes_raised:,}."
