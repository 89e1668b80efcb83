"""Which figures are shown, under which headings. The terminal and the report share this."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from spillq.lab import _text
from spillq.lab._report.summary import Comparison, Ranking, Spread
from spillq.lab._run.latency import PERCENTILES
from spillq.lab._run.machine import IN_MEMORY
from spillq.lab._run.model import Results, Settings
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
    margin: str = ""
    interval: str = ""


@dataclass(frozen=True)
class Table:
    title: str
    headings: list[str]
    groups: list[list[list[Cell]]]  # The rows, by budget.


def _latency(name: str) -> list[Column]:
    return [Column(label, f"{name}_{label}", _text.duration) for label in (*PERCENTILES, "max")]


_LAYOUT = {
    "Enqueue latency, from the intended time": [
        *_latency("enqueue"),
        Column("confirm\np99", "confirm_p99", _text.duration),
    ],
    "Fetch latency, from the intended time": [
        *_latency("fetch"),
        Column("end to\nend p99", "end_to_end_p99", _text.duration),
    ],
    "Throughput, time in calls, and any lag of the generator": [
        Column("sent\n/s", "published_per_second", _text.count),
        Column("acked\n/s", "acked_per_second", _text.count),
        Column("in calls\n/message", "busy_per_message", _text.duration),
        Column("longest\ncall", "longest_call", _text.duration),
        Column("lag\np99", "enqueue_lag_p99", _text.duration),
        Column("lag\nmax", "enqueue_lag_max", _text.duration),
    ],
    "Paging": [
        Column("misses", "misses", _text.count),
        Column("miss\nratio", "miss_ratio", _text.share),
        Column("page-\nins", "page_ins", _text.count),
        Column("page-\nouts", "page_outs", _text.count),
        Column("read\nback", "read_amplification", _text.times),
        Column("above\noptimal", "distance_from_optimal", _text.times),
    ],
    "Memory and backlog": [
        Column("peak\nmemory", "peak_memory_bytes", _text.size),
        Column("peak\nRSS", "peak_rss_bytes", _text.size),
        Column("of it\nanonymous", "peak_anonymous_bytes", _text.size),
        Column("peak\nbacklog", "peak_backlog_bytes", _text.size),
        Column("oldest\nage", "peak_oldest_age", _text.duration),
        Column("recovery", "recovery_seconds", _text.duration),
    ],
    "Disk: syncs and amplification": [
        Column("fsyncs", "fsyncs", _text.count),
        Column("write,\nfiles", "write_amplification", _text.times),
        Column("write,\ndevice", "device_write_amplification", _text.times),
        Column("read,\nfiles", "file_read_amplification", _text.times),
        Column("read,\ndevice", "device_read_amplification", _text.times),
        Column("space", "space_amplification", _text.times),
    ],
}
# Where calls take no time, only the wait in the queue is left to show.
_UNTIMED_LAYOUT = {"End-to-end latency, in virtual time": _latency("end_to_end")} | dict(
    list(_LAYOUT.items())[3:]
)
_TITLES = {
    "miss_ratio": "miss ratio",
    "read_amplification": "bytes read back",
    "write_amplification": "bytes written",
}
_OUTCOMES = ("acked", "requeued", "expired", "rejected", "abandoned", "left")


def tables_of(comparison: Comparison, settings: Settings) -> list[Table]:
    contenders = comparison.contenders
    layout = dict(_LAYOUT if settings.times_calls else _UNTIMED_LAYOUT)
    happened = [name for name in _OUTCOMES if any(c.figures[name].highest for c in contenders)]
    if happened != ["acked"]:
        layout["What became of the messages"] = [Column(n, n, _text.count) for n in happened]
    tables = []
    for title, wanted in layout.items():
        columns = [x for x in wanted if any(x.figure in c.figures for c in contenders)]
        if columns:
            groups: dict[int | None, list[list[Cell]]] = {}
            for c in (c for c in contenders if any(x.figure in c.figures for x in columns)):
                names = [Cell(c.strategy), Cell(_text.size(c.budget) if c.budget else ABSENT)]
                cells = [_cell(c.figures.get(column.figure), column) for column in columns]
                groups.setdefault(c.budget, []).append(names + cells)
            headings = ["strategy", "budget", *(column.heading for column in columns)]
            tables.append(Table(title, headings, list(groups.values())))
    return tables


def _cell(spread: Spread | None, column: Column) -> Cell:
    if spread is None:
        return Cell(ABSENT)
    value = column.show(spread.mean)
    low, high = map(column.show, spread.interval or (spread.mean,) * 2)
    if low == high or not spread.margin or not spread.mean:
        return Cell(value)
    share = spread.margin / abs(spread.mean)
    margin = f"\N{PLUS-MINUS SIGN}{share:.0%}" if share >= 0.005 else ""
    return Cell(value, margin, f"{low} \N{EN DASH} {high}")


def rankings_of(comparison: Comparison) -> list[tuple[str, str]]:
    """What is ranked, and the strategies from the best to the worst."""
    return [
        (
            _TITLES.get(ranking.figure, ranking.figure.replace("_", " "))
            + (f" at {_text.size(ranking.budget)}" if ranking.budget else ""),
            _in_order(ranking),
        )
        for ranking in comparison.rankings
    ]


def key_to_rankings(settings: Settings) -> str:
    if settings.repeats == 1:
        return "Best first. With one run each, no difference is known to be significant."
    return "Best first. < marks a significant difference between neighbours, and ~ one that is not."


def _in_order(ranking: Ranking) -> str:
    pairs = {(pair.strategy, pair.other): pair for pair in ranking.pairs}
    text = ranking.order[0]
    for neighbours in pairwise(ranking.order):
        pair = pairs.get(neighbours)
        if pair and pair.difference == 0 and not pair.margin:
            sign = " ="
        elif pair is None or pair.p_value is None:
            sign = ","
        else:
            sign = " <" if pair.significant else " ~"
        text += f"{sign} {neighbours[1]}"
    return text


def timing(settings: Settings) -> str:
    if settings.disk:
        return f"Virtual time on the {settings.disk.name} disk model"
    if settings.virtual:
        return "Virtual time, in which calls take none"
    return f"Real time, {'cold' if settings.cold else 'warm'} page cache"


def conditions(results: Results) -> list[str]:
    """In a few sentences."""
    settings, machine = results.settings, results.machine
    last_seed = settings.seed + settings.repeats - 1
    parts = [
        timing(settings),
        f"sync={settings.sync}",
        f"{settings.repeats} runs each, with seeds {settings.seed} to {last_seed}"
        if settings.repeats > 1
        else f"one run each, with seed {settings.seed}",
    ]
    lines = [
        ", ".join(parts) + ".",
        f"{machine['cpu']}, {machine['cores']} cores, {machine['file_system']}, "
        f"{machine['kernel']}.",
        f"spillq {machine['spillq']}, commit {results.provenance.commit or 'unknown'}.",
    ]
    if settings.repeats > 1:
        lines.append("Each figure is the mean of the runs, with its 95% confidence interval.")
    if settings.chosen_budgets:
        lines.append("The budgets were chosen from each workload's peak backlog.")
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
    if trace.rows_skipped:
        yield f"Bad rows that were skipped: {trace.rows_skipped:,}."
        yield f"The first is {trace.first_skipped}."
    if further := [name for name in trace.columns if name != "size"]:
        yield f"Also read for each message: {', '.join(further)}."
    if 0 < trace.rows_without_service < trace.rows:
        yield f"Rows with no service time, which draw another's: {trace.rows_without_service:,}."
    if trace.not_read:
        yield f"Not read: {', '.join(trace.not_read)}. Options such as --size-column name a column."
    if trace.rows_out_of_order:
        yield f"Rows that were out of order, and were sorted: {trace.rows_out_of_order:,}."
    if trace.size_unit:
        unit = "bytes" if trace.size_unit == 1 else f"units of {trace.size_unit:,} bytes"
        yield f"The sizes were read as {unit}, and come to {_text.size(trace.body_bytes or 0)}."
    if trace.sizes_raised:
        yield f"Sizes raised to the least of {MIN_BODY} bytes: {trace.sizes_raised:,}."
